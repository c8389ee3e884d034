"""Finding boxes."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from framework.core.capabilities import Capability, declares, has_capability
from framework.core.console import count, warn
from framework.core.coordinates import corners, real, swapped
from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import NOT_CONFIG, Auto, Count, Fraction
from framework.index.dataset import DatasetIndex
from framework.models import Detector, Model
from framework.models.detectors.detector import Candidates
from framework.models.detectors.heads.base import Head
from framework.models.detectors.postprocessing import PostProcessor
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.boxes import BoxAuditor
from framework.tasks.base import Direction, Scorer, Task
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.detection.scoring import DetectionScorer
from framework.tasks.kinds import DefaultFraming
from framework.tasks.predictions import Tensors

_COLUMNS = ("boxes", "scores", "classes")
_GREATEST_CAP = 10_000  # for one pass of the model, unless the user sets more
_CANDIDATES_PER_BOX, _FEWEST_CANDIDATES = 10, 1000


@declares(Capability.SCORES_WITHOUT_PIXELS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Detection(Task):
    """Scored by COCO's mAP, in the pixels of the original files. The model, a `Detector`, owns the rest."""

    min_score: Fraction = 0.01
    """Lower scores are not evaluated."""
    max_detections: Count | Auto = "auto"
    """For an image as large as the data's largest. One with several times its area gets as many times more.
    `auto` is twice the most that an image of the data holds, in hundreds, or in twenties for keypoints."""

    frame_area: float | None = dataclasses.field(default=None, metadata=NOT_CONFIG)  # that `max_detections` is for
    unread_score: float = dataclasses.field(default=0.0, metadata=NOT_CONFIG)  # no one reads a box of this or less

    kinds = ("detection",)
    metrics: ClassVar[Mapping[str, Direction]] = dict.fromkeys(
        ("map", "map50", "map75", "bosch_map", "bosch_weighted_map"), "max"
    )
    predictions_type: ClassVar[type[BoxPredictions]] = BoxPredictions
    usual_cap: ClassVar[int] = 100  # as in COCO

    @property
    def predictions(self) -> BoxPredictions:
        return self.predictions_type(self.problem, self.min_score, self._postprocessor.rival_iou)

    @property
    def framing(self) -> DefaultFraming:
        if getattr(self.model, "needs_whole_images", False):
            return dataclasses.replace(super().framing, fit="letterbox", can_crop=False)
        return super().framing

    @property
    def head(self) -> Head | None:
        """What each object has besides its box and its class."""
        return None

    @property
    def least_count(self) -> float:
        """That of one object, or frames without any would always have the highest loss."""
        return float(getattr(self.model, "positives_per_object", 1))

    def accepts(self, model: Model) -> bool:
        return isinstance(model, Detector)

    def anchor_view(self) -> tuple[np.ndarray, float]:
        return getattr(self.model, "anchor_view", super().anchor_view)()

    def resolve(self, index: DatasetIndex) -> Self:
        if self.max_detections != "auto":
            return self
        caps = max(math.ceil(2 * box_counts(index).max(initial=0) / self.usual_cap), 1)
        return dataclasses.replace(self, max_detections=min(caps * self.usual_cap, _GREATEST_CAP))

    def for_frames_of(self, area: float) -> Self:
        return dataclasses.replace(self, frame_area=area)

    def max_candidates(self, image: Tensor) -> Tensor:
        rows = self._rows(image)
        most = tf.maximum if tf.is_tensor(rows) else max
        return most(rows * _CANDIDATES_PER_BOX, _FEWEST_CANDIDATES)

    def with_min_score(self, min_score: float) -> Self:
        return dataclasses.replace(self, min_score=min(min_score, self.min_score))

    def sparing(self, score: float) -> Self:
        """Suppression goes from the best down, so the other boxes stay. A user's `refine` might raise a score."""
        if hasattr(self.model, "refine") and not has_capability(self.model, Capability.VALID_NETWORK):
            return self
        return dataclasses.replace(self, unread_score=0.99 * score)

    def output_shape(self) -> tuple[int | None, ...]:
        return None, 4 + self.problem.outputs

    def check_model(self, network: Any, outputs: Any) -> None:
        if hasattr(self.model, "anchor_view"):  # other detectors may yield any tensors
            super().check_model(network, outputs)
        image = tf.zeros([*self.problem.size, self.problem.channels])
        decoded = self._candidates(tf.nest.map_structure(lambda x: x[0], outputs), image)
        parts = [decoded[name] for name in _COLUMNS if name in decoded] if isinstance(decoded, Mapping) else decoded
        shapes = [tuple(part.shape) for part in parts]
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
        ours = type(self).targets is Detection.targets and getattr(self.model, "targets_take_batches", False)
        return self.targets if ours and not self.head else None

    def losses(self, outputs: Any, targets: Tensors, image: Tensor) -> Tensors:
        return self._detector.losses(outputs, targets, image, self)

    def predict(self, outputs: Any, image: Tensor) -> Tensors:
        """As many rows as the cap allows, best first. Unused ones have score 0."""
        rows, candidates = self._rows(image), _named(self._candidates(outputs, image))
        extent, classes = swapped(real(tf.shape(image)[-3:-1])), tf.cast(candidates["classes"], tf.int32)

        def in_frame(boxes: Tensor) -> Tensor:
            return tf.maximum(tf.minimum(boxes, corners(extent)), 0.0)

        candidates |= {"boxes": in_frame(candidates["boxes"]), "classes": classes}
        found = self._postprocessor(candidates, extent, rows, max(self.min_score, self.unread_score))
        if refine := getattr(self.model, "refine", None):
            # Known shapes need no loop in an export. A cap that grows with the image is mostly unused rows.
            refined = tf.maximum(tf.size(found["scores"]), 1) if tf.is_tensor(rows) or self.unread_score else rows
            found = refine({name: _padded(values, refined) for name, values in found.items()}, outputs, image, self)
            found["boxes"] = in_frame(found["boxes"]) * real(found["scores"] > 0)[:, None]
        return {name: _padded(values, rows) for name, values in found.items()}

    def cutoff(self, outputs: Any, image: Tensor, prediction: Tensors) -> Tensor:
        scores = _named(self._candidates(outputs, image))["scores"]
        worst = tf.reduce_min(scores)
        is_cut = (tf.size(scores) == self.max_candidates(image)) & (worst > self.min_score)
        return tf.maximum(prediction["scores"][-1], tf.where(is_cut, worst, 0.0))

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        self.warn_if_capped(index, scales)
        return DetectionScorer(index, scales)

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return BoxAuditor(self.predictions, index, scales)

    @property
    def _cap(self) -> int:
        return self.usual_cap if self.max_detections == "auto" else self.max_detections

    def _rows(self, image: Tensor) -> Any:
        """The cap for this image: a plain number where its size is known."""
        if not self.frame_area:
            return self._cap
        if not image.shape[-3:-1].is_fully_defined():
            return self._caps(tf.reduce_prod(real(tf.shape(image)[-3:-1])))
        with tf.init_scope():
            return int(self._caps(real(math.prod(image.shape[-3:-1]))))

    def _caps(self, areas: Tensor) -> Tensor:
        frames = tf.maximum(tf.floor(areas / self.frame_area + 1e-3), 1.0)
        return tf.cast(tf.minimum(frames * self._cap, float(max(self._cap, _GREATEST_CAP))), tf.int32)

    def warn_if_capped(self, index: DatasetIndex, scales: np.ndarray) -> None:
        counts, caps, queries = box_counts(index), self._cap, getattr(self.model, "queries", None)
        if isinstance(queries, int) and (crowded := int((counts > queries).sum())):
            warn(
                f"model.queries={queries} holds recall down on {count(crowded, 'image')}, with up to "
                f"{counts.max():,} objects. Train with more."
            )
        if self.frame_area:
            caps = self._caps(real(scales.prod(1) * index.sizes.prod(1))).numpy()
        if capped := int((counts > caps).sum()):
            warn(
                f"task.max_detections={self._cap} holds recall down on {count(capped, 'image')}, with up to "
                f"{counts.max():,} objects. Set task.max_detections={2 * counts.max()}"
            )

    def _candidates(self, outputs: Any, image: Tensor) -> Candidates:
        return self._detector.decode(outputs, image, self)

    @property
    def _postprocessor(self) -> PostProcessor:
        return getattr(self.model, "postprocessor", PostProcessor())

    @property
    def _detector(self) -> Detector:
        assert isinstance(self.model, Detector)  # the plan has asked `accepts`
        return self.model


def box_counts(index: DatasetIndex) -> np.ndarray:
    """How many objects there are to find in each record."""
    wanted = index.objects.kept & ~index.objects.crowds & index.kept[index.box_records]
    return np.bincount(index.box_records[wanted], minlength=len(index))


def _named(decoded: Candidates) -> Tensors:
    return dict(decoded) if isinstance(decoded, Mapping) else dict(zip(_COLUMNS, decoded, strict=True))


def _padded(values: Tensor, rows: Any) -> Tensor:
    padding = [[0, rows - tf.shape(values)[0]]] + [[0, 0]] * (len(values.shape) - 1)
    return tf.reshape(tf.pad(values, padding), [rows, *values.shape[1:]])
