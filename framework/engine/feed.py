"""The input of a resolved plan: its pipelines, and their batches as the step takes them."""

from collections.abc import Collection, Iterator
from typing import Any

from framework.core.lazy import tf
from framework.core.schema import decided
from framework.engine.devices import Devices
from framework.engine.prefetching import prefetched
from framework.pipeline.batch import Batch
from framework.pipeline.frames import cached_frames
from framework.pipeline.pipeline import EvaluationPipeline, Targets, TrainingPipeline
from framework.pipeline.reader import Reader
from framework.pipeline.sampler import Sampler, blocks_of
from framework.plan.resolved import ResolvedPlan, evaluation_stages

_EPOCHS_WORTH_CACHING = 3


def open_reader(resolved: ResolvedPlan, training: bool = False) -> Reader:
    """Only `training` is worth filling the frame cache for."""
    plan, index = resolved.plan, resolved.index
    examples = resolved.steps * decided(plan.train.batch_size)
    rereads = training and examples >= _EPOCHS_WORTH_CACHING * len(resolved.members)
    exceeded = plan.validate.get("range_exceeded")
    accepted = exceeded is not None and exceeded.chosen_action in ("warn", "ignore")
    with tf.device("CPU"):
        return Reader(index, cached_frames(index, plan.cache, rereads), plan.task.fields(index), clip=accepted)


def training_pipeline(resolved: ResolvedPlan, reader: Reader) -> TrainingPipeline:
    plan, index, members = resolved.plan, resolved.index, resolved.members
    with tf.device("CPU"):
        sampler = Sampler(members, plan.seed, blocks_of(index, members, index.contents.block))
    batch_size = decided(plan.train.batch_size)
    return TrainingPipeline(reader, resolved.training_stages, plan.seed, sampler, resolved.size, batch_size)


def evaluation_pipeline(resolved: ResolvedPlan, reader: Reader) -> EvaluationPipeline:
    return EvaluationPipeline(reader, evaluation_stages(resolved.plan))


class Feed:
    """Training batches with their targets."""

    def __init__(self, pipeline: TrainingPipeline, targets: Targets, devices: Devices) -> None:
        self.pipeline, self._targets, self._workers = pipeline, targets, devices.workers
        self._gpu = devices.names[0] if devices.on_gpu else None
        self._traced: dict[frozenset[int], Any] = {}

    def batches(self, first_step: int, quarantine: Collection[int]) -> Iterator[Batch]:
        """This worker's share of each."""
        if first_step == 1 and self._workers.size == 1:
            return prefetched(self._from_the_start(quarantine), self._gpu)
        share = self._workers.rank, self._workers.size
        return prefetched(self.pipeline.batches(first_step, self._targets, quarantine, share), self._gpu)

    def rebuilt(self, step: int, quarantine: Collection[int]) -> Batch | None:
        """A step's whole batch, or None if the pipeline cannot make it."""
        try:
            return self.pipeline.batch(step, self._targets, quarantine)
        except tf.errors.OpError:
            return None

    def first_valid(self, steps: int, quarantine: Collection[int]) -> Iterator[Batch]:
        """The valid batches among the first steps'. A fault is for the step that meets it to report."""
        for batch in map(Batch, self._from_the_start(quarantine).take(steps).ignore_errors()):
            if batch["is_valid"].all():
                yield batch

    def _from_the_start(self, quarantine: Collection[int]) -> Any:
        """Traced once, for training and for recalibration."""
        key = frozenset(quarantine)
        if key not in self._traced:
            self._traced = {key: self.pipeline.batches(1, self._targets, quarantine)}
        return self._traced[key]
