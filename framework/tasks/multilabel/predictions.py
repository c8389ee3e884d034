"""Several labels an image, as entries and pictures."""

import itertools
from collections.abc import Sequence

import numpy as np

from framework.core.errors import join_truncated
from framework.core.example import Example
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.predictions import Entry, Prediction


class TagPredictions(ClassPredictions):
    """`probabilities`, each on its own. Where each label has a threshold of its own, `thresholds` holds them."""

    min_score = 0.5

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        chances = dict(zip(self.problem.class_names, prediction["probabilities"].tolist(), strict=True))
        labels = itertools.compress(chances, _chosen(prediction, min_score))
        return {"labels": sorted(labels, key=lambda name: -chances[name]), "probabilities": chances}

    def summary(self, entry: Entry) -> str:
        return join_truncated(entry["labels"]) or "nothing"

    def as_labels(self, example: Example, prediction: Prediction, min_score: float) -> Example:
        return example.replace(tags=np.where(_chosen(prediction, min_score), prediction["probabilities"], 0))


def _chosen(prediction: Prediction, min_score: float) -> np.ndarray:
    return prediction["probabilities"] >= prediction.get("thresholds", min_score)
