"""The moves that geometric stages are made of. Each carries the images and every label along together."""

from framework.core.boxes import area, intersection
from framework.core.coordinates import corners, real, swapped, whole
from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import middle
from framework.fields import Move, fields_of

_NEARLY_WHOLE = 0.85  # of a box's area


def warp(example: Example, move: Move, fill: Tensor = None) -> Example:
    """`fill` is the level of areas with no picture."""
    fill = middle(example.range) if fill is None else fill
    example = example.map_images(lambda image: move.plane(image, fill))
    for field in fields_of(example):
        example = field.warp(example, move)
    return example


def crop_labels(example: Example, min_visible: Tensor) -> Example:
    """Cut labels to the frame, and drop objects with less than `min_visible` of their area in it."""
    for field in fields_of(example):
        example = field.crop(example, min_visible)
    return example


def shift_labels(example: Example, offset: Tensor) -> Example:
    """For an example that will lie at `offset` (x, y) in a larger picture."""
    move = Move(
        plane=lambda plane, _: plane,
        points=lambda points: points + offset,
        corners=lambda boxes: boxes + corners(offset),
    )
    return warp(example, move)


def ignoring_cut(example: Example, origin: Tensor, extent: Tensor) -> Example:
    """Small boxes that this window would cut become regions to ignore. Large ones are too seldom whole for that."""
    if "boxes" not in example.labels:
        return example
    boxes, view = example.boxes, real(tf.concat([origin, origin + extent], 0))
    is_cut = intersection(boxes, view) < _NEARLY_WHOLE * area(boxes)
    is_small = tf.reduce_all(2 * (boxes[:, 2:] - boxes[:, :2]) < real(extent), 1)
    return example.replace(classes=tf.where(is_cut & is_small, IGNORE, example.classes))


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

    move = Move(
        plane=cut, points=lambda points: points - real(origin), corners=lambda boxes: boxes - corners(real(origin))
    )
    return crop_labels(warp(example, move, fill), min_visible)


def resize(example: Example, extent: Tensor, antialias: bool = False) -> Example:
    """Bilinear, which cannot overshoot the range. Masks take their nearest neighbour, so no class is invented."""
    extent = tf.maximum(tf.convert_to_tensor(extent), 1)

    def resample(plane: Tensor, _filler: Tensor) -> Tensor:
        if plane.dtype == tf.int32:
            return tf.image.resize(plane, swapped(extent), "nearest")
        return tf.image.resize(plane, swapped(extent), antialias=antialias)

    factors = real(extent) / real(example.extent)
    move = Move(
        plane=resample,
        points=lambda points: points * factors,
        corners=lambda boxes: tf.minimum(boxes * corners(factors), corners(real(extent))),
    )
    return warp(example, move)


def anywhere(frame: Tensor, extent: Tensor, params: dict[str, Tensor]) -> Tensor:
    """The origin of a window at fractions `x` and `y` of its freedom: within the frame, or around it if larger."""
    return whole(real(frame - extent) * tf.stack([params["x"], params["y"]]))
