"""Any number of classes per image."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Positive
from framework.index.dataset import DatasetIndex
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.vectors import TagAuditor
from framework.tasks.base import (
    NO_GROUND_TRUTH,
    Direction,
    MetricInputs,
    Scorer,
    Task,
    check_loss_name,
    ratio,
    users_loss,
)
from framework.tasks.influence import of_average_precision, of_ratio
from framework.tasks.predictions import Prediction, Tensors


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
        return _Ranking(self.problem.class_names, self.predictions.min_score)

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return TagAuditor(self.predictions)


class _Ranking:
    def __init__(self, names: tuple[str, ...], threshold: float) -> None:
        self._names, self._threshold = names, threshold
        self._truth: list[np.ndarray] = []
        self._chances: list[np.ndarray] = []

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        self._truth.append(np.asarray(example.tags) > 0.5)
        self._chances.append(prediction["probabilities"])

    def influence(self, metric: str) -> np.ndarray | None:
        truth, chances = np.array(self._truth), np.array(self._chances)
        chosen, shown = chances >= self._threshold, np.flatnonzero(truth.any(0))
        parts, wholes = 2.0 * (truth & chosen), 1.0 * truth + chosen
        if metric == "micro_f1":
            return of_ratio(parts.sum(1), wholes.sum(1))
        if metric == "f1":
            return np.asarray(of_ratio(parts[:, shown], wholes[:, shown]).mean(1))
        ranked = ((truth[:, n], np.argsort(-chances[:, n], kind="stable")) for n in shown)
        each = (of_average_precision(true[order], order, true, envelope=False) for true, order in ranked)
        return np.asarray(sum(each) / len(shown)) if metric == "map" else None

    def result(self) -> dict[str, Any]:
        """A label that the split never shows has no score, and is left out of the means."""
        shape = len(self._truth), len(self._names)
        truth, chances = np.array(self._truth, bool).reshape(shape), np.array(self._chances).reshape(shape)
        chosen = chances >= self._threshold
        hits, said, true = (truth & chosen).sum(0), chosen.sum(0), truth.sum(0)
        per_class: dict[str, dict[str, Any]] = {
            name: {
                "ap": _average_precision(truth[:, n], chances[:, n]),
                "f1": ratio(2 * hits[n], said[n] + true[n]),
                "precision": ratio(hits[n], said[n]),
                "recall": ratio(hits[n], true[n]),
                "count": int(true[n]),
            }
            if true[n]
            else {"ap": None, "f1": None, "precision": None, "recall": None, "count": 0, "note": NO_GROUND_TRUTH}
            for n, name in enumerate(self._names)
        }
        shown = [scores for scores in per_class.values() if scores["count"]]
        return {
            "map": ratio(sum(scores["ap"] for scores in shown), len(shown)),
            "f1": ratio(sum(scores["f1"] for scores in shown), len(shown)),
            "micro_f1": ratio(2 * hits.sum(), said.sum() + true.sum()),
            "per_class": per_class,
        }


def _average_precision(truth: np.ndarray, chances: np.ndarray) -> float:
    """The mean precision at each true image's own score. Tied images count together, so their order cannot matter."""
    everyone, true = np.sort(chances), np.sort(chances[truth])
    return float(np.mean((len(true) - np.searchsorted(true, true)) / (len(everyone) - np.searchsorted(everyone, true))))
