"""A detector whose network yields [batch, anchors, 4 + classes]: an offset and class logits for each anchor."""

import dataclasses
from typing import Literal

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Auto, Count, Fraction, Interval, NonNegative, Positive, decided
from framework.models.detectors.anchors import Anchor, anchor_boxes
from framework.models.detectors.multibox import coding, losses
from framework.models.detectors.multibox.matching import BACKGROUND, UNDECIDED, match, match_batch

_CANDIDATES = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorSettings:
    """How anchors are taught. These are settings of the detection task."""

    matching: Literal["top_k", "threshold"] = "top_k"
    """`top_k` gives a tiny box as many anchors as a large one. `threshold` is the classic rule."""
    top_k: Count = 7
    """Anchors per box."""
    thresholds: Interval = (0.5, 0.5)
    """With `threshold`: background below the first IoU, an object from the second."""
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
    box_scales: tuple[Positive, Positive] = (4.0, 2.0)
    """The model's outputs are this many times the centre's and the size's offsets."""

    @property
    def match_iou(self) -> float:
        """The overlap at which an anchor learns a box well."""
        return self.thresholds[1] if self.matching == "threshold" else 0.25

    def max_candidates(self, image: Tensor) -> Tensor:
        """How many of an image's best anchors go on to suppression."""
        return _CANDIDATES


class AnchorDetector:
    """The `Detector` protocol, for a model that has `anchors`."""

    anchors: tuple[Anchor, ...] | Auto

    def targets(self, example: Example, task: AnchorSettings) -> dict[str, Tensor]:
        """For one example, or for a padded batch."""
        thresholds = task.thresholds if task.matching == "threshold" else None
        classes, boxes = (match if example.image.shape.rank == 3 else match_batch)(
            example.boxes, example.classes, self._anchor_boxes(example.image), task.top_k, thresholds
        )
        return {"classes": classes, "boxes": boxes, "count": tf.reduce_sum(tf.cast(classes >= 0, tf.float32), -1)}

    def losses(
        self, outputs: Tensor, targets: dict[str, Tensor], image: Tensor, task: AnchorSettings
    ) -> dict[str, Tensor]:
        anchors, classes = coding.planes(self._anchor_boxes(image))[:, None], targets["classes"]
        offsets, logits = tf.split(coding.planes(outputs), [4, outputs.shape[-1] - 4])
        boxes = coding.planes(targets["boxes"])
        positive, truth = tf.cast(classes >= 0, tf.float32), tf.one_hot(classes, logits.shape[0], axis=0)
        overlap, giou = losses.iou_and_giou(coding.decode(offsets, anchors, task.box_scales), boxes)
        if task.box_loss == "giou":
            box = 1 - giou
        else:
            box = losses.smooth_l1(offsets - coding.encode(boxes, anchors, task.box_scales))
        if task.class_loss == "quality_focal":
            score = losses.quality_focal(truth * tf.stop_gradient(overlap), logits, task.focal_gamma)
        elif task.class_loss == "focal":
            score = losses.focal(truth, logits, task.focal_alpha, task.focal_gamma)
        else:
            negative = tf.cast(classes == BACKGROUND, tf.float32)
            score = losses.hard_negative(truth, logits, positive, negative, task.negatives_per_positive)
        if task.softmax_weight:
            score += task.softmax_weight * positive * losses.softmax_cross_entropy(truth, logits)
        return {
            "class": tf.reduce_sum(score * tf.cast(classes != UNDECIDED, tf.float32), 1),
            "box": task.box_weight * tf.reduce_sum(box * positive, 1),
        }

    def decode(self, outputs: Tensor, image: Tensor, task: AnchorSettings) -> tuple[Tensor, Tensor, Tensor]:
        classes, logits = outputs.shape[-1] - 4, tf.reshape(outputs[:, 4:], [-1])
        logits, places = tf.math.top_k(logits, tf.minimum(task.max_candidates(image), tf.size(logits)))
        rows, labels = places // classes, places % classes
        offsets, anchors = (
            coding.planes(tf.gather(values, rows)) for values in (outputs[:, :4], self._anchor_boxes(image))
        )
        return tf.transpose(coding.decode(offsets, anchors, task.box_scales)), tf.sigmoid(logits), labels

    def _anchor_boxes(self, image: Tensor) -> Tensor:
        anchors, size = decided(self.anchors), image.shape[-3:-1]
        if size.is_fully_defined():
            with tf.init_scope():
                known = anchor_boxes(anchors, *size).numpy()
            return tf.constant(known)
        return anchor_boxes(anchors, tf.shape(image)[-3], tf.shape(image)[-2])
