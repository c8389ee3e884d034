"""Which record stands at each position of the endless training stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.index.dataset import DatasetIndex
from framework.pipeline.keys import key_for

BLOCKS_PER_WINDOW = 16


class Quota(NamedTuple):
    """A set's part of an epoch."""

    name: str
    start: int  # of its records among the members
    length: int
    drawn: int  # how many of the epoch's places it fills


class Sampler:
    """Each epoch is a fresh permutation of `members`. With `blocks`, it shuffles those, then within windows of them.

    With `quotas`, each set fills its places by going round its members, from where it stopped the epoch before.
    """

    def __init__(
        self, members: np.ndarray, seed: int, blocks: np.ndarray | None = None, quotas: Sequence[Quota] = ()
    ) -> None:
        self.members, self._seed = members, seed
        self._quotas = quotas if any(quota.drawn != quota.length for quota in quotas) else ()
        self._members = tf.constant(members, tf.int32)
        self._blocks = None if blocks is None else np.unique(blocks, return_inverse=True)[1].astype(np.int32)

    def order(self, epoch: Tensor) -> Tensor:
        # Sorting random numbers, because `tf.random.experimental.index_shuffle` is not a permutation at every length.
        ranks = tf.random.stateless_uniform([len(self.members)], key_for(self._seed, "order", epoch), dtype=tf.float64)
        places = tf.concat([self._round(quota, epoch) for quota in self._quotas], 0) if self._quotas else None
        if self._blocks is not None:
            blocks = self._blocks if places is None else tf.gather(self._blocks, places)
            draws = tf.random.stateless_uniform([self._blocks.max() + 1], key_for(self._seed, "blocks", epoch))
            ranks += tf.cast(tf.gather(tf.argsort(draws), blocks) // BLOCKS_PER_WINDOW, tf.float64)
        return tf.gather(self._members, tf.argsort(ranks) if places is None else tf.gather(places, tf.argsort(ranks)))

    def _round(self, quota: Quota, epoch: Tensor) -> Tensor:
        draws = tf.random.stateless_uniform(
            [quota.length], key_for(self._seed, f"set {quota.name}", 0), dtype=tf.float64
        )
        turns = tf.cast(epoch, tf.int64) * quota.drawn + tf.range(quota.drawn, dtype=tf.int64)
        return quota.start + tf.gather(tf.argsort(draws), turns % quota.length)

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
        if not self._quotas:
            return tf.gather(self._members, tf.random.stateless_uniform([], key, 0, len(self.members), tf.int32))
        _, starts, lengths, drawn = zip(*self._quotas, strict=True)
        place, within = tf.unstack(tf.random.stateless_uniform([2], key, 0, 2**62, tf.int64))
        chosen = tf.reduce_sum(tf.cast(place % len(self.members) >= np.cumsum(drawn), tf.int32))
        return tf.gather(
            self._members, tf.gather(np.array(starts), chosen) + within % tf.gather(np.array(lengths), chosen)
        )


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


def set_quotas(index: DatasetIndex, members: np.ndarray) -> list[Quota]:
    """For each set of a mixture that has members. Weights divide an epoch anew, and leave its length as it is."""
    spans = {name: members.searchsorted([span.start, span.stop]).tolist() for name, span in index.set_records.items()}
    quotas = [Quota(name, start, end - start, end - start) for name, (start, end) in spans.items() if end > start]
    if not (index.weights and quotas):
        return quotas
    weights = np.array([index.weights[quota.name] for quota in quotas])
    exact = weights / weights.sum() * len(members)
    drawn = np.maximum(np.floor(exact), 1)
    while excess := np.sign(drawn.sum() - len(members)):  # the largest remainders, and one place at least for each
        drawn[np.where(drawn - excess > 0, excess * (drawn - exact), -np.inf).argmax()] -= excess
    return [quota._replace(drawn=int(number)) for quota, number in zip(quotas, drawn, strict=True)]


def blocks_of(index: DatasetIndex, members: np.ndarray, block: int) -> np.ndarray | None:
    """Which chunk of which file each member lies in."""
    if block == 1:
        return None
    return index.catalog.file_ids[members, 0].astype(np.int64) << 32 | index.catalog.rows[members] // block
