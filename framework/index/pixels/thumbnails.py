"""Pairs of images that may be copies, found from their thumbnails in about linear time."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from framework.index.pixels.likeness import CELLS, SIDE, STEPS, TURNS, turned
from framework.index.pixels.reading import ImageReader
from framework.index.pixels.scan import scan_pixels

_TREES, _LEAF, _NEIGHBOURS = 6, 128, 2
_FEWEST_RIVALS = 4
_CHUNK = 1024  # records
_FINE = 60_000  # steps of a spectrum's uint16, to a length of 1
# Correlations of two thumbnails: worth a closer look; so, despite a change of tone; and enough without a look.
_ALIKE, _ALIKE_IF_RETONED, _CERTAIN = 0.95, 0.98, 0.997
_STANDS_OUT = 0.1  # or so little as far from the record as the next most alike
_UNTURNED = 1e-3  # added to a correlation, so that a symmetric picture is not turned
_WAVES = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) / SIDE)
_TURNED_CELLS = np.stack([turned(np.arange(CELLS).reshape(SIDE, SIDE), turn).ravel() for turn in range(TURNS)])


@dataclasses.dataclass(frozen=True)
class Thumbnails:
    """Each array has a row for each record."""

    cells: np.ndarray  # int8, with the mean and deviation taken out
    tones: np.ndarray  # that mean and deviation; NaN where there is no thumbnail
    slack: np.ndarray  # how far saving or resizing may move a cell, in pixel values

    @classmethod
    def of(cls, reader: ImageReader) -> "Thumbnails":
        facts = scan_pixels(reader)
        cell = np.maximum(reader.catalog.shapes[:, 0, :2].min(1) / SIDE, 1)
        level = 1 if reader.fields[0].dtype == "uint8" else np.ptp(facts.bounds[:, 0].astype(np.float64), axis=1) / 255
        return cls(facts.thumbnails, facts.tones, level * (2 + 50 / cell) + facts.tones[:, 1] / STEPS)

    @classmethod
    def missing(cls, count: int) -> "Thumbnails":
        return cls(np.zeros((count, CELLS), np.int8), np.full((count, 2), np.nan), np.full(count, np.nan))

    @classmethod
    def joined(cls, parts: Sequence["Thumbnails"]) -> "Thumbnails":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("cells", "tones", "slack")))

    def __getitem__(self, rows: np.ndarray) -> "Thumbnails":
        return Thumbnails(self.cells[rows], self.tones[rows], self.slack[rows])

    @property
    def exists(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.tones).all(1))

    def candidates(self, records: np.ndarray) -> np.ndarray:
        """Sorted rows of (record, a later record, the turn of that one), for the pixels to decide."""
        return np.unique(self._nearest(records[self.exists[records]], None), axis=0)

    def copies_in(self, others: "Thumbnails") -> np.ndarray:
        """Rows of (record, one of the others, its turn), by a stricter limit, since the others' pixels may be gone."""
        both, count = Thumbnails.joined([self, others]), len(self.cells)
        pairs = both._nearest(np.flatnonzero(both.exists), np.arange(len(both.cells)) >= count)
        return np.asarray(pairs - [0, count, 0])

    def _nearest(self, records: np.ndarray, sides: np.ndarray | None) -> np.ndarray:
        """Each record with the most alike of those that share a leaf with it in some tree."""
        nearest = np.full((len(self.cells), _NEIGHBOURS), -1, np.int32)
        turns, likeness = np.zeros_like(nearest), np.zeros(nearest.shape, np.float32)
        random = np.random.RandomState(0)
        trees = (self._leaves(records, random) for _ in range(_TREES if len(records) > _LEAF else 1))
        with threadpool_limits(1, "blas"):  # on a busy machine, threads that share so small a product mostly wait
            for leaf in itertools.chain.from_iterable(trees):
                hopeful = self._hopeful(leaf) if sides is None else leaf
                for rows, others, turn, alike in self._neighbours(hopeful, sides):
                    better = (alike > likeness[rows].min(1)) & (nearest[rows] != others[:, None]).all(1)
                    slots = rows[better], likeness[rows[better]].argmin(1)
                    nearest[slots], turns[slots], likeness[slots] = others[better], turn[better], alike[better]
        rows, places = np.nonzero(nearest >= 0)
        others, turn = nearest[rows, places], turns[rows, places]
        turn = np.where(rows < others, turn, _UNDOING[turn])
        return np.stack([np.minimum(rows, others), np.maximum(rows, others), turn], 1)

    @functools.cached_property
    def _spectra(self) -> np.ndarray:
        """The strength of each low frequency, which no flip or quarter turn changes."""
        waves = _WAVES[: SIDE // 2].astype(np.float32)
        basis, (upper, lower) = np.kron(waves, waves).T, _mirrored_pairs(SIDE // 2)
        spectra = np.empty((len(self.cells), len(upper)), np.float32)
        for start in range(0, len(spectra), _CHUNK):
            strengths = abs(self.cells[start : start + _CHUNK].astype(np.float32) @ basis)
            spectra[start : start + _CHUNK] = strengths[:, upper] + strengths[:, lower]
        return spectra

    @functools.cached_property
    def _whole_spectra(self) -> np.ndarray:
        """Of all frequencies, rounded up. The product of two is at least their images' correlation, under any turn."""
        waves = (_WAVES / np.linalg.norm(_WAVES, axis=1, keepdims=True)).astype(np.float32)
        basis, (upper, lower) = np.kron(waves, waves), _mirrored_pairs(SIDE)
        spectra = np.empty((len(self.cells), len(upper)), np.uint16)
        for start in range(0, len(spectra), _CHUNK):
            powers = np.square(basis @ self.cells[start : start + _CHUNK].astype(np.float32).T)
            powers = powers[upper] + powers[lower] * (upper != lower)[:, None]
            spectra[start : start + _CHUNK] = np.ceil(_FINE * np.sqrt(powers / np.maximum(powers.sum(0), 1))).T
        return spectra

    def _leaves(self, records: np.ndarray, random: np.random.RandomState) -> Iterator[np.ndarray]:
        """A random projection tree: halve the records along a random direction, again and again."""
        if len(records) <= _LEAF:
            yield records
            return
        direction = np.asarray(random.standard_normal(self._spectra.shape[1]), np.float32)
        places = self._spectra.take(records, 0) @ direction
        cut = int(len(records) * random.uniform(0.4, 0.6))
        middle = np.partition(places, cut)[cut]
        is_low = places < middle
        is_low[np.flatnonzero(places == middle)[: cut - np.count_nonzero(is_low)]] = True
        for half in (is_low, ~is_low):
            yield from self._leaves(np.sort(records.compress(half)), random)

    def _hopeful(self, leaf: np.ndarray) -> np.ndarray:
        """Those that could be alike enough to another. That is quicker to tell than to try every turn."""
        spectra = self._whole_spectra.take(leaf, 0).astype(np.float32)
        at_most = spectra @ spectra.T
        np.fill_diagonal(at_most, 0)
        return np.asarray(leaf[at_most.max(0, initial=0) > (_ALIKE - 2 * _UNTURNED) * _FINE**2])

    def _neighbours(self, leaf: np.ndarray, sides: np.ndarray | None) -> Iterator[tuple[np.ndarray, ...]]:
        """Records, their nearest in the leaf, its turn and their correlation. Then the next nearest."""
        if len(leaf) < 2:
            return
        cells = self.cells[leaf].astype(np.float32)
        shapes = cells / np.linalg.norm(cells, axis=1, keepdims=True)
        by_turn = np.stack([shapes @ shapes[:, order].T for order in _TURNED_CELLS])
        by_turn[0] += _UNTURNED
        correlations = by_turn.max(0)
        np.fill_diagonal(correlations, 0)
        runners_up = np.sort(correlations)[:, -2]
        if sides is not None:
            correlations[sides[leaf][:, None] == sides[leaf]] = 0
        close = np.flatnonzero((correlations > _ALIKE).any(1))
        for others in np.argsort(-correlations[close], kind="stable").T[:_NEIGHBOURS]:
            alike, turn = correlations[close, others], by_turn[:, close, others].argmax(0)
            one, other = self[leaf[close]], self[leaf[others]]
            slack = np.maximum(one.slack / one.tones[:, 1], other.slack / other.tones[:, 1]) * STEPS
            gaps = abs(cells[close] - np.take_along_axis(cells[others], _TURNED_CELLS[turn], 1)).max(1)
            if sides is None:
                retoned = abs(one.tones - other.tones).max(1) > np.maximum(one.slack, other.slack)
                kept = ((alike > _ALIKE) & (gaps <= slack)) | ((alike > _ALIKE_IF_RETONED) & retoned)
            else:
                stands_out = (alike > _ALIKE) & (1 - alike < _STANDS_OUT * (1 - runners_up[close]))
                kept = ((alike > _CERTAIN) | (stands_out & (len(leaf) >= _FEWEST_RIVALS))) & (gaps <= slack)
            yield leaf[close[kept]], leaf[others[kept]], turn[kept], alike[kept]


def _mirrored_pairs(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The places in a flattened square that its diagonal swaps, each pair once."""
    rows, columns = np.triu_indices(side)
    return rows * side + columns, columns * side + rows


_UNDOING = np.array([(order.argsort() == _TURNED_CELLS).all(1).argmax() for order in _TURNED_CELLS])
