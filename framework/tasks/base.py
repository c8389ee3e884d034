"""What a task is: targets, named per-example losses, predictions and scores. Its model is plain Keras."""

import dataclasses
from typing import Any, ClassVar, Protocol

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import NOT_CONFIG, function_named
from framework.index.dataset import DatasetIndex
from framework.models import Model, Problem

Tensors = dict[str, Tensor]
Prediction = dict[str, np.ndarray]


class Scorer(Protocol):
    def add(self, record: int, prediction: Prediction, example: Example) -> None: ...

    def result(self) -> dict[str, Any]: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """The plan fills in `problem` and `model` once the data is known."""

    problem: Problem = dataclasses.field(default=None, metadata=NOT_CONFIG)  # type: ignore[assignment]
    model: Model = dataclasses.field(default=None, metadata=NOT_CONFIG)  # type: ignore[assignment]

    kinds: ClassVar[tuple[str, ...]] = ()

    @property
    def metric(self) -> str:
        """The score by which the best checkpoint is chosen. Higher is better."""
        raise NotImplementedError

    @property
    def least_count(self) -> float:
        """The least that one example's loss is divided by, when examples are compared."""
        return 1.0

    def output_shape(self) -> tuple[int | None, ...]:
        """What the model must yield for one training image."""
        raise NotImplementedError

    def targets(self, example: Example) -> Tensors:
        """For one example, in the pipeline. `count` is what it adds to the divisor of the batch's loss."""
        raise NotImplementedError

    def losses(self, outputs: Tensor, targets: Tensors, image: Tensor) -> Tensors:
        """Each term, summed within each example."""
        raise NotImplementedError

    def predict(self, outputs: Tensor, image: Tensor) -> Tensors:
        """For one example, in the pixels of the model's input."""
        raise NotImplementedError

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        """`scales` holds how much each record's x and y were magnified."""
        raise NotImplementedError


def per_example(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, list(range(1, values.shape.rank)))


def users_loss(name: str, truth: Tensor, outputs: Tensor, weights: Tensor) -> Tensors:
    """`fn(y_true, y_pred)` as Keras losses take it: a value per example, per pixel, or per element."""
    values = function_named(name, "task.loss")(truth, outputs)
    if values.shape.rank == 0:
        raise ValueError(f"{name} must give a loss for each example, not one for the batch")
    if values.shape.rank > weights.shape.rank:
        values = tf.reduce_mean(values, -1)
    total = per_example(values * weights) if values.shape.rank == weights.shape.rank else values * per_example(weights)
    return {name.rpartition(".")[2]: total}


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


NO_GROUND_TRUTH = "no ground truth"
