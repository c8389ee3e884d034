"""An image's class, as an entry and as a picture."""

from collections.abc import Sequence

import numpy as np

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
