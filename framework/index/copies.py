"""Which records show the same image. Thumbnails propose a few neighbours each, and the pixels decide."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from framework.core.cache import cached_folder, digest
from framework.core.console import progress
from framework.core.errors import RecordError
from framework.core.parallel import thread_map
from framework.index.catalog import Flag
from framework.index.likeness import CELLS, SIDE, STEPS, are_copies
from framework.index.pixels import PixelFacts, scan_pixels
from framework.index.reading import ImageReader

_TREES, _LEAF, _NEIGHBOURS = 6, 128, 2
_CORRELATION = 0.95  # of two thumbnails, below which they are not worth a closer look


def originals(readers: Sequence[ImageReader], near: bool) -> np.ndarray:
    """For the records of these sets, numbered on from one set to the next: the first that shows the same image."""
    hashes = np.concatenate([reader.catalog.pixel_hashes for reader in readers])
    readable = np.flatnonzero(~np.concatenate([reader.catalog.flagged(Flag.UNREADABLE) for reader in readers]))
    _, first, inverse = np.unique(hashes[readable], return_index=True, return_inverse=True)
    exact = np.arange(len(hashes), dtype=np.int32)
    exact[readable] = readable[first[inverse]]
    if not near:
        return exact

    def fill(folder: Path) -> None:
        np.save(folder / "pairs.npy", _near_copies(_Pool.of(readers), readable[first]))

    key = digest("copies", [reader.key for reader in readers])
    return np.asarray(joined(len(exact), np.load(cached_folder("scan", key, fill) / "pairs.npy"))[exact])


def joined(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest that a chain of pairs links it to."""
    lowest = np.arange(count, dtype=np.int32)
    while (lowest[pairs[:, 0]] != lowest[pairs[:, 1]]).any():
        roots = lowest[pairs]
        np.minimum.at(lowest, roots.max(1), roots.min(1))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest


@dataclasses.dataclass(frozen=True)
class _Pool:
    readers: Sequence[ImageReader]
    thumbnails: np.ndarray
    tones: np.ndarray
    slack: np.ndarray  # how far saving or resizing may move a cell of the thumbnail

    @classmethod
    def of(cls, readers: Sequence[ImageReader]) -> "_Pool":
        facts = list(map(scan_pixels, readers))
        thumbnails = facts[0].thumbnails if len(facts) == 1 else np.concatenate([own.thumbnails for own in facts])
        slack = np.concatenate(list(map(_slack, readers, facts)))
        return cls(readers, thumbnails, np.concatenate([own.tones for own in facts]), slack)

    def inputs(self, record: int) -> list[np.ndarray]:
        for reader in self.readers:
            if record < len(reader.catalog):
                break
            record -= len(reader.catalog)
        return [pixels for pixels, field in zip(reader(record), reader.fields, strict=True) if field.role == "input"]

    def cells(self, records: np.ndarray) -> np.ndarray:
        return np.asarray(self.thumbnails[records] * self.tones[records, 1:] / STEPS + self.tones[records, :1])


def _slack(reader: ImageReader, facts: PixelFacts) -> np.ndarray:
    cell = np.maximum(reader.catalog.shapes[:, 0, :2].min(1) / SIDE, 1)
    level = 1 if reader.fields[0].dtype == "uint8" else np.ptp(facts.bounds[:, 0].astype(np.float64), axis=1) / 255
    return np.asarray(level * (2 + 50 / cell) + facts.tones[:, 1] / STEPS)


def _near_copies(pool: _Pool, records: np.ndarray) -> np.ndarray:
    def confirmed(pairs: list[list[int]]) -> list[list[int]]:
        try:
            own = pool.inputs(pairs[0][0])
            return [pair for pair in pairs if all(map(are_copies, own, pool.inputs(pair[1])))]
        except (RecordError, OSError):  # it went since the scan, and the step that meets it will say so
            return []

    candidates = _candidates(pool, records[np.isfinite(pool.tones[records]).all(1)])
    by_record = (list(own) for _, own in itertools.groupby(map(np.ndarray.tolist, candidates), lambda pair: pair[0]))
    found = itertools.chain.from_iterable(progress("copies", thread_map(confirmed, by_record)))
    return np.array(list(found), np.int32).reshape(-1, 2)


def _candidates(pool: _Pool, records: np.ndarray) -> np.ndarray:
    """Sorted pairs: each record with the nearest of those that share a leaf with it in some tree."""
    nearest = np.full((len(pool.tones), _NEIGHBOURS), -1, np.int32)
    gaps = np.full(nearest.shape, np.inf, np.float32)
    random = np.random.RandomState(0)
    for _ in range(_TREES if len(records) > _LEAF else 1):
        for leaf in _leaves(pool.thumbnails, records, random):
            for own, other, gap in _neighbours(pool, leaf):
                better = (gap < gaps[own].max(1)) & (nearest[own] != other[:, None]).all(1)
                own, worst = own[better], gaps[own[better]].argmax(1)
                nearest[own, worst], gaps[own, worst] = other[better], gap[better]
    rows, places = np.nonzero(nearest >= 0)
    return np.unique(np.sort(np.stack([rows, nearest[rows, places]], 1)), axis=0)


def _leaves(thumbnails: np.ndarray, records: np.ndarray, random: np.random.RandomState) -> Iterator[np.ndarray]:
    """A random projection tree: halve the records along a random direction, again and again."""
    if len(records) <= _LEAF:
        yield records
        return
    direction = random.standard_normal(CELLS).astype(np.float32)
    chunks = np.array_split(records, len(records) // 16384 + 1)
    order = np.argsort(np.concatenate([thumbnails[chunk] @ direction for chunk in chunks]), kind="stable")
    cut = int(len(records) * random.uniform(0.4, 0.6))
    for half in (order[:cut], order[cut:]):
        yield from _leaves(thumbnails, np.sort(records[half]), random)


def _neighbours(pool: _Pool, leaf: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Records, their nearest in the leaf and the gaps between them, where those are small. Then the next nearest."""
    shapes = pool.thumbnails[leaf].astype(np.float32)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    alike = shapes @ shapes.T > _CORRELATION
    np.fill_diagonal(alike, False)
    close = np.flatnonzero(alike.any(1))
    leaf, alike = leaf[close], alike[np.ix_(close, close)]
    cells = pool.cells(leaf).astype(np.float64)
    squares = (cells**2).sum(1)
    distances = np.where(alike, squares[:, None] + squares - 2 * cells @ cells.T, np.inf)
    for others in np.argsort(distances, kind="stable").T[:_NEIGHBOURS]:
        gaps = abs(cells - cells[others]).max(1) / np.maximum(pool.slack[leaf], pool.slack[leaf[others]])
        small = alike[np.arange(len(leaf)), others] & (gaps <= 1)
        yield leaf[small], leaf[others[small]], gaps[small]
