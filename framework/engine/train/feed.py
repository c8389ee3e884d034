"""The input of a resolved plan: its pipelines, and their batches as the step takes them."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

from framework.core.lazy import tf
from framework.core.schema import decided
from framework.engine.devices.devices import Devices, is_out_of_memory
from framework.engine.train.prefetching import (
    UPLOADED,
    Delivery,
    as_it_is,
    prefetched,
    sending_to,
    splitting_among,
    traced_for,
)
from framework.pipeline.batch import Batch
from framework.pipeline.compact import BatchTargets
from framework.pipeline.frames import cached_frames
from framework.pipeline.pipeline import EvaluationPipeline, Targets, TrainingPipeline
from framework.pipeline.reader import Reader
from framework.pipeline.sampler import Sampler, blocks_of, set_quotas
from framework.pipeline.stream import RetryingStream
from framework.plan.resolved import ResolvedPlan, evaluation_stages

_EPOCHS_WORTH_CACHING = 2


def open_reader(resolved: ResolvedPlan, training: bool = False) -> Reader:
    """Only `training` is worth filling the frame cache for."""
    plan, index = resolved.plan, resolved.index
    examples = resolved.steps * decided(plan.train.batch_size)
    rereads = training and examples >= _EPOCHS_WORTH_CACHING * len(resolved.members)
    exceeded = plan.validate.get("range_exceeded")
    accepted = exceeded is not None and exceeded.chosen_action in ("warn", "ignore")
    with tf.device("CPU"):
        side = decided(plan.input.frame_side)
        frames = cached_frames(index, plan.cache, side, rereads)
        return Reader(index, frames, plan.task.fields(index), clip=accepted, is_shrunk=side is not None)


def training_pipeline(resolved: ResolvedPlan, reader: Reader) -> TrainingPipeline:
    plan, index, members = resolved.plan, resolved.index, resolved.members
    with tf.device("CPU"):
        sampler = Sampler(
            members, plan.seed, blocks_of(index, members, index.contents.block), set_quotas(index, members)
        )
    batch_size = decided(plan.train.batch_size)
    return TrainingPipeline(
        reader, resolved.training_stages, plan.seed, sampler, resolved.size, batch_size, plan.input.round_pixels
    )


def evaluation_pipeline(resolved: ResolvedPlan, reader: Reader) -> EvaluationPipeline:
    return EvaluationPipeline(reader, evaluation_stages(resolved.plan))


def valid_batches(batches_from: Callable[[int], Iterator[Batch]], steps: range) -> Iterator[Batch]:
    """Among those of these steps. A fault is for the step that meets it to report."""
    stream = RetryingStream()
    for step in steps:
        try:
            batch = stream.next(functools.partial(batches_from, step))
        except tf.errors.OpError as error:
            if is_out_of_memory(error):
                raise
            continue
        if batch.is_valid.all():
            yield batch


class Feed:
    """Training batches with their targets. An accelerator is sent them compact where the chain allows."""

    def __init__(
        self, pipeline: TrainingPipeline, targets: Targets, devices: Devices, batch_targets: BatchTargets | None = None
    ) -> None:
        self.pipeline, self._workers = pipeline, devices.workers
        self._gpus = devices.names if devices.on_gpu else ()
        self._expansion = pipeline.expansion(batch_targets) if self._gpus else None
        self._targets = None if self._expansion and batch_targets else targets
        self._traced: dict[frozenset[int], Any] = {}
        self._deliveries: dict[tuple[int, int], Any] = {}

    def batches(self, first_step: int, quarantine: Collection[int]) -> Iterator[Batch]:
        """This worker's share of each."""
        if first_step == 1 and self._workers.size == 1:
            dataset = self._from_the_start(quarantine)
        else:
            dataset = self.on_the_host(first_step, quarantine, (self._workers.rank, self._workers.size))
        sends = [self._delivery(dataset, place, len(self._gpus)) for place in range(len(self._gpus))]
        return prefetched(dataset, splitting_among(sends) if len(sends) > 1 else next(iter(sends), None))

    def on_the_host(self, first_step: int, quarantine: Collection[int], share: tuple[int, int] = (0, 1)) -> Any:
        """The dataset of what the host makes."""
        make = self.pipeline.compact_batches if self._expansion else self.pipeline.batches
        return make(first_step, self._targets, quarantine, share)

    def rebuilt(self, step: int, quarantine: Collection[int]) -> Batch | None:
        """A step's whole batch, or None if the pipeline cannot make it."""
        dataset = self.on_the_host(step, quarantine)
        try:
            return self._delivery(dataset)(next(iter(dataset)))
        except tf.errors.OpError:
            return None

    def first_valid(self, steps: int, quarantine: Collection[int]) -> Iterator[Batch]:
        def batches_from(step: int) -> Iterator[Batch]:
            dataset = self._from_the_start(quarantine) if step == 1 else self.on_the_host(step, quarantine)
            return map(self._delivery(dataset), dataset)

        return valid_batches(batches_from, range(1, steps + 1))

    def traced_delivery(self, dataset: Any, place: int = 0, parts: int = 1) -> Any:
        """Of one of so many parts of each batch, to the GPU at `place`."""
        size = dataset.element_spec["weight"].shape[0] // parts
        if (place, size) not in self._deliveries:
            sent = {name: spec for name, spec in dataset.element_spec.items() if name in UPLOADED}
            specs = tf.nest.map_structure(lambda spec: tf.TensorSpec([size, *spec.shape[1:]], spec.dtype), sent)
            self._deliveries[place, size] = traced_for(self._gpus[place], self._expansion or as_it_is, specs)
        return self._deliveries[place, size]

    def _delivery(self, dataset: Any, place: int = 0, parts: int = 1) -> Delivery:
        return sending_to(self._gpus[place], self.traced_delivery(dataset, place, parts)) if self._gpus else Batch

    def _from_the_start(self, quarantine: Collection[int]) -> Any:
        """Traced once, for training and for recalibration."""
        key = frozenset(quarantine)
        if key not in self._traced:
            self._traced = {key: self.on_the_host(1, quarantine)}
        return self._traced[key]
