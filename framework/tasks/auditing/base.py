"""What an auditor is, and the one that suits any task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from framework.core.example import Example
from framework.tasks.predictions import Prediction, Predictions

# For each record that the model trained on, how far its loss lay above the others' meanwhile. NaN if that is not known.
Training = Mapping[int, float]

Spreads = tuple[float, float]  # the least and the most that counts as the usual spread of a value
ANY_SPREAD = (1e-12, np.inf)

_FEW = 20  # values, too few to say what is usual
_UNUSUAL = 4.5  # spreads above the median, at which a value scores 0.5


@dataclasses.dataclass(frozen=True)
class Doubt:
    """One thing that may be wrong with a record's label."""

    score: float  # from 0 to 1. From 0.5, the record counts as suspect
    kind: str
    label: Any = None  # the part that is in doubt, in plain values
    suggestion: Any = None  # what the model would put in its place


class Auditor:
    """As it stands, it doubts the records whose loss is unusually high, at the end of training or during it."""

    def __init__(self, predictions: Predictions, kind: str = "high_loss") -> None:
        self.predictions, self.kind = predictions, kind
        self.losses: dict[int, float] = {}

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        self.losses[record] = loss

    def doubts(self, training: Training) -> dict[int, list[Doubt]]:
        """For every record that was added, the gravest first."""
        scores = np.maximum(self.outlying(list(self.losses.values()), training), self.resisted(training))
        return {record: [Doubt(score, self.kind)] for record, score in zip(self.losses, scores.tolist(), strict=True)}

    def views(self, record: int, prediction: Prediction, example: Example, doubt: Doubt) -> dict[str, Example]:
        """What the page draws of a doubt, by caption."""
        suggested = self.predictions.as_labels(example, prediction, self.predictions.min_score)
        return {"as labelled": example, "model-labelled": suggested}

    def outlying(self, values: ArrayLike, training: Training, spreads: Spreads = ANY_SPREAD) -> np.ndarray:
        """A value for each record, as a score. The model fits those that it trained on better, so they stand apart."""
        values, trained = np.asarray(values, float), np.isin(list(self.losses), list(training))
        scores = np.zeros(len(values))
        for group in (trained, ~trained):
            scores[group] = _outlying(values[group], values[group] if group.sum() >= _FEW else values, spreads)
        return scores

    def resisted(self, training: Training, spreads: Spreads = ANY_SPREAD) -> np.ndarray:
        """A score for how long each record's label resisted being learnt. A wrong one does, even if it ends up so."""
        excess = np.array([training.get(record, np.nan) for record in self.losses])
        scores, known = np.zeros(len(excess)), np.isfinite(excess)
        if known.any():
            scores[known] = _outlying(excess[known], excess[known], spreads)
        return scores


def as_score(spreads: ArrayLike) -> np.ndarray:
    """Of a value that lies so many spreads above the median. It keeps their order, and never reaches 0 or 1."""
    distance = (np.logaddexp(0, spreads) / _UNUSUAL) ** 3
    return np.asarray(distance / (1 + distance))


def _outlying(values: np.ndarray, among: np.ndarray, spreads: Spreads) -> np.ndarray:
    median, upper = np.quantile(among, [0.5, 0.84])
    return as_score((values - median) / np.clip(max(upper - median, 0.05 * abs(median)), *spreads))
