"""Batches that are ready, and on the device, before the step asks for them."""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from framework.core.lazy import tf
from framework.engine.devices.dispatch import elements
from framework.engine.devices.replicas import divided
from framework.pipeline.batch import Batch
from framework.pipeline.compact import COMPACT, SENT

Delivery = Callable[[Any], Batch]
_TRAVELLING = ("image", "targets", *COMPACT)
UPLOADED = ("image", *SENT)
_UPLOADS_AT_ONCE = 3


@dataclasses.dataclass(frozen=True)
class SplitBatch(Batch):
    """Its pixels and targets lie in `parts`, one on each device. They come back only when they are asked for."""

    parts: Sequence[Batch] = ()

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.tensors:
            return np.asarray(self.tensors[name])  # type: ignore[literal-required]
        return np.concatenate([part[name] for part in self.parts])

    @property
    def by_name(self) -> Mapping[str, Any]:
        return {**self.tensors, "pixels": self["pixels"]}

    def on_the_host(self) -> Batch:
        with tf.device("CPU:0"):
            joined = tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), *(part.tensors for part in self.parts))
        return Batch(self.tensors | joined)


def prefetched(dataset: Any, deliver: Delivery | None) -> Iterator[Batch]:
    """`deliver` works a few batches ahead, in a thread for each.

    An upload waits for the steps that are queued when it starts. If it had to wait for the upload before it as well,
    it would start behind the step just before its own, and the device would run dry.
    """
    batches = elements(dataset.prefetch(2))
    if deliver is None:
        yield from map(Batch, batches)
        return

    def upload(made: Future[Any]) -> Batch:
        tensors, made_at = made.result(), time.perf_counter()
        return dataclasses.replace(deliver(tensors), made_at=made_at)

    with ThreadPoolExecutor(1, "prefetch") as reader, ThreadPoolExecutor(_UPLOADS_AT_ONCE, "uploads") as uploaders:
        coming: collections.deque[Future[Batch]] = collections.deque()
        while True:
            coming.append(uploaders.submit(upload, reader.submit(next, batches)))
            if len(coming) > _UPLOADS_AT_ONCE:
                yield coming.popleft().result()


def traced_for(device: str, finish: Callable[[Any], dict[str, Any]], specs: dict[str, Any]) -> Any:
    """From what is sent of a batch to what the step takes. A graph starts all its copies at once, so they wait as one.

    Only that is copied. `prefetch_to_device` would also move what the host is about to read.
    """

    def on_the_device(sent: dict[str, Any]) -> dict[str, Any]:
        with tf.device(device):  # or what only passes through might stay on the host
            return dict(tf.nest.map_structure(tf.identity, finish(sent) | {"device_weight": sent["weight"]}))

    return tf.function(on_the_device, autograph=False).get_concrete_function(specs)


def as_it_is(sent: dict[str, Any]) -> dict[str, Any]:
    """The finish of a batch that the host has made whole."""
    return {"image": sent["image"], "targets": sent["targets"]}


def sending_to(device: str, traced: Any) -> Delivery:
    def deliver(tensors: Any) -> Batch:
        with tf.device(device):
            finished = traced({name: tensor for name, tensor in tensors.items() if name in UPLOADED})
        return Batch({name: tensor for name, tensor in tensors.items() if name not in COMPACT} | finished)

    return deliver


def splitting_among(deliveries: Sequence[Delivery]) -> Delivery:
    """Cut on the host, so that each device is sent its own rows and no others."""

    def deliver(tensors: Any) -> Batch:
        with tf.device("CPU:0"):
            rows = divided({name: tensors[name] for name in UPLOADED if name in tensors}, len(deliveries))
        staying: Any = {name: tensor for name, tensor in tensors.items() if name not in _TRAVELLING}
        return SplitBatch(
            staying, parts=[send(device_rows) for send, device_rows in zip(deliveries, rows, strict=True)]
        )

    return deliver
