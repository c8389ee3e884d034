"""A look at what the best weights make of the data, for a report."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from framework.engine.network.network import ModelState
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError, ScoredExample
from framework.plan.resolved import ResolvedPlan
from framework.reports.galleries import HIGHEST_LOSSES, SAMPLES, Exhibit, Review
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Scores
from framework.tasks.predictions import Mistake, Predictions

_SHOWN, _MOST_EXAMINED = 6, 5000
_SHARE_OF_TRAINING = 0.05  # in pixels


class Shortlist:
    """The records worth a picture among all that are scored. It holds no pixels, since a frame may be huge."""

    def __init__(self, predictions: Predictions, metrics: Scores) -> None:
        self._predictions, self._metrics, self._seen = predictions, metrics, 0
        self._worst: dict[str, list[tuple[float, int]]] = defaultdict(list)

    def add(self, scored: ScoredExample) -> None:
        mistakes = self._predictions.mistakes(scored.example, scored.prediction, self._metrics)
        severities = {title: mistake.severity for title, mistake in mistakes.items()}
        for title, severity in {SAMPLES: -self._seen, **severities, HIGHEST_LOSSES: scored.loss}.items():
            self._worst[title] = heapq.nlargest(_SHOWN, [*self._worst[title], (severity, scored.record)])
        self._seen += 1

    def review(self, evaluator: Evaluator, state: ModelState) -> Review:
        records = np.array(list(dict.fromkeys(record for worst in self._worst.values() for _, record in worst)), int)
        return Review(_galleries(self._predictions, self._metrics, evaluator, state, records), self._seen)


def review(resolved: ResolvedPlan, evaluator: Evaluator, best: Checkpoint, quarantine: Collection[int]) -> Review:
    """At the end of training: validation records first, then as many training records as is quick."""
    index = resolved.index
    shuffled = [np.random.RandomState(0).permutation(index.scorable(split)) for split in ("val", "train")]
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
    def whole(scored: ScoredExample) -> Exhibit:
        said = predictions.as_reported(scored.example, scored.prediction, metrics)
        return Exhibit(scored.record, Mistake(scored.loss, f"loss {scored.loss:.3g}", scored.example, said))

    first, highest = list[ScoredExample](), list[ScoredExample]()
    worst: dict[str, list[Exhibit]] = defaultdict(list)
    try:
        for scored in evaluator.examples(state, records):
            first = [*first, scored][:_SHOWN]
            highest = heapq.nlargest(_SHOWN, [*highest, scored], lambda one: one.loss)
            for title, mistake in predictions.mistakes(scored.example, scored.prediction, metrics).items():
                exhibits = [*worst[title], Exhibit(scored.record, mistake)]
                worst[title] = heapq.nlargest(_SHOWN, exhibits, lambda one: one.shown.severity)
    except EvaluationError:  # a faulty record that training never reached is no reason to lose the report
        return {SAMPLES: list(map(whole, first))}
    return {SAMPLES: list(map(whole, first)), **worst, HIGHEST_LOSSES: list(map(whole, highest))}
