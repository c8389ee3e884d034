"""Giving each of Keras's metrics the labels in the form that it assumes.

Tasks give a column for each class. Keras checks nothing: its binary metrics would pool those columns, which on two
classes makes every precision and recall the accuracy, and its sparse ones would read them as class ids.
"""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from framework.core.errors import ConfigError, suggest
from framework.core.lazy import keras
from framework.engine.predict.exact_auc import ExactAuc
from framework.plan.keras_parts import BINARY_METRICS, COUNTING_METRICS, keras_names, make_metric, metric_target
from framework.tasks.base import Task

Pair = tuple[np.ndarray, np.ndarray]  # y_true and y_pred
_F_SCORES = {"F1Score", "FBetaScore"}
_TWO_CLASSES_ONLY = {"BinaryAccuracy", "binary_accuracy", "BinaryIoU"}
_RANKING = {"AUC", "PrecisionAtRecall", "RecallAtPrecision", "SensitivityAtSpecificity", "SpecificityAtSensitivity"}
_HELD_VALUES = 1 << 21


@dataclasses.dataclass(frozen=True)
class Labels:
    """What the columns mean: `classes` exclude each other, and `tags` do not."""

    kind: Literal["classes", "tags", "numbers", "unknown"]
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Task) -> "Labels":
        kind, names = task.problem.kind if len(task.kinds) > 1 else task.kinds[0], task.problem.class_names
        if kind in ("numbers", "regression"):
            return cls("numbers")
        if kind in ("classification", "segmentation", "multilabel") and task.output_shape()[-1] == len(names):
            return cls("tags" if kind == "multilabel" else "classes", names)
        return cls("unknown")


class Converted:
    """A Keras metric, behind a conversion of its inputs."""

    def __init__(self, metric: Any, convert: Callable[[np.ndarray, np.ndarray], Pair]) -> None:
        self._metric, self._convert = metric, convert

    def update_state(self, y_true: np.ndarray, y_pred: np.ndarray) -> None:
        self._metric.update_state(*map(keras.ops.convert_to_tensor, self._convert(y_true, y_pred)))

    def result(self) -> Any:
        return self._metric.result()


class OneAgainstRest:
    """A binary metric for each of some columns. Counts are listed, and other scores averaged."""

    def __init__(self, metrics: dict[int, Any], names: set[str], labels: Labels, takes_best: bool) -> None:
        self._metrics, self._names, self._labels, self._takes_best = metrics, names, labels, takes_best
        self._held: list[Pair] = []  # with many classes, an update for each batch would cost more than the model
        self._held_values = 0
        self._true, self._predicted = np.zeros((2, len(labels.names)), bool)
        self.positive = labels.names[next(iter(metrics))] if len(metrics) == 1 else None

    def update_state(self, y_true: np.ndarray, y_pred: np.ndarray) -> None:
        self._held.append((y_true, y_pred))
        self._held_values += y_true.size
        if self._held_values >= _HELD_VALUES:
            self._update()

    def _update(self) -> None:
        y_true, y_pred = (np.concatenate(parts) for parts in zip(*self._held, strict=True))
        self._held, self._held_values = [], 0
        y_true = _best(y_true) if self._labels.kind == "classes" else (y_true > 0.5).astype(np.float32)
        y_pred = _best(y_pred) if self._takes_best else y_pred
        self._true |= y_true.any(0)
        self._predicted |= (y_pred > 0.5).any(0)
        for column, metric in self._metrics.items():
            metric.update_state(y_true[:, [column]], y_pred[:, [column]])

    def result(self) -> Any:
        if self._held:
            self._update()
        results = {column: metric.result() for column, metric in self._metrics.items()}
        if len(results) == 1:
            return next(iter(results.values()))
        if self._names & COUNTING_METRICS:
            return list(results.values())
        # As in scikit-learn, a class that neither occurs nor is predicted is no part of a mean.
        present = self._true if self._names & _RANKING else self._true | self._predicted
        scores = [score for column, score in results.items() if present[column] and np.isfinite(score).all()]
        return np.mean(scores, 0) if scores else np.nan


def fitted_metric(values: Mapping[str, Any], where: str, labels: Labels) -> Any:
    """Something with `update_state(y_true, y_pred)`, for arrays with a column for each class, and `result()`."""
    metric = make_metric(values, where)
    names = keras_names(metric_target(values, where)) | keras_names(getattr(metric, "_fn", None))
    if type(metric) in (keras.metrics.Mean, keras.metrics.Sum):
        raise ConfigError(f"{where}: {type(metric).__name__} does not compare predictions with labels.", _remove(where))
    if labels.kind in ("tags", "numbers") and _wants_one_class(metric, names, labels):
        what = "several labels" if labels.kind == "tags" else "numbers"
        raise ConfigError(
            f"{where}: {values['_target_']} needs one class for each example, and this task has {what}.", _remove(where)
        )
    if names & BINARY_METRICS and labels.kind in ("classes", "tags"):
        if columns := _columns(values, where, names, labels):
            make = functools.partial(_for_one_column, values, where, names)
            has_threshold = any(values.get(key) is not None for key in ("threshold", "thresholds"))
            takes_best = labels.kind == "classes" and not has_threshold and not names & _RANKING
            return OneAgainstRest({column: make() for column in columns}, names, labels, takes_best)
    elif names & BINARY_METRICS and "positive" in values:
        raise ConfigError(f"{where}.positive names a class, and this task has none.", _remove(f"{where}.positive"))
    if names & _F_SCORES and values.get("threshold") is None and labels.kind in ("classes", "tags"):
        if labels.kind == "tags":  # Keras would keep only each image's best label
            return Converted(make_metric({**values, "threshold": 0.5}, where), _unchanged)
        return Converted(metric, lambda y_true, y_pred: (_best(y_true), _best(y_pred)))
    return Converted(metric, _conversion(metric, values, names, labels))


