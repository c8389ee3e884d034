"""Scoring a model on a split, each record once."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from numbers import Real

import numpy as np

from framework.core.console import progress
from framework.core.errors import ConfigError, suggest
from framework.core.lazy import tf
from framework.engine.metrics import AddedMetrics
from framework.engine.network import ModelState
from framework.engine.record_predictor import EvaluationError, RecordPredictor, Scored, ScoredExample
from framework.engine.set_scores import SetScores
from framework.runs.documents import Scores
from framework.runs.results import RecordResults
from framework.tasks.base import Scorer

Observer = Callable[[ScoredExample], None]


class Evaluator(RecordPredictor):
    _latest: tuple[Scorer, dict[int, float]] | None = None  # the last evaluation's scorer, and each record's loss

    def score(
        self, state: ModelState, split: str, quarantine: Collection[int] = (), observe: Observer | None = None
    ) -> Scores:
        records = np.setdiff1d(self._resolved.index.indices(split), list(quarantine))
        return self._score(state, records.astype(np.int32), observe)

    def record_results(self, scores: Scores) -> RecordResults:
        """Of the latest evaluation, which gave these scores. A scorer of the user's may yield the losses only."""
        assert self._latest
        (scorer, losses), metric = self._latest, self._resolved.plan.criterion.metric
        results, score = {"loss": np.array([*losses.values()])}, scores.get(metric)
        influence = scorer.influence(metric) if score is not None and hasattr(scorer, "influence") else None
        if influence is not None:
            values = score + len(losses) * influence
            results[metric] = np.where(np.abs(values) < 1e-12 * np.abs(values).max(), 0, values)
        return RecordResults(np.array([*losses]), results)

    def rehearse(self, state: ModelState) -> None:
        """Score two records, so that a metric that cannot work is refused now and not an hour into the run."""
        records, name = self._resolved.index.indices("val")[:2].astype(np.int32), self._resolved.plan.criterion.metric
        with contextlib.suppress(EvaluationError):  # the real evaluation will explain it
            scores = self._score(state, records)
            numbers = [key for key, value in scores.items() if isinstance(value, Real | None) and key != "records"]
            if name not in numbers:
                raise ConfigError(f"eval.metric={name} is not one number for this data.", suggest(name, numbers))

    def _score(self, state: ModelState, records: np.ndarray, observe: Observer | None = None) -> Scores:
        resolved, losses, self._latest = self._resolved, dict[int, float](), None
        scorer = resolved.plan.task.scorer(resolved.index, resolved.view.scales)
        added, by_set = AddedMetrics(resolved.plan.metrics), SetScores(resolved)
        with progress("evaluate", total=len(records)) as bar:
            for part in self._from_all_workers(state, records):
                if part.metric_inputs:
                    added.add_batch(*map(tf.constant, part.metric_inputs))
                for one in part.examples:
                    scorer.add(one.record, one.prediction, one.example)
                    by_set.add(one.record, one.prediction, one.example, one.loss)
                    added.add_example(one.record, one.prediction, one.example)
                    losses[one.record] = one.loss
                    if observe:
                        observe(one)
                bar.update(len(part.examples))
        loss, self._latest = float(np.mean([*losses.values()])) if losses else None, (scorer, losses)
        return {"records": len(records), "loss": loss, **scorer.result(), **added.result(), **by_set.result()}

    def _from_all_workers(self, state: ModelState, records: np.ndarray) -> Iterator[Scored]:
        """Each worker reads and predicts its share. All hear every prediction, so any scorer works, and all agree."""
        workers = self._devices.workers
        own = self.scored(state, records[workers.rank :: workers.size])
        if workers.size == 1:
            yield from own
            return
        while True:
            try:
                part, failed = next(map(self._to_send, own), None), []
            except EvaluationError as error:
                part, failed = None, error.records
            parts, failures = zip(*workers.gathered((part, failed)), strict=True)
            if failed := next(filter(None, failures), []):
                collections.deque(self.scored(state, np.array(failed, np.int32)), 0)  # each meets it first-hand
                raise EvaluationError(failed, state)
            if not any(parts):
                return
            yield from filter(None, parts)

    def _to_send(self, part: Scored) -> Scored:
        """Our own scorers never look at the pixels."""
        plan = self._resolved.plan
        if plan.metrics or not type(plan.task).__module__.startswith("framework."):
            return part
        bare = [
            dataclasses.replace(one, example=one.example.map_images(lambda image: image[..., :0]))
            for one in part.examples
        ]
        return part._replace(examples=bare)
