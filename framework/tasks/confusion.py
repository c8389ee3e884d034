"""Which class was taken for which, in memory that follows the pairs that occur and not the square of the classes."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.tasks.base import NO_GROUND_TRUTH, ratio

_MATRIX_UP_TO = 256  # classes
_LISTED_PER_CLASS = 5
_TOGETHER = 2**20  # pixels


class Confusion:
    def __init__(self, classes: int) -> None:
        self._classes, self._counts = classes, collections.Counter[int]()

    def add(self, truth: np.ndarray, said: np.ndarray) -> None:
        """Class numbers, in arrays of one shape. A negative truth is not scored."""
        truth, said = truth.ravel(), said.ravel()
        for start in range(0, len(truth), _TOGETHER):
            true = truth[start : start + _TOGETHER].astype(np.int64)
            pairs = (true * self._classes + said[start : start + _TOGETHER])[true >= 0]
            if self._classes**2 <= len(pairs):
                counts = np.bincount(pairs)
                pairs, counts = counts.nonzero()[0], counts[counts > 0]
            else:
                pairs, counts = np.unique(pairs, return_counts=True)
            self._counts.update(dict(zip(pairs.tolist(), counts.tolist(), strict=True)))

    def merge(self, other: "Confusion") -> None:
        self._counts.update(other._counts)

    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: how often it was rightly said, said at all, and true."""
        true, said, counts = self._entries().T
        sums = np.zeros((3, self._classes), np.int64)
        np.add.at(sums[0], true, counts * (true == said))
        np.add.at(sums[1], said, counts)
        np.add.at(sums[2], true, counts)
        return sums[0], sums[1], sums[2]

    def per_class(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "precision": ratio(hits, said),
                "recall": ratio(hits, true),
                "f1": ratio(2 * hits, said + true),
                "count": int(true),
            }
            | ({} if true else {"note": NO_GROUND_TRUTH})
            for name, hits, said, true in zip(names, *self.totals(), strict=True)
        }

    def scores(self) -> dict[str, Any]:
        """The whole matrix, or for many classes its commonest mistakes, as rows of true, predicted and count."""
        entries = self._entries()
        if self._classes > _MATRIX_UP_TO:
            mistakes = entries[entries[:, 0] != entries[:, 1]]
            commonest = np.argsort(-mistakes[:, 2], kind="stable")[: _LISTED_PER_CLASS * self._classes]
            return {"confusions": mistakes[commonest].tolist()}
        matrix = np.zeros((self._classes, self._classes), np.int64)
        matrix[entries[:, 0], entries[:, 1]] = entries[:, 2]
        return {"confusion_matrix": matrix.tolist()}

    def _entries(self) -> np.ndarray:
        rows = [(*divmod(pair, self._classes), count) for pair, count in sorted(self._counts.items())]
        return np.array(rows, np.int64).reshape(-1, 3)
