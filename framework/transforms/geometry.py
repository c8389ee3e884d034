"""The moves that geometric stages are made of. Each carries images, masks, targets and boxes along together."""

from collections.abc import Callable

from framework.core import boxes as box_math
from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import middle


def move_planes(example: Example, move: Callable[[Tensor, Tensor], Tensor], fill: Tensor = None) -> Example:
    """Apply `move(plane, filler)` to everything that has pixels. The filler is for areas with no picture."""
    fill = middle(example.range) if fill is None else fill
    return example.map_images(lambda image: move(image, fill)).replace(
        mask=None if example.mask is None else move(example.mask, IGNORE),
        target=None if example.target is None else move(example.target, 0.0),
    )


def move_boxes(example: Example, move: Callable[[Tensor], Tensor]) -> Example:
    return example if example.boxes is None else example.replace(boxes=move(example.boxes))


def keep_boxes(example: Example, keep: Tensor) -> Example:
    kept = tf.where(keep)[:, 0]
    return example.replace(boxes=tf.gather(example.boxes, kept), classes=tf.gather(example.classes, kept))


def clip_boxes(example: Example, min_visible: Tensor) -> Example:
    """Cut boxes to the frame, and drop those with less than `min_visible` of their area in it."""
    if example.boxes is None:
        return example
    clipped = tf.clip_by_value(example.boxes, 0.0, corners(real(example.extent)))
    visible = box_math.area(clipped)
    keep = (visible > 1e-3) & (visible >= min_visible * box_math.area(example.boxes))
    return keep_boxes(example.replace(boxes=clipped), keep)


def window(example: Example, origin: Tensor, extent: Tensor, min_visible: Tensor, fill: Tensor = None) -> Example:
    """The view of `extent` (width, height) from `origin` (x, y). What lies beyond the frame is padded."""
    start = tf.clip_by_value(origin, 0, example.extent)
    inside = tf.clip_by_value(origin + extent, start, example.extent) - start
    before = tf.clip_by_value(start - origin, 0, extent - inside)
    begin, size = tf.concat([swapped(start), [0]], 0), tf.concat([swapped(inside), [-1]], 0)
    padding = tf.concat([tf.stack([swapped(before), swapped(extent - inside - before)], 1), [[0, 0]]], 0)

    def cut(plane: Tensor, filler: Tensor) -> Tensor:
        view = tf.pad(tf.slice(plane, begin, size), padding, constant_values=tf.cast(filler, plane.dtype))
        return tf.ensure_shape(view, [None, None, plane.shape[-1]])

    moved = move_boxes(move_planes(example, cut, fill), lambda boxes: boxes - corners(real(origin)))
    return clip_boxes(moved, min_visible)


def resize(example: Example, extent: Tensor, antialias: bool = False) -> Example:
    """Bilinear, which cannot overshoot the range. Masks take their nearest neighbour, so no class is invented."""
    extent = tf.maximum(tf.convert_to_tensor(extent), 1)

    def resample(plane: Tensor, _filler: Tensor) -> Tensor:
        if plane.dtype == tf.int32:
            return tf.image.resize(plane, swapped(extent), "nearest")
        return tf.image.resize(plane, swapped(extent), antialias=antialias)

    factors = corners(real(extent) / real(example.extent))
    return move_boxes(move_planes(example, resample), lambda boxes: tf.minimum(boxes * factors, corners(real(extent))))


def anywhere(frame: Tensor, extent: Tensor, params: dict[str, Tensor]) -> Tensor:
    """The origin of a window at fractions `x` and `y` of its freedom: within the frame, or around it if larger."""
    return whole(real(frame - extent) * tf.stack([params["x"], params["y"]]))


def swapped(values: Tensor) -> Tensor:
    """From x, y to row, column, or back. TensorFlow's shape inference fails on `[::-1]`."""
    return tf.gather(values, [1, 0])


def corners(pair: Tensor) -> Tensor:
    return tf.concat([pair, pair], 0)


def real(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)


def whole(values: Tensor) -> Tensor:
    return tf.cast(tf.round(values), tf.int32)
