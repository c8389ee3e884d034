"""Batches that are ready, and on the device, before the step asks for them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from framework.core.lazy import tf
from framework.engine.devices.dispatch import elements
from framework.engine.devices.replicas import divided
from framework.pipeline.batch import Batch
from framework.pipeline.compact import COMPACT, SENT

Delivery = Callable[[Any], Batch]
_TRAVELLING = ("image", "targets", *COMPACT)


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
    """`deliver` works one batch ahead, in a thread."""
    batches = elements(dataset.prefetch(2))
    if deliver is None:
        yield from map(Batch, batches)
        return
    with ThreadPoolExecutor(1, "prefetch") as pool:
        coming = pool.submit(lambda: deliver(next(batches)))
        while True:
            batch, coming = coming.result(), pool.submit(lambda: deliver(next(batches)))
            yield batch


def copying_to(device: str) -> Delivery:
    """Only what the model takes is copied. `prefetch_to_device` would also move what the host is about to read."""

    def deliver(tensors: Any) -> Batch:
        with tf.device(device):
            return Batch(tensors | tf.nest.map_structure(tf.identity, {n: tensors[n] for n in ("image", "targets")}))

    return deliver


def expanding_on(device: str, expansion: Callable[[Any], Any], specs: dict[str, Any]) -> Delivery:
    """For compact batches with these specs."""
    names = [name for name in SENT if name in specs]
    expand = tf.function(expansion, autograph=False).get_concrete_function({name: specs[name] for name in names})

    def deliver(tensors: Any) -> Batch:
        with tf.device(device):
            expanded = expand({name: tensors[name] for name in names})
        return Batch({name: tensor for name, tensor in tensors.items() if name not in COMPACT} | expanded)

    return deliver


def splitting_among(deliveries: Sequence[Delivery]) -> Delivery:
    """Cut on the host, so that each device is sent its own rows and no others."""

    def deliver(tensors: Any) -> Batch:
        with tf.device("CPU:0"):
            rows = divided(
                {name: tensors[name] for name in (*_TRAVELLING, "weight") if name in tensors}, len(deliveries)
            )
        staying: Any = {name: tensor for name, tensor in tensors.items() if name not in _TRAVELLING}
        return SplitBatch(
            staying, parts=[send(device_rows) for send, device_rows in zip(deliveries, rows, strict=True)]
        )

    return deliver
