"""Reading on after a `PyDataset` raised. Importing this module imports Keras.

Keras reads one through a generator, which the first exception would end, and the epoch with it.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from keras.src.trainers.data_adapters.data_adapter_utils import NUM_BATCHES_FOR_TENSOR_SPEC, get_tensor_spec
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from framework.core.errors import DataError
from framework.core.lazy import keras
from framework.guard.datasets import Refusal, remember
from framework.guard.places import Raised
from framework.guard.streams import MOST_SKIPPED_IN_A_ROW, UnreadBatchError, pipeline_verdict
from framework.guard.verdict import Verdict


class _Catching(keras.utils.PyDataset):
    """Gives a verdict in place of a batch that raised. Unlike an exception, that does not stop the workers."""

    def __init__(self, batches: Any) -> None:
        super().__init__(batches.workers, batches.use_multiprocessing, batches.max_queue_size)
        self._batches = batches

    @property
    def num_batches(self) -> Any:
        return self._batches.num_batches

    def __getitem__(self, index: int) -> Any:
        try:
            return self._batches[index]
        except Exception as error:
            return pipeline_verdict(Raised.of(error), f"reading batch {index} of {type(self._batches).__name__}")

    def on_epoch_begin(self) -> None:
        self._batches.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self._batches.on_epoch_end()


class SkippingAdapter(PyDatasetAdapter):
    """`fit` takes this in place of the `PyDataset`."""

    def __init__(self, batches: Any, class_weight: Any = None, shuffle: bool = False) -> None:
        super().__init__(_Catching(batches), class_weight, shuffle)
        self._output_signature = get_tensor_spec(self._first_readable())

    def _first_readable(self) -> list[Any]:
        """Keras learns the shapes from the very first batches, which may be the bad ones."""
        count = self.py_dataset.num_batches
        indices = itertools.islice(itertools.count() if count is None else range(count), MOST_SKIPPED_IN_A_ROW + 1)
        batches, verdicts = list[Any](), list[Verdict]()
        for index in indices:
            batch = self._standardize_batch(self.py_dataset[index])
            (verdicts if isinstance(batch, Verdict) else batches).append(batch)
            if len(batches) == NUM_BATCHES_FOR_TENSOR_SPEC:
                break
        if batches:
            return batches
        if not verdicts:
            raise DataError("guard.fit was given a PyDataset that has no batches.")
        first = verdicts[0]
        raise DataError(
            f"none of the first {len(verdicts)} batches can be read: {first.summary}",
            first.advice,
            document=first.document(),
        )

    def _standardize_batch(self, batch: Any) -> Any:
        return batch if isinstance(batch, Verdict) else super()._standardize_batch(batch)

    def _get_iterator(self) -> Iterator[Any]:
        return map(_raise_if_unread, super()._get_iterator())  # a `map` outlives an exception


def _raise_if_unread(batch: Any) -> Any:
    if isinstance(batch, Verdict):
        remember(Refusal(batch, {}))
        raise UnreadBatchError(batch.summary)
    return batch
