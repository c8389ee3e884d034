"""Batches that are ready, and on the device, before the step asks for them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.core.lazy import tf
from framework.pipeline.batch import Batch


def prefetched(dataset: Any, device: str | None) -> Iterator[Batch]:
    """Only what the model takes is copied. `prefetch_to_device` would also move what the host is about to read."""
    batches = iter(dataset.prefetch(2))
    if device is None:
        yield from map(Batch, batches)
        return

    def fetch() -> Batch:
        tensors = next(batches)
        with tf.device(device):
            return Batch(
                tensors | tf.nest.map_structure(tf.identity, {name: tensors[name] for name in ("image", "targets")})
            )

    with ThreadPoolExecutor(1, "prefetch") as pool:
        coming = pool.submit(fetch)
        while True:
            batch, coming = coming.result(), pool.submit(fetch)
            yield batch
