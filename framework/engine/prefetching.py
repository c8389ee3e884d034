"""Batches that are ready, and on the device, before the step asks for them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.core.lazy import tf
from framework.pipeline.batch import Batch
from framework.pipeline.compact import SENT

Delivery = Callable[[Any], Batch]


def prefetched(dataset: Any, deliver: Delivery | None) -> Iterator[Batch]:
    """`deliver` works one batch ahead, in a thread."""
    batches = iter(dataset.prefetch(2))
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
        return Batch(
            {name: own for name, own in tensors.items() if name not in ("levels", "draws", "labels")} | expanded
        )

    return deliver
