"""The TensorFlow objects of one resolved plan. Each is built when it is first needed."""

import functools
from collections.abc import Collection, Iterator
from typing import Any

from framework.core.errors import ConfigError
from framework.core.lazy import Tensor, tf
from framework.core.schema import decided
from framework.engine.devices import Devices
from framework.engine.evaluation import Evaluator
from framework.engine.network import ModelState, Network
from framework.engine.optimizer import rate_at
from framework.engine.prefetching import prefetched
from framework.engine.recalibration import Recalibrator
from framework.engine.step import TrainStep, model_inputs
from framework.engine.workers import WorkerGroup
from framework.pipeline.batch import Batch
from framework.pipeline.frames import cached_frames
from framework.pipeline.pipeline import EvaluationPipeline, TrainingPipeline
from framework.pipeline.reader import Reader
from framework.pipeline.sampler import Sampler, blocks_of
from framework.plan.resolved import ResolvedPlan, evaluation_stages


class Rig:
    def __init__(self, resolved: ResolvedPlan, training: bool = False) -> None:
        """Only `training` is worth filling the frame cache for."""
        self.resolved, self.plan, self.index = resolved, resolved.plan, resolved.index
        self.devices = Devices.start(self.plan.runtime, training)
        self.workers = (
            WorkerGroup(self.devices.cluster, *self.plan.runtime.rank_and_size())
            if self.devices.cluster
            else WorkerGroup()
        )
        self._batch_size = decided(self.plan.train.batch_size)
        self._rereads = training and resolved.steps * self._batch_size >= 3 * len(resolved.members)
        self._first_batches: dict[frozenset[int], Any] = {}

    @functools.cached_property
    def _reader(self) -> Reader:
        exceeded = self.plan.validate.get("range_exceeded")
        accepted = exceeded is not None and exceeded.chosen_action in ("warn", "ignore")
        with tf.device("CPU"):
            return Reader(self.index, cached_frames(self.index, self.plan.cache, self._rereads), clip=accepted)

    @functools.cached_property
    def pipeline(self) -> TrainingPipeline:
        resolved, seed = self.resolved, self.plan.seed
        with tf.device("CPU"):
            sampler = Sampler(
                resolved.members, seed, blocks_of(self.index, resolved.members, self.index.contents.block)
            )
        return TrainingPipeline(self._reader, resolved.training_stages, seed, sampler, resolved.size, self._batch_size)

    @functools.cached_property
    def evaluation_pipeline(self) -> EvaluationPipeline:
        return EvaluationPipeline(self._reader, evaluation_stages(self.plan))

    @functools.cached_property
    def network(self) -> Network:
        return Network(self.plan.task, self.plan.seed, self.devices)

    @functools.cached_property
    def train_step(self) -> TrainStep:
        parts = self.devices.replicas * self.plan.train.accumulate
        if self._batch_size % parts:
            raise ConfigError(
                f"train.batch_size={self._batch_size} cannot be divided over {self.devices.replicas} devices "
                f"and train.accumulate={self.plan.train.accumulate}.",
                f"Set train.batch_size to a multiple of {parts}.",
            )
        return TrainStep(self.plan, self.network, self.devices)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.resolved, self.evaluation_pipeline, self.network, self.devices)

    def rate_at(self, step: int) -> float:
        return rate_at(self.plan.optimizer, step, self.resolved.steps)

    def batches(self, first_step: int, quarantine: Collection[int]) -> Iterator[Batch]:
        """This worker's share of each."""
        if first_step == 1 and self.workers.size == 1:
            dataset = self._from_the_start(quarantine)  # traced once, for training and for recalibration
        else:
            dataset = self.pipeline.batches(
                first_step, self.plan.task.targets, quarantine, (self.workers.rank, self.workers.size)
            )
        return prefetched(dataset, self.devices.names[0] if "GPU" in self.devices.names[0] else None)

    def rebuilt(self, step: int, quarantine: Collection[int]) -> Batch | None:
        """A step's whole batch, or None if the pipeline cannot make it."""
        try:
            return self.pipeline.batch(step, self.plan.task.targets, quarantine)
        except tf.errors.OpError:
            return None

    def weights_to_evaluate(self, quarantine: Collection[int]) -> ModelState:
        state = self.train_step.state
        with tf.device(self.devices.names[0]):
            averaged = state.model._replace(weights=state.average)
            return self._recalibrate(averaged, self._calibration_images(quarantine), self.plan.eval.recalibrate)

    @functools.cached_property
    def _recalibrate(self) -> Recalibrator:
        return Recalibrator(self.network)

    def _from_the_start(self, quarantine: Collection[int]) -> Any:
        key = frozenset(quarantine)
        if key not in self._first_batches:
            self._first_batches = {key: self.pipeline.batches(1, self.plan.task.targets, quarantine)}
        return self._first_batches[key]

    def _calibration_images(self, quarantine: Collection[int]) -> Iterator[Tensor]:
        """The run's first batches. A fault among them is for the step that meets it to report."""
        batches = (
            self._from_the_start(quarantine).take(min(self.plan.eval.recalibrate, self.resolved.steps)).ignore_errors()
        )
        for batch in map(Batch, batches):
            if batch["is_valid"].all():
                yield model_inputs(batch)["image"][: self._batch_size // self.plan.train.accumulate]
