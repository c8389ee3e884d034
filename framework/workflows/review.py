"""A look at what the best weights make of the data, for a report."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from framework.engine.evaluation import EvaluationError, Evaluator, ScoredExample
from framework.engine.network import ModelState
from framework.plan.resolved import ResolvedPlan
from framework.reports.galleries import HIGHEST_LOSSES, SAMPLES, Exhibit, Review
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Scores
from framework.tasks.predictions import Mistake, Predictions

_SHOWN, _MOST_EXAMINED = 6, 5000
_SHARE_OF_TRAINING = 0.05  # in pixels


def _exhibits(predictions: Predictions, metrics: Scores, scored: ScoredExample, place: int) -> dict[str, Exhibit]:
    """How the record would be shown in each gallery. The samples are those that come first."""
    said = predictions.as_reported(scored.example, scored.prediction, metrics)
    loss = f"loss {scored.loss:.3g}"
    galleries = {
        SAMPLES: Mistake(-place, loss, scored.example, said),
        **predictions.mistakes(scored.example, scored.prediction, metrics),
        HIGHEST_LOSSES: Mistake(scored.loss, loss, scored.example, said),
    }
    return {title: Exhibit(scored.record, mistake) for title, mistake in galleries.items()}


class Shortlist:
    """The records worth a picture among all that are scored. It holds no pixels, since a frame may be huge."""

    def __init__(self, predictions: Predictions, metrics: Scores) -> None:
        self._predictions, self._metrics, self._seen = predictions, metrics, 0
        self._worst: dict[str, list[tuple[float, int]]] = defaultdict(list)

    def add(self, scored: ScoredExample) -> None:
        for title, exhibit in _exhibits(self._predictions, self._metrics, scored, self._seen).items():
            self._worst[title] = heapq.nlargest(_SHOWN, [*self._worst[title], (exhibit.shown.severity, scored.record)])
        self._seen += 1

    def review(self, evaluator: Evaluator, state: ModelState) -> Review:
        records = np.array(list(dict.fromkeys(record for worst in self._worst.values() for _, record in worst)), int)
        return Review(_galleries(self._predictions, self._metrics, evaluator, state, records), self._seen)


def review(resolved: ResolvedPlan, evaluator: Evaluator, best: Checkpoint, quarantine: Collection[int]) -> Review:
    """At the end of training: validation records first, then as many training records as is quick."""
    index = resolved.index
    shuffled = [np.random.RandomState(0).permutation(index.indices(split)) for split in ("val", "train")]
    records = np.concatenate(shuffled)[:_MOST_EXAMINED]
    records = records[~np.isin(records, list(quarantine))]
    budget = _SHARE_OF_TRAINING * resolved.steps * resolved.batch_size * math.prod(resolved.size)
    affordable = ((index.sizes[records] * resolved.view.scales[records]).prod(1).cumsum() <= budget).sum()
    records, state = records[: max(affordable, _SHOWN)], evaluator.network.state_from(best.arrays)
    predictions = resolved.plan.task.predictions
    return Review(_galleries(predictions, best.notes["metrics"], evaluator, state, records), len(records))


def _galleries(
    predictions: Predictions, metrics: Scores, evaluator: Evaluator, state: ModelState, records: np.ndarray
) -> dict[str, list[Exhibit]]:
    galleries: dict[str, list[Exhibit]] = defaultdict(list)
    try:
        for place, scored in enumerate(evaluator.examples(state, records)):
            for title, exhibit in _exhibits(predictions, metrics, scored, place).items():
                galleries[title] = heapq.nlargest(_SHOWN, [*galleries[title], exhibit], lambda one: one.shown.severity)
    except EvaluationError:  # a faulty record that training never reached is no reason to lose the report
        return {SAMPLES: galleries[SAMPLES]}
    return galleries
