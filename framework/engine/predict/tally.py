"""The scores of one evaluation, each with its interval."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from framework.core.intervals import interval
from framework.core.ranges import UNBOUNDED, Range
from framework.engine.predict.metrics import AddedMetrics
from framework.engine.predict.record_predictor import Scored
from framework.index.splits.relations import linked
from framework.plan.resolved import ResolvedPlan
from framework.runs.documents import Scores
from framework.tasks.influence import of_mean

_PARTS = 5
_SHARE, _ERROR = (0.0, 1.0), (0.0, math.inf)


class Tally:
    """A score's standard error comes from each record's influence on it, or else from scoring five parts alone.

    Related records count as one, since they succeed and fail together.
    """

    def __init__(
        self, resolved: ResolvedPlan, records: np.ndarray, reference: Scores | None, added: bool = True
    ) -> None:
        """`reference` holds the validation scores, whose thresholds apply to any other split.

        `added` takes in the user's metrics.
        """
        plan, relations = resolved.plan, resolved.index.relations
        self._plan, self.losses = plan, dict[int, float]()
        units = linked([relations.groups, relations.named, relations.images], records)
        units = np.unique(units, return_inverse=True)[1] if units.any() else np.arange(len(records))
        self._units = dict(zip(records.tolist(), units.tolist(), strict=True))

        self.scorer = plan.task.scorer(resolved.index, resolved.view.scales)
        parts = range(min(_PARTS, units.max(initial=-1) + 1))
        has_influence = hasattr(self.scorer, "influence")
        self._part_scorers = [
            plan.task.scorer(resolved.index, resolved.view.scales) for _ in parts if not has_influence
        ]
        if reference is not None and hasattr(self.scorer, "use_thresholds"):
            self.scorer.use_thresholds(reference.get("per_class", {}))
        metrics = plan.metrics if added else {}
        self._added_names = set[str]()
        self._added = AddedMetrics(metrics, plan.task)
        self._part_metrics = [AddedMetrics(metrics, plan.task) for _ in parts if metrics]

    def add(self, scored: Scored) -> None:
        """Of a batch, the records that it was made for."""
        parts = np.array([self._part_of(one.record) for one in scored.examples])
        if scored.metric_inputs and self._part_metrics:
            self._add_batch(scored.metric_inputs, parts)
        for one, part in zip(scored.examples, parts.tolist(), strict=True):
            if part < 0:
                continue
            self.losses[one.record] = one.loss
            for scorer in (self.scorer, *self._part_scorers[part : part + 1]):
                scorer.add(one.record, one.prediction, one.example)
            for metrics in (self._added, *self._part_metrics[part : part + 1]):
                metrics.add_example(one.record, one.prediction, one.example)

    def result(self) -> Scores:
        loss = float(np.mean([*self.losses.values()])) if self.losses else None
        scores = {"loss": loss, **self.scorer.result(), **(added := self._added.result())}
        self._added_names = set(added)
        by_part = [part.result() for part in self._part_scorers] + [part.result() for part in self._part_metrics]
        numbers = {name: score for name, score in scores.items() if isinstance(score, float) and math.isfinite(score)}
        intervals = {name: self._interval(name, score, by_part) for name, score in numbers.items()}
        return {"records": len(self.losses), **scores, "intervals": intervals}

    def influence(self, name: str) -> np.ndarray | None:
        if name == "loss":
            return of_mean(np.array([*self.losses.values()]))
        return (
            self.scorer.influence(name) if hasattr(self.scorer, "influence") and name not in self._added_names else None
        )

    def _part_of(self, record: int) -> int:
        return self._units[record] % _PARTS if record in self._units else -1

    def _add_batch(self, inputs: Sequence[np.ndarray], parts: np.ndarray) -> None:
        if len(parts) != len(inputs[0]):  # tiles, whose frame is yet to come
            parts = np.full(len(inputs[0]), len(self.losses) % len(self._part_metrics))
        self._added.add_batch(*inputs)
        for part in np.unique(parts).tolist():
            self._part_metrics[part].add_batch(*(values[parts == part] for values in inputs))

    def _interval(self, name: str, score: float, by_part: list[Scores]) -> list[float] | None:
        low, high = limits = self._limits(name, by_part)
        errors = self._errors(name, by_part)
        found = [bounds for error, units in errors if (bounds := interval(score, error, units, limits == _SHARE))]
        if not found:
            return None
        widest = [min(bounds[0] for bounds in found), max(bounds[1] for bounds in found)]
        return [max(widest[0], low), min(widest[1], high)] if low <= score <= high else widest

    def _errors(self, name: str, by_part: list[Scores]) -> Iterator[tuple[float, int]]:
        """Standard errors, each with the number of units behind it. A few groups may agree by luck."""
        if (influence := self.influence(name)) is not None:
            for sums in (influence, np.bincount([self._units[record] for record in self.losses], influence)):
                yield math.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)), len(sums)
        elif found := [part[name] for part in by_part if isinstance(part.get(name), float)]:
            error = float(np.std(found)) / math.sqrt(max(len(found) - 1, 1))
            yield error, len(found) if error else len(set(self._units.values()))

    def _limits(self, name: str, by_part: list[Scores]) -> Range:
        task = self._plan.task
        if name in task.score_limits:
            return task.score_limits[name]
        if name == "loss" or name in task.metrics:
            return _SHARE if task.metrics.get(name) == "max" else _ERROR
        found = [part[name] for part in by_part if isinstance(part.get(name), float)]
        return _SHARE if found and 0 <= min(found) <= max(found) <= 1 else UNBOUNDED  # a user's own score
