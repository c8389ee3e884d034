"""Average precision and F1 for each label."""

from typing import Any

import numpy as np

from framework.core.example import Example
from framework.tasks.base import (
    NO_GROUND_TRUTH,
    ratio,
)
from framework.tasks.curves import Curve
from framework.tasks.influence import of_average_precision, of_ratio
from framework.tasks.predictions import Prediction


class TagScorer:
    def __init__(self, names: tuple[str, ...], threshold: float) -> None:
        self._names, self._threshold = names, threshold
        self._truth: list[np.ndarray] = []
        self._chances: list[np.ndarray] = []

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        self._truth.append(np.asarray(example.tags) > 0.5)
        self._chances.append(prediction["probabilities"])

    @property
    def score_curves(self) -> list[Curve]:
        truth, chances = self._columns()
        orders = np.argsort(-chances, 0, kind="stable").T
        return [Curve(chances[order, n], truth[order, n], int(truth[:, n].sum())) for n, order in enumerate(orders)]

    def influence(self, metric: str) -> np.ndarray | None:
        truth, chances = self._columns()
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
        truth, chances = self._columns()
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

    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the probabilities, with a row for each record."""
        shape = len(self._truth), len(self._names)
        return np.array(self._truth, bool).reshape(shape), np.array(self._chances).reshape(shape)


def _average_precision(truth: np.ndarray, chances: np.ndarray) -> float:
    """The mean precision at each true image's own score. Tied images count together, so their order cannot matter."""
    everyone, true = np.sort(chances), np.sort(chances[truth])
    return float(np.mean((len(true) - np.searchsorted(true, true)) / (len(everyone) - np.searchsorted(everyone, true))))
