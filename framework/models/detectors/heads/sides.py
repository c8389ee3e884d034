"""A second look at a rotated box: each side moves to where a map of sides peaks near it, and the box turns with them.

There is a map for sides that face left, up, right and down. A slanted side reads a blend of two.
"""

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.models.detectors.heads.sampling import sampled

MAPS = 4
_ACROSS = np.linspace(-0.28, 0.28, 9, dtype=np.float32)  # places to read, in sizes of the box
_ALONG = (np.arange(6, dtype=np.float32) + 0.5) / 6
_NEXT, _PREVIOUS = np.array([[1, 2, 3, 0], [3, 0, 1, 2]], np.int64)  # a GPU leaves int32 to the host


def moved(corners: Tensor, maps: Tensor, extent: Tensor) -> Tensor:
    """For [batch, boxes, 4, 2], clockwise. A rectangle stays one."""
    along, outward = tf.gather(corners, _NEXT, axis=2) - corners, corners - tf.gather(corners, _PREVIOUS, axis=2)
    halves = _shifts(corners, along, outward, maps, extent)
    steps = outward * tf.reduce_mean(halves, 3, keepdims=True)
    corners += steps + tf.gather(steps, _PREVIOUS, axis=2)

    # The least-squares turn, in which a long side says more.
    lengths = tf.reduce_sum(tf.square(along), 3) + 1e-3
    first, second = tf.unstack(halves, axis=3)
    area = tf.sqrt(lengths[:, :, :1] * lengths[:, :, 1:2])
    turn = 2 * area * tf.reduce_sum(first - second, 2, keepdims=True) / tf.reduce_sum(lengths, 2, keepdims=True)
    centres = tf.reduce_mean(corners, 2, keepdims=True)
    x, y = tf.unstack(corners - centres, axis=3)
    return centres + tf.stack([x * tf.cos(turn) - y * tf.sin(turn), x * tf.sin(turn) + y * tf.cos(turn)], 3)


def _shifts(corners: Tensor, along: Tensor, outward: Tensor, maps: Tensor, extent: Tensor) -> Tensor:
    """How far out each half of each side belongs, as [batch, boxes, 4, 2]."""
    batch, places = tf.shape(corners)[0], len(_ALONG) * len(_ACROSS)
    starts, along, outward = (tf.reshape(values, [batch, -1, 1, 2]) for values in (corners, along, outward))
    points = starts + along * _ALONG.repeat(len(_ACROSS))[:, None] + outward * np.tile(_ACROSS, len(_ALONG))[:, None]
    xs, ys = tf.split(tf.reshape(points, [batch, -1, 2]), 2, 2)
    facing = tf.square(tf.nn.relu(tf.concat([-outward, outward], 3)))
    facing /= tf.reduce_sum(facing, 3, keepdims=True) + 1e-3
    logits = tf.reduce_sum(tf.reshape(sampled(maps, xs, ys, extent), [batch, -1, places, MAPS]) * facing, 3)
    logits = tf.reduce_logsumexp(2 * tf.reshape(logits, [batch, -1, len(_ALONG) // 2, len(_ACROSS)]), 2)
    return tf.reshape(tf.reduce_sum(tf.nn.softmax(logits) * _ACROSS, 2), [batch, -1, 4, 2])
