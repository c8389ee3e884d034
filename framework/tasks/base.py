"""What a task is: its fields, targets, named per-example losses, predictions and scores. Its model is plain Keras."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from framework.core.errors import ConfigError, suggest
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range
from framework.core.schema import NOT_CONFIG, SettingError, Size, function_named
from framework.fields import Field
from framework.index.dataset import DatasetIndex
from framework.models import Model, Problem
from framework.tasks.auditing.base import Auditor
from framework.tasks.kinds import KINDS, DefaultFraming, Kind
from framework.tasks.predictions import Prediction, Predictions, Tensors

Direction = Literal["max", "min"]
MetricInputs = tuple[Tensor, Tensor, Tensor | None]  # y_true, y_pred and sample_weight
NO_GROUND_TRUTH = "no ground truth"


class Scorer(Protocol):
    """It may also have `influence(metric)`, with a value for each record as they were added: see `influence.py`."""

    def add(self, record: int, prediction: Prediction, example: Example) -> None: ...

    def result(self) -> dict[str, Any]: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """Subclass this with `kinds`, `metrics`, `output_shape`, `targets`, `losses`, `predict` and `scorer`.

    For a new kind of data, add `fields` and `model_kind`, and `predictions` if they say where things are.
    The plan fills in `problem` and `model` once the data is known.
    """

    problem: Problem = dataclasses.field(default=None, metadata=NOT_CONFIG)  # type: ignore[assignment]
    model: Model = dataclasses.field(default=None, metadata=NOT_CONFIG)  # type: ignore[assignment]

    kinds: ClassVar[tuple[str, ...]] = ()  # of data that it learns from, as a source's `Contents` names them
    shapes: ClassVar[tuple[str, ...]] = ()  # the object table's further columns that it learns, such as `keypoints`
    model_kind: ClassVar[str | None] = None  # the kind whose models it borrows, such as `segmentation` for heatmaps
    noun: ClassVar[str] = "class"  # what each of `class_names` names
    metrics: ClassVar[Mapping[str, Direction]] = {}  # the scores that can pick a checkpoint; the first is the usual
    score_limits: ClassVar[Mapping[str, Range]] = {}  # of scores that are neither a share of 1 nor an error from 0

    @property
    def metric(self) -> str:
        """The score by which the best checkpoint is chosen, unless `eval.metric` names another."""
        return next(iter(self.metrics))

    def fields(self, index: DatasetIndex) -> tuple[Field, ...]:
        """The labels that each example carries."""
        return self._kind(index.contents.task).fields

    @property
    def framing(self) -> DefaultFraming:
        kind = KINDS.get(self.kinds[0])
        return kind.framing if kind else DefaultFraming()

    @property
    def predictions(self) -> Predictions:
        kind = KINDS.get(self.problem.kind if len(self.kinds) > 1 else self.kinds[0])
        return (kind.predictions if kind else Predictions)(self.problem)

    @property
    def needs_classes(self) -> bool:
        """Whether data that names no class is useless to it."""
        return not self.problem.target_channels

    @property
    def least_count(self) -> float:
        """The least that one example's loss is divided by, when examples are compared."""
        return 1.0

    def accepts(self, model: Model) -> bool:
        return bool({*self.kinds, self.model_kind} & set(model.kinds))

    def resolve(self, index: DatasetIndex) -> Self:
        """A copy with its `auto` settings decided from the checked data. The saved config holds them."""
        return self

    def problem_for(self, index: DatasetIndex, size: Size) -> Problem:
        return Problem(
            kind=self.model_kind or index.contents.task,
            size=size,
            channels=sum(spec.channels for spec in index.fields if spec.role == "input"),
            class_names=index.classes.names,
            target_channels=sum(spec.channels for spec in index.fields if spec.role == "target"),
            target_range=index.target_range or (0.0, 1.0),
            mask_colours=index.mask_colours if index.masks else None,
        )

    def anchor_view(self) -> tuple[np.ndarray, float]:
        """For the checks: the width and height of each anchor, and the overlap at which one learns a box well."""
        return np.zeros((0, 2)), 0.0

    def with_min_score(self, min_score: float) -> Self:
        """A copy that holds back no prediction of this score or more."""
        return self

    def sparing(self, score: float) -> Self:
        """A copy that may save itself the work on predictions below this score, since no one will read them."""
        return self

    def for_frames_of(self, area: float) -> Self:
        """A copy whose caps, which suit frames of so many pixels of the model's input, grow on larger ones."""
        return self

    def output_shape(self) -> tuple[int | None, ...]:
        """What the model must yield for one training image."""
        raise NotImplementedError

    def main_output(self, outputs: Any) -> Tensor:
        """Of a model that yields several tensors, the one that is scored."""
        return self.model.main_output(outputs)

    def check_model(self, network: Any, outputs: Any) -> None:
        """Refuse a Keras model that does not suit, given its outputs for a batch of images of the training size."""
        main, wanted = self.main_output(outputs), self.output_shape()
        if tf.nest.is_nested(main):
            names = list(main) if isinstance(main, Mapping) else range(len(main))
            raise ConfigError(
                f"the model yields {len(names)} outputs, but the task scores one.",
                f"Set model.output to one of {', '.join(map(str, names))}. A task.loss of your own gets them all.",
            )
        found, shape = tuple(main.shape[1:]), (*self.problem.size, self.problem.channels)
        if len(found) != len(wanted) or any(want not in (None, got) for want, got in zip(wanted, found, strict=True)):
            raise ConfigError(f"the model turns an image of shape {shape} into {found}, but the task needs {wanted}.")

    def targets(self, example: Example) -> Tensors:
        """For one example, in the pipeline. `count` is what it adds to the divisor of the batch's loss."""
        raise NotImplementedError

    @property
    def batch_targets(self) -> Callable[[Example], Tensors] | None:
        """`targets` for a whole batch, whose lists of objects are padded with -1. With it, a GPU makes its own."""
        return None

    def metric_inputs(self, outputs: Any, targets: Tensors) -> MetricInputs | None:
        """A batch as Keras's metrics take it: probabilities, and numbers in their own units. None if they cannot."""
        return None

    def losses(self, outputs: Any, targets: Tensors, image: Tensor) -> Tensors:
        """Each term, summed within each example."""
        raise NotImplementedError

    def predict(self, outputs: Any, image: Tensor) -> Tensors:
        """For one example, in the pixels of the model's input. Shapes may depend on the image's size alone."""
        raise NotImplementedError

    def cutoff(self, outputs: Any, image: Tensor, prediction: Tensors) -> Tensor:
        """The best score that a cap may have kept out of the prediction. It is 0 where none was reached."""
        return tf.constant(0.0)

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        """`scales` holds how much each record's x and y were magnified."""
        raise NotImplementedError

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        """What `interlock audit` judges the labels with. This one goes by the loss alone."""
        return Auditor(self.predictions)

    def _kind(self, name: str) -> Kind:
        if name not in KINDS:
            raise ConfigError(f"{type(self).__name__} learns from {name} data, so it must define `fields(index)`.")
        return KINDS[name]


def per_example(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, list(range(1, values.shape.rank)))


def check_loss_name(name: str, ours: Sequence[str]) -> None:
    if "." not in name and name not in ours:
        raise SettingError(f"loss is neither ours nor a dotted name. {suggest(name, ours)}")


def users_loss(name: str, truth: Tensor, outputs: Any, weights: Tensor) -> Tensors:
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
