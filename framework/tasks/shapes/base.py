"""What the tasks that learn a further column of the objects share."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.lazy import tf
from framework.core.schema import Auto, Count, NonNegative, Size
from framework.fields import Field, Shapes
from framework.index.dataset import DatasetIndex
from framework.models import Problem
from framework.models.detectors.heads.base import Head
from framework.tasks.base import Direction, Scorer
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.detection.ranking import ShapeOverlaps
from framework.tasks.detection.scoring import ShapeScorer, Truth
from framework.tasks.detection.task import Detection, box_counts
from framework.tasks.predictions import Prediction

_FEWEST_TAUGHT = 16


def metrics_of(prefix: str) -> dict[str, Direction]:
    """The shape's scores, and then the upright box's."""
    names = ("map", "map50", "map75")
    return dict.fromkeys((*(f"{prefix}_{name}" for name in names), *names), "max")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShapeTask(Detection):
    """Subclass this with `shapes`, `column`, `metrics`, `head`, `predictions_type` and `overlaps`."""

    shape_weight: NonNegative = 2.0
    """Of the losses of masks, keypoints or corners, against the class loss."""
    taught_anchors: Count | Auto = "auto"
    """The most anchors of one image that learn them, which bounds the cost of a crowd. `auto` suits nine in ten."""

    column: ClassVar[str]  # of a prediction
    most_taught: ClassVar[int] = 96  # with `auto`

    def fields(self, index: DatasetIndex) -> tuple[Field, ...]:
        return (Shapes.of(index, *self.shapes),)

    @property
    def head(self) -> Head:
        raise NotImplementedError

    @property
    def head_settings(self) -> dict[str, Any]:
        """Those that every `Head` takes."""
        taught = _FEWEST_TAUGHT if self.taught_anchors == "auto" else self.taught_anchors
        return {"taught_anchors": taught, "weight": self.shape_weight}

    def resolve(self, index: DatasetIndex) -> Self:
        task, counts = super().resolve(index), box_counts(index)
        if self.taught_anchors != "auto":
            return task
        crowd = math.ceil(np.percentile(counts[counts > 0], 90)) if counts.any() else 0
        taught = max(math.ceil(crowd * self.least_count), _FEWEST_TAUGHT)
        return dataclasses.replace(task, taught_anchors=min(taught, self.most_taught))

    def problem_for(self, index: DatasetIndex, size: Size) -> Problem:
        problem = super().problem_for(index, size)
        return dataclasses.replace(problem, object_values=self.head.values, object_maps=self.head.maps)

    def check_model(self, network: Any, outputs: Any) -> None:
        image, name = tf.zeros([*self.problem.size, self.problem.channels]), type(self.model).__name__
        try:
            super().check_model(network, outputs)
            found = self.predict(tf.nest.map_structure(lambda batch: batch[0], outputs), image)
        except (KeyError, TypeError, AssertionError):
            found = {}
        if self.column not in found:
            raise ConfigError(
                f"the model {name} predicts no {self.column}.",
                f"Return a dict with `{self.column}` from its `decode`, or use model=ssd",
            )

    def overlaps(self, truth: Truth, found: Prediction) -> ShapeOverlaps:
        """Of one image's detections with its labels. Both are in the pixels of its file."""
        raise NotImplementedError

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        self.warn_if_capped(index, scales)
        return ShapeScorer(index, scales, self.metric.removesuffix("_map"), self.predictions, self.overlaps)


class ShapePredictions(BoxPredictions):
    def with_shapes(self, example: Example, rows: Prediction, name: str, points: np.ndarray) -> Example:
        """The example with these rows as its labels. `predict` has no data, and so no field to draw them."""
        fields = example.fields or (Shapes(((name, points.shape[1]),)),)
        labels = {key: rows[key] for key in ("boxes", "classes", "scores")}
        return example.replace(fields=fields, **labels, **{name: points})
