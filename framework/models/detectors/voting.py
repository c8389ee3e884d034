"""Averaging each kept candidate with those that it suppresses."""

from collections.abc import Callable

from framework.core import boxes as box_math
from framework.core.coordinates import real
from framework.core.lazy import Tensor, tf
from framework.models.detectors.heads.base import Columns

_VOTERS = 1000  # candidates that are asked about each box
_CLOSE_VOTERS = 12  # and about what a head has encoded, which is far more numbers


def voted(
    candidates: Columns, apart: Tensor, kept: Tensor, nms_iou: float, iou: Callable[[Columns, Columns], Tensor]
) -> Columns:
    """A vote's weight falls to 0 at `nms_iou`, so that another runtime's rounding cannot make a box jump."""
    scores = candidates["scores"]
    voters = _neighbours(apart, kept)
    overlaps = box_math.iou(tf.gather(apart, kept)[:, None], tf.gather(apart, voters))
    weights = tf.nn.relu(overlaps - nms_iou) * tf.gather(scores, voters)
    result = {"boxes": _mean(candidates["boxes"], kept, voters, weights)}
    if "encoded" in candidates:
        weights, places = tf.math.top_k(weights, tf.minimum(_CLOSE_VOTERS, tf.shape(weights)[1]))
        firsts = tf.range(tf.shape(voters)[0])[:, None] * tf.shape(voters)[1]
        close = tf.gather(tf.reshape(voters, [-1]), firsts + places)
        winners, others = (
            {name: tf.gather(values, rows) for name, values in candidates.items()} for rows in (kept[:, None], close)
        )
        weights = tf.minimum(weights, tf.nn.relu(iou(winners, others) - nms_iou) * others["scores"])
        result["encoded"] = _mean(candidates["encoded"], kept, close, weights)
    return result


def _mean(values: Tensor, kept: Tensor, voters: Tensor, weights: Tensor) -> Tensor:
    """Not a matrix product: with TF32, a GPU would round its coordinates to whole pixels."""
    total = tf.transpose(tf.reduce_sum(weights * tf.transpose(tf.gather(values, voters), [2, 0, 1]), 2))
    return (total + 1e-9 * tf.gather(values, kept)) / (tf.reduce_sum(weights, 1, keepdims=True) + 1e-9)


def _neighbours(boxes: Tensor, kept: Tensor) -> Tensor:
    """For each kept box, the candidates nearest to it from left to right. All pairs would be too many in a crowd.

    Where all are known to be asked, one row serves every box, which spares most of the work.
    """
    if boxes.shape[0] is not None and boxes.shape[0] <= _VOTERS:
        return tf.range(boxes.shape[0])[None]
    total = tf.shape(boxes)[0]
    asked = tf.minimum(total, _VOTERS)
    order = tf.math.top_k(boxes[:, 0] + boxes[:, 2], total).indices
    places = tf.math.top_k(-real(order), total).indices
    first = tf.maximum(tf.minimum(tf.gather(places, kept) - asked // 2, total - asked), 0)
    return tf.gather(order, first[:, None] + tf.range(asked))
