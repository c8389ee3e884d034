"""Any number of classes per image."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Positive
from framework.index.dataset import DatasetIndex
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.vectors import TagAuditor
from framework.tasks.base import (
    Direction,
    MetricInputs,
    Scorer,
    Task,
    check_loss_name,
    users_loss,
)
from framework.tasks.multilabel.scoring import TagScorer
from framework.tasks.predictions import Tensors


@declares(Capability.SCORES_WITHOUT_PIXELS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Multilabel(Task):
    """Scored by the mean of the labels' average precisions, and by each label's F1 at a probability of 0.5."""

    loss: str = "binary_cross_entropy"
    """Or the dotted name of `fn(multi_hot, logits)`, which gives a loss per example or per label."""
    positive_weight: Positive = 1.0
    """How much more a missed label costs than a wrong one. Raise it when images show few of many labels."""

    kinds = ("multilabel",)
    model_kind = "classification"
    noun = "label"
    metrics: ClassVar[Mapping[str, Direction]] = {"map": "max", "f1": "max", "micro_f1": "max"}

    def __post_init__(self) -> None:
        check_loss_name(self.loss, ["binary_cross_entropy"])

    def output_shape(self) -> tuple[int | None, ...]:
        return (self.problem.outputs,)

    def targets(self, example: Example) -> Tensors:
        return {"tags": example.tags, "count": tf.constant(1.0)}

    def metric_inputs(self, outputs: Any, targets: Tensors) -> MetricInputs:
        return targets["tags"], tf.sigmoid(self.main_output(outputs)), None

    def losses(self, outputs: Any, targets: Tensors, image: Tensor) -> Tensors:
        if "." in self.loss:
            return users_loss(self.loss, targets["tags"], outputs, targets["count"])
        tags, logits = targets["tags"], self.main_output(outputs)
        each = self.positive_weight * tags * tf.nn.softplus(-logits) + (1 - tags) * tf.nn.softplus(logits)
        return {"binary_cross_entropy": tf.reduce_mean(each, -1)}

    def predict(self, outputs: Any, image: Tensor) -> Tensors:
        return {"probabilities": tf.sigmoid(self.main_output(outputs))}

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        return TagScorer(self.problem.class_names, self.predictions.min_score)

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return TagAuditor(self.predictions)
