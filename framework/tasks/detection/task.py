"""Finding boxes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from framework.core import boxes as box_math
from framework.core.coordinates import corners, real, swapped
from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Count, Fraction, decided
from framework.index.dataset import DatasetIndex
from framework.models import Detector, Model
from framework.models.multibox.detector import AnchorDetector, AnchorSettings
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.boxes import BoxAuditor
from framework.tasks.base import Direction, Scorer, Task
from framework.tasks.box_predictions import BoxPredictions
from framework.tasks.detection.scoring import DetectionScorer
from framework.tasks.predictions import Predictions, Tensors

_MOVED_BY_VOTING = 0.15  # in IoU: two boxes on the verge of suppression may end this much further apart


@dataclasses.dataclass(frozen=True, kw_only=True)
class Detection(AnchorSettings, Task):
    """Scored by COCO's mAP, in the pixels of the original files. The model, a `Detector`, owns targets and losses."""

    nms_iou: Fraction = 0.5
    """A box that overlaps a better one of its class by more is suppressed."""
    box_voting: bool = False
    """Average each box that is kept with those that it suppresses, weighted by their score and overlap."""
    min_score: Fraction = 0.01
    """Lower scores are not evaluated."""
    max_detections: Count = 100
    """Per image."""

    kinds = ("detection",)
    metrics: ClassVar[Mapping[str, Direction]] = dict.fromkeys(
        ("map50", "map", "map75", "bosch_map", "bosch_weighted_map"), "max"
    )

    @property
    def predictions(self) -> Predictions:
        return BoxPredictions(self.problem, self.min_score, self.nms_iou - _MOVED_BY_VOTING * self.box_voting)

    @property
    def least_count(self) -> float:
        return float(self.top_k)  # or frames without a box would always have the highest loss

    def accepts(self, model: Model) -> bool:
        return isinstance(model, Detector)

    def anchor_view(self) -> tuple[np.ndarray, float]:
        if not isinstance(self.model, AnchorDetector):
            return super().anchor_view()
        return np.array([anchor[1:] for anchor in decided(self.model.anchors)]), self.match_iou

    def down_to(self, min_score: float) -> Self:
        return dataclasses.replace(self, min_score=min(min_score, self.min_score))

    def output_shape(self) -> tuple[int | None, ...]:
        return None, 4 + self.problem.outputs

    def check_model(self, network: Any, outputs: Any) -> None:
        if isinstance(self.model, AnchorDetector):
            super().check_model(network, outputs)
        image = tf.zeros([*self.problem.size, self.problem.channels])
        shapes = [tuple(part.shape) for part in self._candidates(tf.nest.map_structure(lambda x: x[0], outputs), image)]
        if len(shapes) != 3 or len(shapes[1]) != 1 or shapes != [(*shapes[1], 4), shapes[1], shapes[1]]:
            raise ConfigError(
                f"{type(self.model).__name__}.decode yields shapes {shapes}.",
                "Return boxes [n, 4], scores [n] and classes [n], for one image.",
            )

    def targets(self, example: Example) -> Tensors:
        targets = self._detector.targets(example, self)
        return targets if "count" in targets else targets | {"count": tf.reduce_sum(real(example.classes >= 0))}

    @property
    def batch_targets(self) -> Callable[[Example], Tensors] | None:
        ours = type(self).targets is Detection.targets and type(self._detector).targets is AnchorDetector.targets
        return self.targets if ours else None

    def losses(self, outputs: Any, targets: Tensors, image: Tensor) -> Tensors:
        return self._detector.losses(outputs, targets, image, self)

    def predict(self, outputs: Any, image: Tensor) -> Tensors:
        """Always `max_detections` rows, best first. Unused ones have score 0."""
        boxes, scores, labels = self._candidates(outputs, image)
        extent, labels = swapped(real(tf.shape(image)[-3:-1])), tf.cast(labels, tf.int32)
        boxes = tf.maximum(tf.minimum(boxes, corners(extent)), 0.0)
        apart = boxes + real(labels)[:, None] * (tf.reduce_max(extent) + 1)  # so that classes never overlap
        kept, kept_scores = tf.image.non_max_suppression_with_scores(
            apart, scores, self.max_detections, self.nms_iou, self.min_score
        )
        chosen = _voted(boxes, apart, scores, kept, self.nms_iou) if self.box_voting else tf.gather(boxes, kept)
        spare = self.max_detections - tf.size(kept)
        return {
            "boxes": tf.reshape(tf.pad(chosen, [[0, spare], [0, 0]]), [self.max_detections, 4]),
            "scores": tf.reshape(tf.pad(kept_scores, [[0, spare]]), [self.max_detections]),
            "classes": tf.reshape(tf.pad(tf.gather(labels, kept), [[0, spare]]), [self.max_detections]),
        }

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        return DetectionScorer(index, scales)

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return BoxAuditor(self.predictions, index, scales)

    def _candidates(self, outputs: Any, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self._detector.decode(outputs, image, self)

    @property
    def _detector(self) -> Detector:
        assert isinstance(self.model, Detector)  # the plan has asked `accepts`
        return self.model


def _voted(boxes: Tensor, apart: Tensor, scores: Tensor, kept: Tensor, nms_iou: float) -> Tensor:
    """A vote's weight falls to 0 at `nms_iou`, so that another runtime's rounding cannot make a box jump."""
    own, chosen = tf.gather(apart, kept)[:, None], tf.gather(boxes, kept)
    shared = box_math.intersection(own, apart[None])
    overlaps = shared / (box_math.area(own) + box_math.area(apart[None]) - shared + 1e-9)
    weights = tf.nn.relu(overlaps - nms_iou) * scores[None]
    return (weights @ boxes + 1e-9 * chosen) / (tf.reduce_sum(weights, 1, keepdims=True) + 1e-9)
