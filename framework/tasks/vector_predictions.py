"""Predictions about the whole image: its class, its tags or its numbers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from framework.core.errors import join_truncated
from framework.core.example import Example
from framework.tasks.predictions import Entry, Prediction, Predictions


class ClassPredictions(Predictions):
    """`probabilities`, which sum to 1."""

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        names, chances = self.problem.class_names, prediction["probabilities"]
        return {
            "class": names[chances.argmax()],
            "score": float(chances.max()),
            "probabilities": dict(zip(names, chances.tolist(), strict=True)),
        }

    def summary(self, entry: Entry) -> str:
        return f"{entry['class']} {entry['score']:.3f}"

    def as_labels(self, example: Example, prediction: Prediction, min_score: float) -> Example:
        return example.replace(label=prediction["probabilities"])

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        return {"probability": float(np.abs(found["probabilities"] - expected["probabilities"]).max())}


class TagPredictions(ClassPredictions):
    """`probabilities`, each on its own."""

    min_score = 0.5

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        chances = dict(zip(self.problem.class_names, prediction["probabilities"].tolist(), strict=True))
        likeliest_first = sorted(chances, key=lambda name: -chances[name])
        return {"labels": [name for name in likeliest_first if chances[name] >= min_score], "probabilities": chances}

    def summary(self, entry: Entry) -> str:
        return join_truncated(entry["labels"]) or "nothing"

    def as_labels(self, example: Example, prediction: Prediction, min_score: float) -> Example:
        chances = prediction["probabilities"]
        return example.replace(tags=np.where(chances >= min_score, chances, 0))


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
