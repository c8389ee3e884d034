"""The scores that the user adds to the task's: Keras metrics, functions, and scorers that see each prediction."""

import contextlib
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from framework.core.console import say
from framework.core.errors import ConfigError, first_line
from framework.core.example import Example
from framework.core.lazy import Tensor
from framework.engine.devices.isolation import own_keras_session
from framework.engine.predict.class_metrics import Labels, OneAgainstRest, fitted_metric
from framework.plan.keras_parts import is_scorer, make_metric, metric_target
from framework.runs.documents import Scores
from framework.tasks.base import Task
from framework.tasks.predictions import Prediction


class AddedMetrics:
    """For one evaluation."""

    def __init__(self, configs: Mapping[str, Any], task: Task) -> None:
        self._metrics: dict[str, Any] = {}
        with own_keras_session(0) if configs else contextlib.nullcontext():
            for name, values in configs.items():
                where = f"metrics.{name}"
                if is_scorer(metric_target(values, where)):
                    self._metrics[name] = make_metric(values, where)
                else:
                    self._metrics[name] = fitted_metric(values, where, Labels.of(task))

    def say_positive_classes(self) -> None:
        for name, metric in self._metrics.items():
            if isinstance(metric, OneAgainstRest) and metric.positive is not None:
                say(f"metrics.{name}: the positive class is {metric.positive}.")

    def add_batch(self, y_true: Tensor, y_pred: Tensor, weight: Tensor | None = None) -> None:
        """Each example or pixel that counts becomes a row. Keras's metrics disagree on how weights broadcast."""
        y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
        if weight is not None:
            counts = np.asarray(weight) > 0
            y_true, y_pred = y_true[counts], y_pred[counts]
        for name, metric in self._metrics.items():
            if len(y_true) and not is_scorer(metric):
                with _blaming(name):
                    metric.update_state(y_true, y_pred)

    def add_example(self, record: int, prediction: Prediction, example: Example) -> None:
        for name, metric in self._metrics.items():
            if is_scorer(metric):
                with _blaming(name):
                    metric.add(record, prediction, example)

    def result(self) -> Scores:
        scores: Scores = {}
        for name, metric in self._metrics.items():
            with _blaming(name):
                found = metric.result()
                parts = {f"{name}_{key}": part for key, part in found.items()} if isinstance(found, dict) else None
                scores |= {key: _plain(part) for key, part in (parts or {name: found}).items()}
        return scores


def _plain(value: Any) -> Any:
    """A number, or a list of them. None stands for what is not finite."""
    values = np.asarray(value, np.float64).squeeze()
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        removal = shlex.quote(f"~metrics.{name}")
        raise ConfigError(
            f"metrics.{name} fails: {type(error).__name__}: {first_line(error)}",
            f"Correct it, or remove it with {removal}. docs/keras.md says what a metric is given.",
        ) from None
