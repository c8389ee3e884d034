"""Batches from a disk that may fail for a moment."""

from collections.abc import Callable, Iterator

from framework.io.retrying import Retrier
from framework.pipeline.batch import Batch
from framework.pipeline.decoding import is_read_failure


class RetryingStream:
    """After any error it starts anew: tf.data would go on in the middle of the batch that failed."""

    def __init__(self) -> None:
        self._batches: Iterator[Batch] | None = None
        self._retried = Retrier()

    def next(self, start: Callable[[], Iterator[Batch]]) -> Batch:
        """`start` gives the batches from this one on."""

        def attempt() -> Batch:
            batches, self._batches = self._batches or start(), None
            batch, self._batches = next(batches), batches
            return batch

        return self._retried(attempt, is_read_failure)
