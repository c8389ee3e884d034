"""Scoring a model on a split, each record once."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from numbers import Real

import numpy as np

from framework.core.capabilities import Capability, has_capability
from framework.core.console import progress
from framework.core.errors import ConfigError, suggest
from framework.engine.network.network import ModelState
from framework.engine.predict.metrics import AddedMetrics
from framework.engine.predict.record_predictor import EvaluationError, RecordPredictor, Scored, ScoredExample
from framework.engine.predict.tally import Tally
from framework.runs.documents import Scores
from framework.runs.results import RecordResults
from framework.tasks.curves import Curve

Observer = Callable[[ScoredExample], None]


class Evaluator(RecordPredictor):
    _latest: Tally | None = None

    def score(
        self,
        state: ModelState,
        split: str,
        quarantine: Collection[int] = (),
        observe: Observer | None = None,
        reference: Scores | None = None,
    ) -> Scores:
        """Every score comes through here, and so leaves out what the weights have seen.

        Thresholds are fitted, unless `reference` gives the validation scores that hold them.
        """
        index = self._resolved.index
        records = np.setdiff1d(index.scorable(split), list(quarantine)).astype(np.int32)
        scores = self._score(state, records, observe, reference)
        basis = {"records": len(records), "seen": int(index.seen(split).sum())}
        if drafts := int(index.model_labelled[records].sum()):
            basis["model_labelled"] = drafts
        elif drafts := int(index.model_labelled[index.indices(split)].sum()):
            basis["drafts_left_out"] = drafts
        return basis | scores

    def record_results(self, scores: Scores) -> RecordResults:
        """Of the latest evaluation, which gave these scores. A scorer of the user's may yield the losses only."""
        assert self._latest
        losses, metric = self._latest.losses, self._resolved.plan.criterion.metric
        results, score = {"loss": np.array([*losses.values()])}, scores.get(metric)
        influence = self._latest.influence(metric) if score is not None and metric != "loss" else None
        if influence is not None:
            values = score + len(losses) * influence
            results[metric] = np.where(np.abs(values) < 1e-12 * np.abs(values).max(), 0, values)
        return RecordResults(np.array([*losses]), results, self.curves(), scores.get("step", 0))

    def curves(self) -> list[Curve]:
        """Of the latest evaluation: one for each class, where the task has thresholds."""
        return list(getattr(self._latest.scorer, "score_curves", ())) if self._latest else []

    def rehearse(self, state: ModelState) -> None:
        """Score two records, so that a metric that cannot work is refused now and not an hour into the run."""
        AddedMetrics(self._resolved.plan.metrics, self._resolved.plan.task).say_positive_classes()
        records, name = self._resolved.index.scorable("val")[:2].astype(np.int32), self._resolved.plan.criterion.metric
        with contextlib.suppress(EvaluationError):  # the real evaluation will explain it
            scores = self._score(state, records)
            numbers = [key for key, value in scores.items() if isinstance(value, Real | None) and key != "records"]
            if name not in numbers:
                raise ConfigError(f"eval.metric={name} is not one number for this data.", suggest(name, numbers))

    def _score(
        self, state: ModelState, records: np.ndarray, observe: Observer | None = None, reference: Scores | None = None
    ) -> Scores:
        """A mixture's sets are also scored alone, since a large or easy one would hide the others."""
        resolved, self._latest = self._resolved, None
        whole, by_set = Tally(resolved, records, reference), {}
        for name, span in resolved.index.set_records.items():
            if len(members := records[(span.start <= records) & (records < span.stop)]):
                by_set[name] = Tally(resolved, members, reference, added=False)
        with progress("evaluate", total=len(records)) as bar:
            for part in self._from_all_workers(state, records):
                for tally in (whole, *by_set.values()):
                    tally.add(part)
                if observe:
                    for one in part.examples:
                        observe(one)
                bar.update(len(part.examples))
        self._latest, scores = whole, whole.result()
        if by_set:
            scores["per_set"] = {name: tally.result() for name, tally in by_set.items()}
        return scores

    def _from_all_workers(self, state: ModelState, records: np.ndarray) -> Iterator[Scored]:
        """Each worker reads and predicts its share. All hear every prediction, so any scorer works, and all agree."""
        workers = self._devices.workers
        local_parts = self.scored(state, records[workers.rank :: workers.size])
        if workers.size == 1:
            yield from local_parts
            return
        while True:
            try:
                part, failed = next(map(self._to_send, local_parts), None), []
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
        plan = self._resolved.plan
        if plan.metrics or not has_capability(plan.task, Capability.SCORES_WITHOUT_PIXELS):
            return part
        bare = [
            dataclasses.replace(one, example=one.example.map_images(lambda image: image[..., :0]))
            for one in part.examples
        ]
        return part._replace(examples=bare)
