"""One class's precision and recall at every threshold, and the threshold that serves a goal."""

import dataclasses
from typing import NamedTuple

import numpy as np

_TOLERANCE = 1e-9  # 19 of 20 is a recall of 0.95


class Cuts(NamedTuple):
    """The places in a ranking that are worth cutting at: each finds more than the one before."""

    last: np.ndarray  # the rank of the last prediction that is kept
    precision: np.ndarray
    recall: np.ndarray


@dataclasses.dataclass(frozen=True)
class Curve:
    """A prediction is kept when its score is the threshold or more. A class that is never found has no threshold."""

    scores: np.ndarray  # of the class's predictions in a whole split, best first
    hits: np.ndarray  # whether each is right
    count: int  # of what there is to find

    def counts(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each threshold: how many predictions are right, and how many are kept."""
        kept = np.searchsorted(-self.scores, -thresholds.astype(self.scores.dtype), side="right")
        return np.append(0, self.hits.cumsum())[kept], kept

    def at(self, threshold: float) -> tuple[float | None, float | None]:
        """Precision and recall. Each is None where it would be a share of nothing."""
        right, kept = (int(values[0]) for values in self.counts(np.array([threshold])))
        return right / kept if kept else None, right / self.count if self.count else None

    def for_best_f1(self) -> float | None:
        if not self.hits.any():
            return None
        last, precision, recall = self._cuts()
        return self._threshold(last[(precision * recall / (precision + recall)).argmax()])

    def for_recall(self, target: float) -> float | None:
        """The highest that reaches the target, or else that with the most recall."""
        if not self.hits.any():
            return None
        last, _, recall = self._cuts()
        return self._threshold(last[reaches(recall, min(target, recall[-1]))][0])

    def for_precision(self, target: float) -> float | None:
        """That with the most recall among those that reach the target, or else among the most precise."""
        if not self.hits.any():
            return None
        last, precision, _ = self._cuts()
        return self._threshold(last[reaches(precision, min(target, precision.max()))][-1])

    def _cuts(self) -> Cuts:
        last = np.flatnonzero(np.append(self.scores[1:] < self.scores[:-1], True))  # no threshold divides equal scores
        right = self.hits.cumsum()[last]
        finds_more = np.diff(right, prepend=0) > 0
        last, right = last[finds_more], right[finds_more]
        return Cuts(last, right / (last + 1), right / self.count)

    def _threshold(self, last: int) -> float:
        """About halfway to the next score, which leaves a margin on both sides, in as few digits as will do."""
        high, low = float(self.scores[last]), float(self.scores[last + 1 :].max(initial=0))
        middle = (high + low) / 2
        for digits in range(2, 9):
            threshold = round(middle, digits)
            if abs(threshold - middle) <= (high - low) / 4 and self.counts(np.array([threshold]))[1][0] == last + 1:
                return threshold
        return high


def reaches(value: np.ndarray | float, target: float) -> np.ndarray:
    return np.asarray(value >= target - _TOLERANCE)
