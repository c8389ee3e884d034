"""A mixture's scores for each of its sets, since a large or easy set would hide the others."""

from collections import defaultdict

import numpy as np

from framework.core.example import Example
from framework.plan.resolved import ResolvedPlan
from framework.runs.documents import Scores
from framework.tasks.predictions import Prediction


class SetScores:
    def __init__(self, resolved: ResolvedPlan) -> None:
        self._index, task = resolved.index, resolved.plan.task
        self._scorers = {name: task.scorer(resolved.index, resolved.view.scales) for name in self._index.set_records}
        self._losses = defaultdict[str, list[float]](list)

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        if name := self._index.set_of(record):
            self._scorers[name].add(record, prediction, example)
            self._losses[name].append(loss)

    def result(self) -> Scores:
        """Empty for data that is no mixture. A set without a record in the split is left out."""
        per_set = {
            name: {"records": len(losses), "loss": float(np.mean(losses)), **scorer.result()}
            for name, scorer in self._scorers.items()
            if (losses := self._losses[name])
        }
        return {"per_set": per_set} if per_set else {}
