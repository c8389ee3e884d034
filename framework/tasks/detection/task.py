"""Finding boxes."""

import dataclasses
from typing import Literal, cast

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Count, Fraction, Interval, NonNegative, Positive, decided
from framework.index.dataset import DatasetIndex
from framework.models import Ssd
from framework.models.anchors import anchor_boxes
from framework.tasks.base import Scorer, Task, Tensors
from framework.tasks.detection import coding, losses
from framework.tasks.detection.matching import BACKGROUND, UNDECIDED, match
from framework.tasks.detection.scoring import DetectionScorer

_CANDIDATES = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Detection(Task):
    """Scored by COCO's mAP, in the pixels of the original files."""

    matching: Literal["top_k", "threshold"] = "top_k"
    """`top_k` gives a tiny box as many anchors as a large one. `threshold` is the classic rule."""
    top_k: Count = 7
    """Anchors per box."""
    thresholds: Interval = (0.5, 0.5)
    """With `threshold`: background below the first IoU, an object from the second."""
    class_loss: Literal["quality_focal", "focal", "hard_negative"] = "quality_focal"
    """`quality_focal` makes the score an estimate of the box's IoU."""
    focal_alpha: Fraction = 0.25
    """The weight of objects in `focal`."""
    focal_gamma: NonNegative = 2.0
    """How much easy anchors are played down."""
    negatives_per_positive: Positive = 3
    """For `hard_negative`."""
    box_loss: Literal["giou", "smooth_l1"] = "giou"
    """On decoded boxes, or on the offsets."""
    box_weight: NonNegative = 1.0
    """Against the class loss."""
    box_scales: tuple[Positive, Positive] = (4.0, 2.0)
    """The model's outputs are this many times the centre's and the size's offsets."""
    nms_iou: Fraction = 0.5
    """A box that overlaps a better one of its class by more is suppressed."""
    min_score: Fraction = 0.01
    """Lower scores are not evaluated."""
    max_detections: Count = 100
    """Per image."""

    kinds = ("detection",)

    @property
    def metric(self) -> str:
        return "map50"

    @property
    def match_iou(self) -> float:
        """The overlap at which an anchor learns a box well."""
        return self.thresholds[1] if self.matching == "threshold" else 0.25

    @property
    def least_count(self) -> float:
        return float(self.top_k)  # or frames without a box would always have the highest loss

    def output_shape(self) -> tuple[int | None, ...]:
        return None, 4 + self.problem.outputs

    def targets(self, example: Example) -> Tensors:
        thresholds = self.thresholds if self.matching == "threshold" else None
        classes, boxes = match(example.boxes, example.classes, self._anchors(example.image), self.top_k, thresholds)
        return {"classes": classes, "boxes": boxes, "count": tf.reduce_sum(tf.cast(classes >= 0, tf.float32))}

    def losses(self, outputs: Tensor, targets: Tensors, image: Tensor) -> Tensors:
        anchors, classes = coding.planes(self._anchors(image))[:, None], targets["classes"]
        offsets, logits = tf.split(coding.planes(outputs), [4, self.problem.outputs])
        boxes = coding.planes(targets["boxes"])
        positive, truth = tf.cast(classes >= 0, tf.float32), tf.one_hot(classes, self.problem.outputs, axis=0)
        overlap, giou = losses.iou_and_giou(coding.decode(offsets, anchors, self.box_scales), boxes)
        if self.box_loss == "giou":
            box = 1 - giou
        else:
            box = losses.smooth_l1(offsets - coding.encode(boxes, anchors, self.box_scales))
        if self.class_loss == "quality_focal":
            score = losses.quality_focal(truth * tf.stop_gradient(overlap), logits, self.focal_gamma)
        elif self.class_loss == "focal":
            score = losses.focal(truth, logits, self.focal_alpha, self.focal_gamma)
        else:
            negative = tf.cast(classes == BACKGROUND, tf.float32)
            score = losses.hard_negative(truth, logits, positive, negative, self.negatives_per_positive)
        return {
            "class": tf.reduce_sum(score * tf.cast(classes != UNDECIDED, tf.float32), 1),
            "box": self.box_weight * tf.reduce_sum(box * positive, 1),
        }

    def predict(self, outputs: Tensor, image: Tensor) -> Tensors:
        """Always `max_detections` rows, best first. Unused ones have score 0."""
        classes, logits = self.problem.outputs, tf.reshape(outputs[:, 4:], [-1])
        logits, places = tf.math.top_k(logits, tf.minimum(_CANDIDATES, tf.size(logits)))
        rows, labels = places // classes, places % classes
        offsets, anchors = (coding.planes(tf.gather(values, rows)) for values in (outputs[:, :4], self._anchors(image)))
        boxes = tf.transpose(coding.decode(offsets, anchors, self.box_scales))
        extent = tf.cast(tf.shape(image)[-3:-1], tf.float32)
        boxes = tf.maximum(tf.minimum(boxes, tf.stack([extent[1], extent[0]] * 2)), 0.0)
        apart = boxes + tf.cast(labels, tf.float32)[:, None] * (
            tf.reduce_max(extent) + 1
        )  # so that classes never overlap
        kept, scores = tf.image.non_max_suppression_with_scores(
            apart, tf.sigmoid(logits), self.max_detections, self.nms_iou, self.min_score
        )
        spare = self.max_detections - tf.size(kept)
        return {
            "boxes": tf.reshape(tf.pad(tf.gather(boxes, kept), [[0, spare], [0, 0]]), [self.max_detections, 4]),
            "scores": tf.reshape(tf.pad(scores, [[0, spare]]), [self.max_detections]),
            "classes": tf.reshape(tf.pad(tf.gather(labels, kept), [[0, spare]]), [self.max_detections]),
        }

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        return DetectionScorer(index, scales)

    def _anchors(self, image: Tensor) -> Tensor:
        anchors, size = decided(cast(Ssd, self.model).anchors), image.shape[-3:-1]
        if size.is_fully_defined():
            with tf.init_scope():
                known = anchor_boxes(anchors, *size).numpy()
            return tf.constant(known)
        return anchor_boxes(anchors, tf.shape(image)[-3], tf.shape(image)[-2])
