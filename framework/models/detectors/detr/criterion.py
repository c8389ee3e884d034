"""What matched queries are taught."""

import dataclasses

from framework.core import boxes as box_math
from framework.core.coordinates import real
from framework.core.lazy import Tensor, tf
from framework.core.schema import NonNegative, Positive
from framework.models.detectors.detr.matching import Objects, box_errors, to_corners


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetCriterion:
    """The losses of the DETR paper."""

    box_weight: NonNegative = 5.0
    """Of the L1 distance between a box and its label, against the class loss."""
    giou_weight: NonNegative = 2.0
    """Of 1 minus their generalised IoU."""
    no_object_weight: Positive = 0.1
    """Of the queries without an object, in the class loss."""
    auxiliary: bool = True
    """Teach every decoder layer, and not only the last. Their losses add up."""

    def __call__(self, logits: Tensor, boxes: Tensor, objects: Objects, matches: Tensor) -> dict[str, Tensor]:
        """Each term for each image, summed over its objects. One without any counts as having one."""
        is_matched, rows = matches >= 0, tf.maximum(matches, 0)
        labels = tf.where(is_matched, tf.gather(objects.classes, rows, batch_dims=1) + 1, 0)
        entropy = -tf.reduce_sum(tf.one_hot(labels, logits.shape[-1]) * tf.nn.log_softmax(logits), -1)
        weights = tf.where(is_matched, 1.0, self.no_object_weight * real(~_is_ignored(boxes, objects)))
        mean_entropy = tf.reduce_sum(weights * entropy, 1) / tf.maximum(tf.reduce_sum(weights, 1), 1e-6)
        matched = real(is_matched)
        distance, giou_loss = box_errors(boxes, tf.gather(objects.boxes, rows, batch_dims=1))
        return {
            "class": mean_entropy * tf.maximum(tf.reduce_sum(matched, 1), 1.0),
            "box": self.box_weight * tf.reduce_sum(distance * matched, 1),
            "giou": self.giou_weight * tf.reduce_sum(giou_loss * matched, 1),
        }


def _is_ignored(boxes: Tensor, objects: Objects) -> Tensor:
    """Whether most of a query's box lies in a region to ignore. Padding has no area, so it holds nothing."""
    boxes = to_corners(tf.stop_gradient(boxes))[:, None]
    shared = box_math.intersection(boxes, to_corners(objects.boxes)[:, :, None])
    return tf.reduce_any((objects.classes[:, :, None] < 0) & (shared > 0.5 * box_math.area(boxes)), 1)
