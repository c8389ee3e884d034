"""Numbers, as entries and pictures."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from framework.core.errors import join_truncated
from framework.tasks.predictions import Entry, Prediction, Predictions


@dataclasses.dataclass(frozen=True)
class NumberPredictions(Predictions):
    """`numbers`, in the labels' own units."""

    spread: tuple[float, ...] = (1.0,)  # of each in the training data

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        return {"numbers": dict(zip(self.problem.class_names, prediction["numbers"].tolist(), strict=True))}

    def summary(self, entry: Entry) -> str:
        return join_truncated(f"{name} {value:.6g}" for name, value in entry["numbers"].items())

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        rounding = np.spacing(np.abs(expected["numbers"]))  # which is large where values lie far from 0
        gaps = (np.abs(found["numbers"] - expected["numbers"]) - rounding).clip(0)
        return {"share of the spread": float((gaps / self.spread).max())}
