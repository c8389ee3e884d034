"""Accuracy, and which class was taken for which."""

from typing import Any

import numpy as np

from framework.core.example import Example
from framework.tasks.base import ratio
from framework.tasks.confusion import Confusion
from framework.tasks.influence import of_ratio
from framework.tasks.predictions import Prediction


class ClassScorer:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._confusion = names, Confusion(len(names))
        self._outcomes: list[tuple[Any, Any]] = []  # whether each record was right, and whether it has a label

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        label = np.asarray(example.label)
        self._confusion.add(np.where(label.any(), label.argmax(), -1), np.asarray(prediction["probabilities"].argmax()))
        self._outcomes.append((label.any() and label.argmax() == prediction["probabilities"].argmax(), label.any()))

    def influence(self, metric: str) -> np.ndarray | None:
        return of_ratio(*np.array(self._outcomes, float).T) if metric == "accuracy" else None

    def result(self) -> dict[str, Any]:
        totals = self._confusion.totals()
        return {
            "accuracy": ratio(totals[0].sum(), totals[2].sum()),
            "per_class": self._confusion.per_class(self._names),
            **self._confusion.scores(),
        }
