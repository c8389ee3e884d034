"""When and on what our loop looks for the faults that never give a NaN."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from framework.core.console import warn
from framework.core.lazy import Tensor, tf
from framework.engine.network.network import ModelState
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.feed import Feed
from framework.engine.train.progress import Progress
from framework.engine.train.step import TrainStep
from framework.guard import health
from framework.guard.health import Symptom
from framework.pipeline.batch import Batch, model_inputs, take
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run

Inputs = dict[str, Any]
_LONG_RUN = 400  # steps: it is looked at halfway too
_GROUP = health.FEWEST_EXAMPLES


@dataclasses.dataclass
class Checkup:
    """Called after each evaluation. It warns, and keeps its findings in the manifest."""

    run: Run
    resolved: ResolvedPlan
    feed: Feed
    train_step: TrainStep
    evaluator: Evaluator

    def __call__(self, progress: Progress, state: ModelState) -> None:
        total = self.resolved.steps
        halfway = total >= _LONG_RUN and progress.evaluated < total / 2 <= progress.step
        if not halfway and progress.step < total:
            return
        found = health.zero_terms(progress.zero_terms, progress.step)
        if progress.step >= health.FEWEST_STEPS:
            found += self._of_the_model(progress, state)
        told = self.run.manifest.get("findings", [])
        for finding in found:
            if not any((one["code"], one["subject"]) == (finding.code, finding.subject) for one in told):
                warn(finding.message)
        if found or told:
            self.run.note(findings=[dataclasses.asdict(finding) for finding in found])

    def _of_the_model(self, progress: Progress, state: ModelState) -> list[Symptom]:
        batches = self.feed.first_valid(math.ceil(health.MOST_EXAMPLES / self._batch_size), progress.quarantined)
        groups = self._grouped(batches)
        if (first := next(groups, None)) is None:
            return []
        outputs: list[Any] = []

        def forward() -> list[Tensor]:
            outputs.append(self._outputs(state, first, training=True))
            return []  # they are logits, so every activation is a hidden one

        found = health.stuck_layers(forward)
        training = self._loss(first, outputs[0])
        disagreement = health.modes_disagree(
            training, lambda: self._loss(first, self._outputs(state, first, training=False)), progress.usual_loss
        )
        if disagreement:
            return found + disagreement
        if progress.step < health.FEWEST_STEPS_FOR_CHANCE:
            return found
        records = np.setdiff1d(self.resolved.index.scorable("val"), progress.quarantined).astype(np.int32)
        # Whole frames, where training takes crops, may be many times the work of a step.
        if len(records) < health.FEWEST_EXAMPLES or not self.evaluator.pipeline.stages[-1].size:
            return found + self._chance(state, itertools.chain([first], groups), "training")
        records = np.random.RandomState(0).permutation(records)[: health.MOST_EXAMPLES]
        held_out = self.evaluator.pipeline.batches(records, _GROUP, self.evaluator.targets)
        return found + self._chance(state, self._grouped(map(Batch, held_out)), "validation")

    @property
    def _batch_size(self) -> int:
        return self.feed.pipeline.batch_size

    def _grouped(self, batches: Iterable[Batch]) -> Iterator[Inputs]:
        held: list[Inputs] = []
        for batch in batches:
            held.append(model_inputs(batch))
            if sum(len(inputs["weight"]) for inputs in held) >= _GROUP:
                yield tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *held)
                held = []

    def _chance(self, state: ModelState, groups: Iterable[Inputs], what: str) -> list[Symptom]:
        def trials() -> Iterator[tuple[int, Callable[[np.ndarray], float]]]:
            for inputs in (inputs for inputs in groups if health.labels_differ(inputs["targets"])):
                outputs = self._outputs(state, inputs, training=False)
                yield len(inputs["weight"]), functools.partial(self._loss, inputs, outputs)

        return health.no_better_than_chance(trials(), what)

    def _outputs(self, state: ModelState, inputs: Inputs, training: bool) -> Any:
        """In parts as large as a step's, which fit in memory and show batch norm as many examples."""
        size = len(inputs["weight"])
        part = max(self._batch_size // self.resolved.plan.train.accumulate, 1)
        outputs = []
        for rows in np.array_split(np.arange(size), max(size // part, 1)):
            padded = np.resize(rows, max(len(rows), 2))  # oneDNN can be a hundred times slower on a batch of one
            both = self.train_step.network(state, tf.gather(inputs["image"], padded), training=training)[0]
            outputs.append(take({"outputs": both}, np.arange(len(rows)))["outputs"])
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *outputs)

    def _loss(self, inputs: Inputs, outputs: Any, order: np.ndarray | None = None) -> float:
        targets = inputs["targets"] if order is None else take(inputs["targets"], order)
        terms = self.resolved.plan.task.losses(outputs, targets, inputs["image"])
        return float(tf.reduce_sum(tf.add_n(list(terms.values()))) / max(float(tf.reduce_sum(targets["count"])), 1))
