"""What matched anchors are taught."""

import dataclasses
from typing import Literal

from framework.core.coordinates import real
from framework.core.lazy import Tensor, tf
from framework.core.schema import Fraction, NonNegative, Positive
from framework.models.detectors.multibox import losses
from framework.models.detectors.multibox.matching import BACKGROUND, UNDECIDED


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorCriterion:
    """Each loss is summed within each example. Classes and coordinates are the first axis, as in `coding`."""

    class_loss: Literal["quality_focal", "focal", "hard_negative"] = "quality_focal"
    """`quality_focal` makes the score an estimate of the box's IoU."""
    focal_alpha: Fraction | None = 0.25
    """The weight of objects in `focal`, against 1 minus that for the background. With null, both weigh 1."""
    focal_gamma: NonNegative = 2.0
    """How much easy anchors are played down."""
    negatives_per_positive: Positive = 3
    """For `hard_negative`."""
    softmax_weight: NonNegative = 0.0
    """Of a cross-entropy between the classes, on objects only. Focal losses are slow to tell alike classes apart."""
    box_loss: Literal["giou", "smooth_l1"] = "giou"
    """On decoded boxes, or on the offsets."""
    box_weight: NonNegative = 1.0
    """Against the class loss."""

    def class_term(self, logits: Tensor, classes: Tensor, quality: Tensor) -> Tensor:
        """`quality` says how well each anchor has placed its object, from 0 to 1."""
        positive, truth = real(classes >= 0), tf.one_hot(classes, logits.shape[0], axis=0)
        if self.class_loss == "quality_focal":
            loss = losses.quality_focal(truth * tf.stop_gradient(quality), logits, self.focal_gamma)
        elif self.class_loss == "focal":
            loss = losses.focal(truth, logits, self.focal_alpha, self.focal_gamma)
        else:
            negative = real(classes == BACKGROUND)
            loss = losses.hard_negative(truth, logits, positive, negative, self.negatives_per_positive)
        if self.softmax_weight:
            loss += self.softmax_weight * positive * losses.softmax_cross_entropy(truth, logits)
        return tf.reduce_sum(loss * real(classes != UNDECIDED), 1)

    def box_term(self, loss: Tensor, classes: Tensor) -> Tensor:
        """From each anchor's `box_loss`."""
        return self.box_weight * tf.reduce_sum(loss * real(classes >= 0), 1)
