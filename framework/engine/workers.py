"""The worker processes of one run. Each takes every decision itself, from facts that they share."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.core.errors import WorkerLostError
from framework.core.lazy import Tensor, tf
from framework.pipeline.batch import Batch

_SHARED = ("records", "hash", "pixels", "class_counts", "is_valid", "lost", "weight")


class WorkerGroup:
    """Of one process, unless it is given a strategy."""

    def __init__(self, strategy: Any = None, rank: int = 0, size: int = 1) -> None:
        self._strategy, self.rank, self.size = strategy, rank, size
        self._gathered = tf.function(self._gather, autograph=False)

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self._gathered({"flag": tf.constant([flag])})["flag"].numpy().any())

    def joined(self, share: Batch | None) -> Batch | None:
        """What is known of the global batch, around this worker's share of it. None if any share is missing."""
        if self.size == 1:
            return share
        if self.any(share is None) or share is None:
            return None
        tensors: Any = share.tensors
        whole = self._gathered({name: tensors[name] for name in _SHARED} | {"count": tensors["targets"]["count"]})
        return Batch(whole | {"targets": {"count": whole["count"]}}, share)

    def _gather(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each worker fills its own row of a table of zeros, and the tables are summed. float64 holds every value."""
        flat = tf.concat([tf.reshape(tf.cast(values, tf.float64), [-1]) for values in tensors.values()], 0)
        table = tf.pad(flat[None], [[self.rank, self.size - self.rank - 1], [0, 0]])
        strategy, local = self._strategy, len(self._strategy.extended.worker_devices)
        tables = strategy.experimental_distribute_values_from_function(
            lambda context: tf.zeros_like(table) if context.replica_id_in_sync_group % local else table
        )
        copies = strategy.run(tf.identity, (tables,))
        columns = tf.split(
            strategy.reduce("sum", copies, None), [int(np.prod(values.shape)) for values in tensors.values()], 1
        )
        return {
            name: tf.cast(tf.reshape(column, [self.size * values.shape[0], *values.shape[1:]]), values.dtype)
            for (name, values), column in zip(tensors.items(), columns, strict=True)
        }

    @contextlib.contextmanager
    def watched(self, advice: str) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            lost = (
                tf.errors.UnavailableError,
                tf.errors.DeadlineExceededError,
                tf.errors.AbortedError,
                tf.errors.CancelledError,
            )
            if self.size == 1 or not isinstance(error, lost):
                raise
            raise WorkerLostError(
                f"another worker has died or does not answer ({type(error).__name__}).", advice
            ) from None
