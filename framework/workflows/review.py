"""A look at what the best weights make of the data, for a report."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from framework.core.console import progress, silenced
from framework.engine.network.network import ModelState
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError, ScoredExample
from framework.plan.resolved import ResolvedPlan
from framework.reports.galleries import HIGHEST_LOSSES, KIND_TITLES, SAMPLES, Exhibit, Review
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Scores
from framework.tasks.detection.mistakes import errors_in, pictured
from framework.tasks.detection.predictions import BoxPredictions, best_thresholds
from framework.tasks.detection.scoring import DetectionScorer
from framework.tasks.predictions import Mistake

_WHOLE_RECORDS, _OF_EACH_KIND = 6, 3  # in a gallery
_MOST_PIXELS = 2**21  # of a frame that is held until the end. A larger one is read again


class _Candidate(NamedTuple):
    severity: float
    record: int
    loss: float
    shown: Mistake | None


class Shortlist:
    """The records worth a picture among all that are scored. It holds the worst few, however many there are."""

    def __init__(self, resolved: ResolvedPlan, metrics: Scores) -> None:
        """`metrics` are those of val, whose thresholds apply."""
        self._resolved, self._metrics, self._seen = resolved, metrics, 0
        self._predictions = resolved.plan.task.predictions
        self._worst: dict[str, list[_Candidate]] = defaultdict(list)
        with silenced():  # the evaluation's own scorer gives the same warnings
            self._scorer = resolved.plan.task.scorer(resolved.index, resolved.view.scales)

    def add(self, scored: ScoredExample) -> None:
        height, width = next(iter(scored.example.images.values())).shape[:2]
        whole = functools.cache(lambda: self._whole(scored) if height * width <= _MOST_PIXELS else None)
        self._offer(SAMPLES, _WHOLE_RECORDS, -self._seen, scored, whole)
        self._offer(HIGHEST_LOSSES, _WHOLE_RECORDS, scored.loss, scored, whole)
        if isinstance(self._scorer, DetectionScorer) and isinstance(self._predictions, BoxPredictions):
            self._add_errors(scored, self._scorer, self._predictions)
        self._seen += 1

    def review(self, evaluator: Evaluator, state: ModelState) -> Review:
        losses = {one.record: one.loss for worst in self._worst.values() for one in worst if one.shown is None}
        again = {}
        with contextlib.suppress(EvaluationError):  # a file that has gone since is no reason to lose the report
            for scored in evaluator.examples(state, np.array(sorted(losses), np.int32)):
                again[scored.record] = self._whole(dataclasses.replace(scored, loss=losses[scored.record]))
        galleries = {
            title: [Exhibit(one.record, shown) for one in worst if (shown := one.shown or again.get(one.record))]
            for title, worst in self._worst.items()
        }
        return Review(galleries, self._seen, evaluator.curves())

    def _add_errors(self, scored: ScoredExample, scorer: DetectionScorer, predictions: BoxPredictions) -> None:
        record, resolved = scored.record, self._resolved
        thresholds = best_thresholds(self._metrics.get("per_class", {}), predictions.problem.class_names)
        found = scorer.detections(record, scored.prediction)
        is_needed = found["scores"] >= thresholds.min() / 2  # the rest would only cost time, and masks a lot of it
        found = {name: values[is_needed] for name, values in found.items()}
        frame, scale = scorer.frame(record, found), resolved.view.scales[record]
        for errors in errors_in(frame, thresholds):
            picture = functools.partial(pictured, errors, frame.truth, scale, scored.example, found, predictions)
            self._offer(KIND_TITLES[errors.kind.name.lower()], _OF_EACH_KIND, errors.severity, scored, picture)

    def _offer(
        self, title: str, room: int, severity: float, scored: ScoredExample, picture: Callable[[], Mistake | None]
    ) -> None:
        worst = self._worst[title]
        if len(worst) < room or severity > worst[-1].severity:
            worst.append(_Candidate(severity, scored.record, scored.loss, picture()))
            worst.sort(key=lambda one: -one.severity)
            del worst[room:]

    def _whole(self, scored: ScoredExample) -> Mistake:
        """Of copies, since the arrays that come are views of a whole batch."""
        example = scored.example.to_numpy()
        prediction = {name: np.array(values) for name, values in scored.prediction.items()}
        said = self._predictions.as_reported(example, prediction, self._metrics)
        return Mistake(scored.loss, f"loss {scored.loss:.3g}", example, said)


def review(resolved: ResolvedPlan, evaluator: Evaluator, best: Checkpoint, quarantine: Collection[int]) -> Review:
    """At the end of training: all of val. Without one, it takes train, but no more records than training did."""
    records = np.setdiff1d(resolved.index.scorable("val"), list(quarantine))
    if not len(records):
        records = np.setdiff1d(resolved.index.scorable("train"), list(quarantine))
        records = np.sort(np.random.RandomState(0).permutation(records)[: resolved.steps * resolved.batch_size])
    shortlist, state = Shortlist(resolved, best.notes["metrics"]), evaluator.network.state_from(best.arrays)
    with contextlib.suppress(EvaluationError):  # a faulty record that training never reached must not lose the report
        for scored in progress("report", evaluator.whole_examples(state, records.astype(np.int32)), total=len(records)):
            shortlist.add(scored)
    return shortlist.review(evaluator, state)
