"""Rotated boxes in the graph, as [..., 4, 2]: the corners in order, either way round."""

from framework.core.lazy import Tensor, tf


def rotated_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Exact, for `boxes` that are parallelograms and `others` of any four corners. Leading dimensions broadcast.

    In the coordinates of its own sides a box is the unit square. The other's outline, pressed into that square,
    encloses just what the two share. So edges that touch or coincide are no special case.
    """
    origin, along, _, across = tf.split(boxes, 4, -2)
    along, across, offsets = along - origin, across - origin, others - origin
    area = _cross(along, across)
    x, y = _cross(offsets, across) / _not_zero(area), _cross(along, offsets) / _not_zero(area)
    dx, dy = _next(x) - x, _next(y) - y
    start, end = _within_unit(y, dy, 0.0, 1.0)
    stops = [start, *_within_unit(x, dx, start, end), end]
    widths = [tf.minimum(tf.maximum(x + stop * dx, 0.0), 1.0) for stop in stops]
    strips = sum((widths[n] + widths[n + 1]) * (stops[n + 1] - stops[n]) for n in range(3))
    size = tf.abs(area[..., 0])
    shared = tf.abs(tf.reduce_sum(strips * dy, -1)) / 2 * size
    return shared / tf.maximum(size + rotated_area(others) - shared, 1e-9)


def rotated_area(boxes: Tensor) -> Tensor:
    first, second, third, fourth = tf.unstack(boxes, 4, -2)
    return tf.abs(_cross(third - first, fourth - second)) / 2


def _cross(one: Tensor, other: Tensor) -> Tensor:
    (x, y), (other_x, other_y) = tf.unstack(one, 2, -1), tf.unstack(other, 2, -1)
    return x * other_y - y * other_x


def _next(values: Tensor) -> Tensor:
    return tf.gather(values, tf.constant([1, 2, 3, 0], tf.int64), axis=values.shape.rank - 1)


def _not_zero(values: Tensor) -> Tensor:
    return values + 2e-12 * tf.cast(tf.abs(values) < 1e-12, values.dtype)


def _within_unit(start: Tensor, change: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    """The stretch of an edge over which a coordinate lies between 0 and 1, kept within `low` and `high`."""
    at_zero, at_one = -start / _not_zero(change), (1 - start) / _not_zero(change)
    ends = tf.minimum(at_zero, at_one), tf.maximum(at_zero, at_one)
    return [tf.minimum(tf.maximum(end, low), high) for end in ends]
