"""Our training step and our evaluation, each as a `guard.blame.FailedStep`."""

import functools
import itertools
from collections.abc import Collection, Iterator

import numpy as np

from framework.core.lazy import tf
from framework.engine.devices.replicas import divided
from framework.engine.network.network import ModelState
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.feed import valid_batches
from framework.engine.train.gradients import divisor_of
from framework.engine.train.step import Outcome, TrainStep
from framework.guard.blame import Results
from framework.guard.culprits import find_culprits
from framework.pipeline.batch import Batch, model_inputs, take
from framework.pipeline.pipeline import Pipeline, TrainingPipeline

_OTHER_BATCHES = 4
_STEEP = 1000  # times the usual gradient


class _OnBatch:
    def __init__(self, pipeline: Pipeline, batch: Batch, xla: bool) -> None:
        self._names, self._batch = pipeline.index.names, batch
        self.size, self.xla, self.traced = len(batch), xla, True
        self.live: list[int] = np.flatnonzero(batch.weight).tolist()
        self.fields: dict[str, np.ndarray] = {}  # the pipeline's guards have passed them

    def records(self, rows: list[int]) -> list[int]:
        return list(dict.fromkeys(record for row in rows for record in self._batch.records_in(row)))

    def names(self, rows: list[int]) -> list[str]:
        return [self._names[record] for record in self.records(rows)]


class FailedTraining(_OnBatch):
    """`train_step` holds the state from before the step."""

    def __init__(
        self,
        pipeline: TrainingPipeline,
        train_step: TrainStep,
        step: int,
        batch: Batch,
        rate: float,
        quarantine: Collection[int],
    ) -> None:
        super().__init__(pipeline, batch, train_step.devices.xla)
        self._pipeline, self._train_step = pipeline, train_step
        self._step, self._rate, self._quarantine = step, rate, quarantine

    def replay(self) -> Results:
        return self._replay(self._batch)

    def fails(self, rows: np.ndarray) -> bool:
        return self._fails_on(Batch(take(self._batch.tensors, rows)))

    def others_pass(self) -> bool | None:
        return not all(map(self._fails_on, self._others)) if self._others else None

    def steep_rows(self, norm: float) -> list[int]:
        """Those that give the batch its gradient norm, if that dwarfs what other batches have at the same weights."""
        if norm < _STEEP or self._train_step.devices.cluster or not self._others:
            return []
        usual = max(float(np.median([self._outcome(batch).gradient_norm for batch in self._others])), 1)

        def is_steep(rows: np.ndarray) -> bool:
            return self._outcome(Batch(take(self._batch.tensors, rows))).gradient_norm > _STEEP * usual / 10

        return find_culprits(is_steep, self.size, self.live, [], lambda: True) if norm > _STEEP * usual else []

    @functools.cached_property
    def _others(self) -> list[Batch]:
        def batches_from(step: int) -> Iterator[Batch]:
            return map(Batch, self._pipeline.batches(step, self._train_step.plan.task.targets, self._quarantine))

        later = valid_batches(batches_from, range(self._step + 1, self._step + 1 + _OTHER_BATCHES))
        return [batch for batch in later if batch.digest != self._batch.digest]

    def _replay(self, batch: Batch) -> Results:
        """Each replica's share by itself, as its batch norm and dropout see it."""
        train_step, inputs = self._train_step, model_inputs(batch)
        network, devices = train_step.network, train_step.devices
        passes = [
            train_step.gradients.accumulated(train_step.state.model, share, divisor_of(inputs), tf.constant(1.0))
            for share in divided(inputs, 1 if devices.sync_batch_norm else devices.replicas)
        ]
        gradients = network.weights.split(tf.add_n([done.gradient for done in passes]))
        return Results(  # the step needs the gradient's norm, which overflows first
            {name: tf.concat([done.terms[name] for done in passes], 0) for name in passes[0].terms},
            {name: tf.nn.l2_loss(part) for name, part in zip(network.weights.names, gradients, strict=True)},
            {"statistics": tf.add_n([done.model.statistics for done in passes])},
        )

    def _fails_on(self, batch: Batch) -> bool:
        if self._train_step.devices.cluster:  # the compiled step takes a worker's share, and waits for the others
            results = self._replay(batch)
            produced = itertools.chain(results.losses.values(), results.gradients.values(), results.others.values())
            return not all(np.isfinite(values).all() for values in produced)
        return not self._outcome(batch).is_valid

    def _outcome(self, batch: Batch) -> Outcome:
        train_step, state = self._train_step, self._train_step.state
        train_step.state = state._replace(loss_scale=tf.ones_like(state.loss_scale))
        try:
            return train_step.step(batch, self._rate)
        finally:
            train_step.state = state


class FailedEvaluation(_OnBatch):
    def __init__(self, evaluator: Evaluator, state: ModelState, batch: Batch) -> None:
        super().__init__(evaluator.pipeline, batch, xla=False)
        self._evaluator, self._state = evaluator, state

    def replay(self) -> Results:
        rows = np.resize(self.live, max(self.size, 2))  # oneDNN can be a hundred times slower on a batch of one
        outputs, terms = self._evaluator.forward(self._state, take(model_inputs(self._batch), rows))
        return Results(terms, others={str(place): output for place, output in enumerate(tf.nest.flatten(outputs))})

    def fails(self, rows: np.ndarray) -> bool:
        return not self._evaluator.passes(self._state, Batch(take(self._batch.tensors, rows)))

    def others_pass(self) -> bool | None:
        return None
