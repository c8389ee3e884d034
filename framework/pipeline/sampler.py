"""Which record stands at each position of the endless training stream."""

from typing import Any

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.index.dataset import DatasetIndex
from framework.pipeline.keys import key_for

BLOCKS_PER_WINDOW = 16


class Sampler:
    """Each epoch is a fresh permutation of `members`. With `blocks`, it shuffles those, then within windows of them."""

    def __init__(self, members: np.ndarray, seed: int, blocks: np.ndarray | None = None) -> None:
        self.members, self._seed = members, seed
        self._members = tf.constant(members, tf.int32)
        self._blocks = None if blocks is None else np.unique(blocks, return_inverse=True)[1].astype(np.int32)

    def order(self, epoch: Tensor) -> Tensor:
        # Sorting random numbers, because `tf.random.experimental.index_shuffle` is not a permutation at every length.
        ranks = tf.random.stateless_uniform([len(self.members)], key_for(self._seed, "order", epoch), dtype=tf.float64)
        if self._blocks is not None:
            draws = tf.random.stateless_uniform([self._blocks.max() + 1], key_for(self._seed, "blocks", epoch))
            ranks += tf.cast(tf.gather(tf.argsort(draws), self._blocks) // BLOCKS_PER_WINDOW, tf.float64)
        return tf.gather(self._members, tf.argsort(ranks))

    def stream(self, start: int) -> Any:
        """A dataset of (position, record), from position `start` on."""
        length = len(self.members)

        def epoch_of(epoch: Tensor) -> Any:
            return tf.data.Dataset.from_tensor_slices(self.order(epoch))

        epochs = tf.data.Dataset.range(start // length, 2**62 // length)
        records = epochs.flat_map(tf.autograph.experimental.do_not_convert(epoch_of)).skip(start % length)
        return records.enumerate(start)

    def records_at(self, positions: range) -> list[int]:
        length = len(self.members)
        orders = {epoch: self.order(epoch).numpy() for epoch in {position // length for position in positions}}
        return [int(orders[position // length][position % length]) for position in positions]

    def any_record(self, key: Tensor) -> Tensor:
        return tf.gather(self._members, tf.random.stateless_uniform([], key, 0, len(self.members), tf.int32))


def epoch_members(index: DatasetIndex, balance: float) -> np.ndarray:
    """The training records. With `balance`, those that show a rare class are listed more than once."""
    train = index.indices("train")
    if not balance:
        return train
    pairs = index.class_uses()
    pairs = np.unique(pairs[np.isin(pairs[:, 0], train)], axis=0)
    showing = np.bincount(pairs[:, 1], minlength=1)
    repeats = np.ones(len(index))
    np.maximum.at(repeats, pairs[:, 0], (showing.max() / showing[pairs[:, 1]]) ** balance)
    return np.repeat(train, np.rint(repeats[train]).astype(int))


def blocks_of(index: DatasetIndex, members: np.ndarray, block: int) -> np.ndarray | None:
    """Which chunk of which file each member lies in."""
    if block == 1:
        return None
    return index.catalog.file_ids[members, 0].astype(np.int64) << 32 | index.catalog.rows[members] // block
