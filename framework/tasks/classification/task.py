"""One class per image."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Fraction
from framework.index.dataset import DatasetIndex
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.vectors import ClassAuditor
from framework.tasks.base import Direction, MetricInputs, Scorer, Task, check_loss_name, users_loss
from framework.tasks.classification.scoring import ClassScorer
from framework.tasks.predictions import Tensors


@declares(Capability.SCORES_WITHOUT_PIXELS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(Task):
    """Scored by accuracy, per-class precision and recall, and a confusion matrix."""

    loss: str = "cross_entropy"
    """Or the dotted name of `fn(one_hot, logits)`, which gives a loss per example."""
    label_smoothing: Fraction = 0.05
    """The share of the label that is spread over all classes."""

    kinds = ("classification",)
    metrics: ClassVar[Mapping[str, Direction]] = {"accuracy": "max"}

    def __post_init__(self) -> None:
        check_loss_name(self.loss, ["cross_entropy"])

    def output_shape(self) -> tuple[int | None, ...]:
        return (self.problem.outputs,)

    def targets(self, example: Example) -> Tensors:
        return {"label": example.label, "count": tf.reduce_sum(example.label)}

    def metric_inputs(self, outputs: Any, targets: Tensors) -> MetricInputs:
        return targets["label"], tf.nn.softmax(self.main_output(outputs)), targets["count"]

    def losses(self, outputs: Any, targets: Tensors, image: Tensor) -> Tensors:
        if "." in self.loss:
            return users_loss(self.loss, targets["label"], outputs, targets["count"])
        spread = self.label_smoothing * targets["count"][:, None] / self.problem.outputs
        truth = targets["label"] * (1 - self.label_smoothing) + spread
        return {"cross_entropy": -tf.reduce_sum(truth * tf.nn.log_softmax(self.main_output(outputs)), -1)}

    def predict(self, outputs: Any, image: Tensor) -> Tensors:
        return {"probabilities": tf.nn.softmax(self.main_output(outputs))}

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        return ClassScorer(self.problem.class_names)

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return ClassAuditor(self.predictions)
