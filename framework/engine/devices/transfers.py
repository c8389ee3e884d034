"""Few transfers between the host and a GPU, and none in the thread that launches its work.

TensorFlow makes each copy, in either direction, wait for all the kernels that are queued. If the launching thread
waited with it, the device would run dry.
"""

import collections
import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import numpy as np

from framework.core.lazy import tf

T = TypeVar("T")


def downloaded(structure: T) -> T:
    """With NumPy arrays for its tensors. Those of one device and dtype come in one transfer."""
    leaves = tf.nest.flatten(structure)
    groups: dict[Any, list[int]] = collections.defaultdict(list)
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, tf.Tensor):
            groups[leaf.device, leaf.dtype].append(place)
    for (device, _), places in groups.items():
        tensors = [leaves[place] for place in places]
        with tf.device(device):
            joined = tf.concat([one if one.ndim == 1 else tf.reshape(one, [-1]) for one in tensors], 0).numpy()
        ends = np.cumsum([tensor.shape.num_elements() for tensor in tensors])
        for place, tensor, values in zip(places, tensors, np.split(joined, ends[:-1]), strict=True):
            leaves[place] = values.reshape(tensor.shape)
    return tf.nest.pack_sequence_as(structure, leaves)


@dataclasses.dataclass
class _Group(Generic[T]):
    sources: list[Callable[[], T]] = dataclasses.field(default_factory=list)
    arrays: Future[list[T]] | None = None


class Downloads(Generic[T]):
    """Small results, which a thread brings to the host `together` at a time."""

    def __init__(self) -> None:
        self._thread, self._open = ThreadPoolExecutor(1, "downloads"), _Group[T]()

    def add(self, source: Callable[[], T], together: int) -> Callable[[], T]:
        """`source` waits for some tensors. Returns a function that waits for their values, and hurries them."""
        group, place = self._open, len(self._open.sources)
        group.sources.append(source)
        if len(group.sources) >= together:
            self._started(group)
        return lambda: self._started(group).result()[place]

    def discard(self) -> None:
        """Forget those that are not on their way yet."""
        self._open = _Group()

    def _started(self, group: _Group[T]) -> Future[list[T]]:
        if group.arrays is None:
            self._open, sources, group.sources = _Group(), group.sources, []
            group.arrays = self._thread.submit(lambda: downloaded([source() for source in sources]))
        return group.arrays
