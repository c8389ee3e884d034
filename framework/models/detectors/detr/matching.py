"""Which query learns which object."""

import dataclasses
from typing import NamedTuple

from framework.core.lazy import Tensor, tf
from framework.core.schema import NonNegative
from framework.models.detectors.detr.hungarian import assign
from framework.models.detectors.multibox.coding import planes
from framework.models.detectors.multibox.losses import iou_and_giou

_SIDE = 1000.0  # `iou_and_giou` is made for pixels


class Objects(NamedTuple):
    """Of each image, padded to the number of queries. The real ones come first."""

    classes: Tensor  # [batch, rows]; negative for a region to ignore, and for padding
    boxes: Tensor  # [batch, rows, 4]: centre and size, as shares of the image's sides


@dataclasses.dataclass(frozen=True, kw_only=True)
class HungarianMatcher:
    """Gives each object a query of its own, at the least cost in all."""

    class_cost: NonNegative = 1.0
    """Of the probability that a query does not give to the object's class."""
    box_cost: NonNegative = 5.0
    """Of the L1 distance between the two boxes."""
    giou_cost: NonNegative = 2.0
    """Of 1 minus their generalised IoU."""

    def __call__(self, logits: Tensor, boxes: Tensor, objects: Objects) -> Tensor:
        """[batch, queries]: the row of each query's object, or -1."""
        probabilities = tf.transpose(tf.nn.softmax(tf.stop_gradient(logits)), [0, 2, 1])
        chances = tf.gather(probabilities, tf.maximum(objects.classes + 1, 0), batch_dims=1)
        distance, giou_loss = box_errors(tf.stop_gradient(boxes)[:, None], objects.boxes[:, :, None])
        costs = self.class_cost * (1 - chances) + self.box_cost * distance + self.giou_cost * giou_loss
        counts = tf.reduce_sum(tf.cast(objects.classes >= 0, tf.int64), 1)
        # One trip to the host, where a GPU would make one for each turn of the loops. XLA ignores the device.
        with tf.device("CPU:0"), tf.name_scope("hungarian"):
            return assign(costs, counts)


def box_errors(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 distance, and 1 minus the generalised IoU. Leading dimensions broadcast."""
    _, giou = iou_and_giou(planes(to_corners(boxes) * _SIDE), planes(to_corners(truth) * _SIDE))
    return tf.reduce_sum(tf.abs(boxes - truth), -1), 1 - giou


def to_corners(boxes: Tensor) -> Tensor:
    centres, sizes = tf.split(boxes, 2, -1)
    return tf.concat([centres - sizes / 2, centres + sizes / 2], -1)


def from_corners(boxes: Tensor) -> Tensor:
    low, high = tf.split(boxes, 2, -1)
    return tf.concat([(low + high) / 2, high - low], -1)
