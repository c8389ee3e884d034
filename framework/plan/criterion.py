"""The score by which checkpoints and runs are ranked, and which end of it is better."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from framework.core.errors import ConfigError, suggest
from framework.plan.keras_parts import is_scorer, make_metric, metric_target
from framework.plan.settings import EvalSettings
from framework.tasks.base import Direction, Task

_RESERVED = {"split", "step", "records", "seen", "intervals", "loss", "per_class", "confusion_matrix", "confusions"}
_RESERVED |= {"model_labelled", "drafts_left_out"}
_KERAS_DIRECTIONS: dict[str | None, Direction] = {"up": "max", "down": "min"}


class Criterion(NamedTuple):
    metric: str
    direction: Direction

    def beats(self, score: float, other: float) -> bool:
        return score > other if self.direction == "max" else score < other


def direction_of(name: str, task: Task, metrics: Mapping[str, Any]) -> Direction | None:
    """For a Keras metric this makes a variable, since only an instance knows its direction."""
    if name in metrics:
        return _KERAS_DIRECTIONS.get(getattr(make_metric(metrics[name], f"metrics.{name}"), "_direction", None))
    return "min" if name == "loss" else task.metrics.get(name)


def _chosen(settings: EvalSettings) -> str | None:
    return None if settings.metric == "auto" else settings.metric


def criterion_of(settings: EvalSettings, task: Task, metrics: Mapping[str, Any]) -> Criterion:
    name = _chosen(settings) or task.metric
    direction = settings.direction or direction_of(name, task, metrics)
    if not direction:
        raise ConfigError(
            f"eval.metric={name} does not say whether more is better.", "Set eval.direction=max or eval.direction=min"
        )
    return Criterion(name, direction)


def check_metrics(settings: EvalSettings, task: Task, metrics: Mapping[str, Any]) -> None:
    for name, values in metrics.items():
        where = f"metrics.{name}"
        if name in _RESERVED or name in task.metrics:
            raise ConfigError(f"{where} has the name of one of the task's own scores.", "Give it another name.")
        if not is_scorer(metric_target(values, where)) and type(task).metric_inputs is Task.metric_inputs:
            raise ConfigError(
                f"{where} takes y_true and y_pred, and {type(task).__name__} has no such pair of tensors.",
                "Name a class with add(record, prediction, example) and result(), as docs/keras.md shows.",
            )
    names, parts = [*task.metrics, "loss", *metrics], tuple(f"{name}_" for name in metrics)  # a result may be a dict
    if (chosen := _chosen(settings)) and chosen not in names and not chosen.startswith(parts):
        raise ConfigError(f"eval.metric={chosen} is not a score of this run.", suggest(chosen, names))
