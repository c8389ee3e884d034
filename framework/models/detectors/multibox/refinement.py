"""A second look at each box, on maps of the whole image: where its sides lie, and how well it then fits.

An anchor guesses a whole box from one place, and so places large ones loosely. Here each side moves to where a map of
such sides peaks near it. The look has no weights of its own, so any number of boxes can take it.
"""

import numpy as np

from framework.core import boxes as box_math
from framework.core.coordinates import real
from framework.core.lazy import Tensor, tf
from framework.models.detectors.heads.base import Columns
from framework.models.detectors.heads.sampling import centres_and_sizes, sampled
from framework.models.detectors.multibox import coding, losses
from framework.models.detectors.multibox.matching import UNDECIDED

_SIDES, _BINS = 4, 4  # a box's fit is read from a map for each of 4 by 4 bins, as in R-FCN
MAPS = _SIDES + _BINS**2

# Places to read, in widths and heights of the box from its top left corner.
_ACROSS = np.linspace(-0.36, 0.36, 9, dtype=np.float32)  # a side
_ALONG = (np.arange(6, dtype=np.float32) + 0.5) / 6
_AROUND = np.linspace(-0.16, 1.16, 2 * _BINS, dtype=np.float32)
_BIN_OF_PLACE = np.arange(_BINS**2).reshape(_BINS, _BINS).repeat(2, 0).repeat(2, 1)

_TAUGHT = 32  # boxes of an image
_NEAR = 0.35  # the IoU from which a box learns to move to an object
# Boxes on training images fit better than new ones will. A step draws nothing, so the jitter goes by a box's rank.
_JITTER = np.float32(np.random.RandomState(0).normal(0, 0.08, (_TAUGHT, 4)).clip(-0.16, 0.16))


def refined(boxes: Tensor, maps: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    """For [batch, boxes, 4]: the moved boxes, and the logits of their IoU with their objects."""
    x, y = tf.split(boxes[:, :, :2], 2, 2)
    width, height = tf.split(centres_and_sizes(boxes)[1], 2, 2)

    def read(xs: np.ndarray, ys: np.ndarray, channels: np.ndarray | int) -> Tensor:
        return sampled(maps, x + width * xs, y + height * ys, extent, channels)

    def shift(logits: Tensor, axis_along: int) -> Tensor:
        """A round object touches its side at one place, so the best place along the side counts most."""
        shares = tf.nn.softmax(tf.reduce_logsumexp(2 * logits, axis_along))
        return tf.reduce_sum(shares * _ACROSS, 2, keepdims=True)

    shifts = [
        width * shift(read(_ACROSS, _ALONG, 0), 2),
        height * shift(read(_ALONG, _ACROSS, 1), 3),
        width * shift(read(1 + _ACROSS, _ALONG, 2), 2),
        height * shift(read(_ALONG, 1 + _ACROSS, 3), 3),
    ]
    fits = tf.reduce_sum(read(_AROUND, _AROUND, _SIDES + _BIN_OF_PLACE), [2, 3]) / _BINS**2
    return boxes + tf.concat(shifts, 2), fits


def rescored(boxes: Tensor, scores: Tensor, maps: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    """One image's candidates. A score becomes the geometric mean of the two looks' estimates."""
    moved, fits = refined(boxes[None], maps[None], extent)
    return moved[0], tf.sqrt(scores * tf.sigmoid(fits[0]))


def loss(boxes: Tensor, scores: Tensor, maps: Tensor, targets: Columns, extent: Tensor) -> Tensor:
    """The mean over an image's best and matched anchors, whose `boxes` and `scores` are given. For each example."""
    is_matched, is_decided = real(targets["classes"] >= 0), real(targets["classes"] != UNDECIDED)
    scores = tf.stop_gradient(scores)
    luck = 1000 * scores - tf.floor(1000 * scores)
    ranks = tf.pad((is_matched * luck + 1.5 * scores) * is_decided, [[0, 0], [0, _TAUGHT]])  # a tiny image has fewer
    ranks, picked = tf.math.top_k(ranks, _TAUGHT)
    counted = real(ranks > 0)
    picked = tf.where(ranks > 0, tf.cast(picked, tf.int64), 0)
    boxes = tf.gather(tf.stop_gradient(boxes), picked, batch_dims=1)
    sizes = centres_and_sizes(boxes)[1]
    boxes += tf.concat([sizes, sizes], 2) * _JITTER

    overlaps = box_math.iou(boxes[:, :, None], targets["boxes"][:, None]) * is_matched[:, None]
    nearest = tf.argmax(overlaps, 2)
    truth = tf.gather(targets["boxes"], nearest, batch_dims=1)
    moved, fits = refined(boxes, maps, extent)
    iou, giou = losses.iou_and_giou(coding.planes(moved), coding.planes(truth))
    iou = tf.stop_gradient(iou) * tf.gather(is_matched, nearest, batch_dims=1)

    is_near = counted * real(tf.reduce_max(overlaps, 2) > _NEAR)
    placing = tf.reduce_sum(is_near * (1 - giou), 1) / tf.maximum(tf.reduce_sum(is_near, 1), 1.0)
    return placing + tf.reduce_mean(counted * losses.cross_entropy(iou, fits), 1)
