"""A rotated box in seven numbers that change smoothly with it, so that no angle is a boundary.

They are its centre; the logarithm of its size; its stretch, which is log(width / height) times the cosine and sine of
twice its angle; and its tilt, the cosine and sine of four times its angle, which still says how a square lies.
"""

import dataclasses

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.core.rotated import rotated_iou
from framework.models.detectors.heads import sides
from framework.models.detectors.heads.base import Columns, Head, Taught
from framework.models.detectors.heads.sampling import centres_and_sizes

_LARGEST_LOG = 5.0  # keeps an untrained output from overflowing
_SIGNS = ((-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0))  # clockwise on the screen
_LOOKED_AT = 32  # boxes of an image that learn the second look
# Boxes on training images fit better than new ones will. A step draws nothing, so the jitter goes by a box's rank.
_JITTER = np.random.RandomState(0).normal(0, [0.05] * 3 + [0.08] * 2 + [0.15] * 2, (_LOOKED_AT, 7)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class CornerHead(Head):
    """Predicts the four `corners` of a rectangle."""

    @property
    def values(self) -> int:
        return 7

    @property
    def maps(self) -> int:
        return sides.MAPS

    def targets(self, objects: Columns) -> Columns:
        """A label that is no true rectangle is taught as the one with the same moments."""
        axes = _axes(objects["corners"])
        x, y = tf.unstack(axes, axis=2)
        angles, lengths = 4 * tf.atan2(y, x), tf.norm(axes, axis=2, keepdims=True)
        tilt = tf.reduce_sum(lengths * tf.stack([tf.cos(angles), tf.sin(angles)], 2), 1)
        return {
            "corners": objects["corners"],
            "spread": _spread_of(axes),
            "tilt": tf.math.l2_normalize(tilt, 1),
            "labelled": tf.ones_like(x[:, 0]),
        }

    def losses(self, taught: Taught, targets: Columns) -> tuple[Columns, Tensor]:
        encoded = _encoded(taught.values, taught.anchors)
        centre, log_size, stretch, tilt = tf.split(encoded, [2, 1, 2, 2], -1)
        terms = {
            "rotated": _distance(centre, _spread(log_size, stretch), tf.exp(2 * log_size[..., 0]), targets),
            "sides": _second_look(tf.stop_gradient(encoded), taught, targets),
            "angle": tf.sqrt(tf.reduce_sum(tf.square(tilt - targets["tilt"]), -1) + 1e-4) / 2,
        }
        return terms, rotated_iou(_corners(encoded), targets["corners"])

    def decode(self, values: Tensor, anchors: Tensor) -> Columns:
        encoded = _encoded(values, anchors)
        return {"encoded": encoded} | _with_boxes(_corners(encoded))

    def refine(self, kept: Columns, maps: Tensor | None, extent: Tensor) -> Columns:
        assert maps is not None
        corners = _corners(kept["encoded"])
        return _with_boxes(tf.ensure_shape(sides.moved(corners[None], maps[None], extent)[0], corners.shape))


def _with_boxes(corners: Tensor) -> Columns:
    return {"corners": corners, "boxes": tf.concat([tf.reduce_min(corners, 1), tf.reduce_max(corners, 1)], 1)}


def _second_look(encoded: Tensor, taught: Taught, targets: Columns) -> Tensor:
    """The loss for each anchor. In a crowd, the first few stand for the rest."""
    anchors = encoded.shape[1]
    few = {name: targets[name][:, :_LOOKED_AT] for name in ("corners", "spread", "labelled")}
    encoded, jitter = encoded[:, :_LOOKED_AT], _JITTER[:anchors]
    centre, rest = tf.split(encoded, [2, 5], 2)
    encoded = tf.concat([centre + tf.exp(rest[:, :, :1]) * jitter[:, :2], rest + jitter[:, 2:]], 2)
    corners = sides.moved(_corners(encoded), taught.maps, taught.extent)
    spread = _spread_of(_axes(corners))
    area = 12 * tf.sqrt(tf.maximum(_determinant(spread), 1e-4))
    loss = _distance(tf.reduce_mean(corners, 2), spread, area, few)
    share = tf.math.divide_no_nan(*(tf.reduce_sum(part["labelled"], 1, keepdims=True) for part in (targets, few)))
    return tf.pad(loss * share / 2, [[0, 0], [0, anchors - len(jitter)]])


def _distance(centre: Tensor, spread: Tensor, area: Tensor, targets: Columns) -> Tensor:
    """From the Bhattacharyya distance between a box and its label as Gaussians, as in ProbIoU."""
    least = area / 12 * tf.sqrt(tf.maximum(_determinant(targets["spread"]), 1e-4))
    mean = (spread + targets["spread"]) / 2
    joint = tf.maximum(_determinant(mean), least)  # it can be less only by rounding
    xx, yy, xy = tf.unstack(mean, axis=-1)
    dx, dy = tf.unstack(centre - tf.reduce_mean(targets["corners"], -2), axis=-1)
    apart = tf.nn.relu(yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / joint
    return 3 * tf.math.log1p(tf.sqrt(apart / 8 + tf.math.log(joint / least) / 2 + 1e-4))


def _axes(corners: Tensor) -> Tensor:
    """The box's width and its height, each as a vector."""
    first, second, third, fourth = tf.unstack(corners, 4, axis=-2)
    return tf.stack([second - first + third - fourth, third - second + fourth - first], -2) / 2


def _spread_of(axes: Tensor) -> Tensor:
    x, y = tf.unstack(axes, axis=-1)
    return tf.reduce_sum(tf.stack([x * x, y * y, x * y], -1), -2) / 12 + [1e-2, 1e-2, 0]


def _encoded(values: Tensor, anchors: Tensor) -> Tensor:
    shift, growth, stretch, tilt = tf.split(values, [2, 1, 2, 2], -1)
    centres, sizes = centres_and_sizes(anchors)
    growth, stretch = (tf.clip_by_value(part / 2, -_LARGEST_LOG, _LARGEST_LOG) for part in (growth, stretch))
    log_size = tf.reduce_mean(tf.math.log(sizes), -1, keepdims=True) + growth
    return tf.concat([centres + shift * sizes / 4, log_size, stretch, tilt / 2], -1)


def _spread(log_size: Tensor, stretch: Tensor) -> Tensor:
    """The variance of x and of y over the box, and their covariance."""
    ratio = tf.sqrt(tf.reduce_sum(tf.square(stretch), -1, keepdims=True) + 1e-6)
    upright, diagonal = tf.split(stretch * tf.sinh(ratio) / ratio, 2, -1)
    return tf.exp(2 * log_size) / 12 * tf.concat([tf.cosh(ratio) + upright, tf.cosh(ratio) - upright, diagonal], -1)


def _determinant(spread: Tensor) -> Tensor:
    xx, yy, xy = tf.unstack(spread, axis=-1)
    return xx * yy - xy * xy


def _corners(encoded: Tensor) -> Tensor:
    """The longer a box is, the more its stretch says of its angle."""
    x, y, log_size, upright, diagonal, tilt_cos, tilt_sin = tf.split(encoded, 7, -1)
    angle = tf.atan2(tilt_sin + 2 * upright * diagonal, tilt_cos + upright * upright - diagonal * diagonal + 1e-9) / 4
    ratio = upright * tf.cos(2 * angle) + diagonal * tf.sin(2 * angle)
    along, across = tf.unstack(tf.constant(_SIGNS) / 2, axis=1)
    along, across = along * tf.exp(log_size + ratio / 2), across * tf.exp(log_size - ratio / 2)
    cos, sin = tf.cos(angle), tf.sin(angle)
    return tf.stack([x + along * cos - across * sin, y + along * sin + across * cos], -1)
