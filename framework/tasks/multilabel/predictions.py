"""Several labels an image, as entries and pictures."""

from collections.abc import Sequence

import numpy as np

from framework.core.errors import join_truncated
from framework.core.example import Example
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.predictions import Entry, Prediction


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