def _columns(values: Mapping[str, Any], where: str, names: set[str], labels: Labels) -> list[int]:
    """Those that are scored one by one. There are none where Keras's own reading of all the columns is right."""
    every = list(range(len(labels.names)))
    if (positive := values.get("positive")) is not None:
        if str(positive) not in labels.names:
            raise ConfigError(f"{where}.positive={positive} is not a class.", suggest(positive, labels.names))
        return [labels.names.index(str(positive))]
    if values.get("top_k") is not None or values.get("label_weights") is not None:
        return []
    if (class_id := values.get("class_id")) is not None:
        return [class_id] if class_id in every else []  # Keras refuses any other
    if names & _F_SCORES and "average" in values:
        return every if values["average"] == "macro" and labels.kind == "classes" else []
    if labels.kind == "tags":
        return every if "AUC" in names else []
    if len(every) == 2 and not values.get("multi_label"):
        return [1]
    if names & _TWO_CLASSES_ONLY:
        raise ConfigError(
            f"{where}: {values['_target_']} is for two classes, and there are {len(every):,}.",
            f"Score one against the rest with +{where}.positive=CLASS, or use CategoricalAccuracy or MeanIoU.",
        )
    return [] if names & _F_SCORES else every


def _for_one_column(values: Mapping[str, Any], where: str, names: set[str]) -> Any:
    is_plain_auc = metric_target(values, where) is keras.metrics.AUC
    curve = str(values.get("curve", "ROC")).upper()
    if is_plain_auc and curve in ("ROC", "PR") and not {"num_thresholds", "thresholds"} & values.keys():
        return ExactAuc(curve)
    for_all_columns = ("class_id", "multi_label", "num_labels", "from_logits")
    settings = {key: value for key, value in values.items() if key not in for_all_columns}
    if names & _F_SCORES and settings.get("threshold") is None:
        settings["threshold"] = 0.5
    return Converted(make_metric(settings, where), _unchanged)


def _wants_one_class(metric: Any, names: set[str], labels: Labels) -> bool:
    if "Accuracy" in names:
        return labels.kind == "numbers"
    if "IoU" in names:
        return "BinaryIoU" not in names
    return _is_sparse(metric, names) or any("categorical" in name.lower() for name in names)


def _is_sparse(metric: Any, names: set[str]) -> bool:
    return any(name.lower().startswith("sparse") for name in names) or type(metric).__name__.startswith("Sparse")


def _conversion(
    metric: Any, values: Mapping[str, Any], names: set[str], labels: Labels
) -> Callable[[np.ndarray, np.ndarray], Pair]:
    if "Accuracy" in names and labels.kind == "tags":
        return _all_labels_right
    if "BinaryIoU" in names and labels.kind == "unknown":
        return lambda y_true, y_pred: (y_true[..., -1], y_pred[..., -1])
    if "BinaryIoU" in names:
        return _unchanged
    true_ids = "Accuracy" in names or _is_sparse(metric, names) or getattr(metric, "sparse_y_true", False)
    predicted_ids = "Accuracy" in names or getattr(metric, "sparse_y_pred", False)
    logits = bool(names and values.get("from_logits")) and labels.kind in ("classes", "tags")
    is_softmax = any("categorical" in name.lower() for name in names)

    def convert(y_true: np.ndarray, y_pred: np.ndarray) -> Pair:
        if logits:
            y_pred = y_pred.clip(1e-7, 1 - 1e-7)
            y_pred = np.log(y_pred) if is_softmax else np.log(y_pred / (1 - y_pred))
        return y_true.argmax(-1) if true_ids else y_true, y_pred.argmax(-1) if predicted_ids else y_pred

    return convert


def _all_labels_right(y_true: np.ndarray, y_pred: np.ndarray) -> Pair:
    right = ((y_true > 0.5) == (y_pred > 0.5)).all(-1).astype(np.float32)
    return np.ones_like(right), right


def _unchanged(y_true: np.ndarray, y_pred: np.ndarray) -> Pair:
    return y_true, y_pred


def _best(rows: np.ndarray) -> np.ndarray:
    """1 in each row's highest column."""
    return (np.arange(rows.shape[-1]) == rows.argmax(-1)[..., None]).astype(np.float32)


def _remove(key: str) -> str:
    return f"Remove it with {shlex.quote(f'~{key}')}"
