"""The scores that the user adds to the task's: Keras metrics, functions, and scorers that see each prediction."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, first_line
from framework.core.example import Example
from framework.core.lazy import Tensor, keras, tf
from framework.engine.isolation import own_keras_session
from framework.plan.keras_parts import is_scorer, make_metric
from framework.runs.documents import Scores
from framework.tasks.predictions import Prediction


class AddedMetrics:
    """For one evaluation."""

    def __init__(self, configs: Mapping[str, Any]) -> None:
        with own_keras_session(0) if configs else contextlib.nullcontext():
            self._metrics = {name: make_metric(values, f"metrics.{name}") for name, values in configs.items()}

    def add_batch(self, y_true: Tensor, y_pred: Tensor, weight: Tensor | None = None) -> None:
        """Each example or pixel that counts becomes a row. Keras's metrics disagree on how weights broadcast."""
        if weight is not None:
            y_true, y_pred = (tf.boolean_mask(values, weight > 0) for values in (y_true, y_pred))
        for name, metric in self._metrics.items():
            if len(y_true) and not is_scorer(metric):
                with _blaming(name):
                    metric.update_state(*_as_it_takes_them(metric, y_true, y_pred))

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


def _as_it_takes_them(metric: Any, y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Tasks give one-hot labels and probabilities. Some of Keras's metrics would silently read those as class ids."""
    if isinstance(metric, keras.metrics.BinaryIoU):
        return y_true[..., -1], y_pred[..., -1]
    exact = isinstance(metric, keras.metrics.Accuracy)
    if exact or type(metric).__name__.startswith("Sparse") or getattr(metric, "sparse_y_true", False):
        y_true = tf.argmax(y_true, -1)
    if exact or getattr(metric, "sparse_y_pred", False):
        y_pred = tf.argmax(y_pred, -1)
    return y_true, y_pred


def _plain(value: Any) -> Any:
    """A number, or a list of them. None stands for what is not finite."""
    values = np.asarray(value, np.float64).squeeze()
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ConfigError(
            f"metrics.{name} fails: {type(error).__name__}: {first_line(error)}",
            f"Correct it, or remove it with '~metrics.{name}'. docs/keras.md says what a metric is given.",
        ) from None
