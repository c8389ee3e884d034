"""Filling the cache of decoded frames. It needs no TensorFlow, so the scan can fill it with what it decodes."""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path

import numpy as np
import xxhash

from framework.core.errors import DataError
from framework.core.schema import NonNegative
from framework.index.dataset import DatasetIndex
from framework.index.pixels.passes import read_all
from framework.index.pixels.reading import Stacks
from framework.index.pixels.scan import scan_pixels
from framework.io.cache import cache_root, cached_folder, digest, entries_in, folder_bytes
from framework.io.shrinking import shrunk, shrunk_sizes
from framework.io.storage import shared_writer
from framework.sources.remote import BUDGET_GB

_ALIGNMENT = 64  # TensorFlow slices without copying only at such offsets


@dataclasses.dataclass(frozen=True, kw_only=True)
class CacheSettings:
    frames: bool = True
    """Keep decoded frames on disk when that saves a run time. This never changes a batch."""
    budget_gb: NonNegative = 20
    """For the frames of all sets together. The least recently used set goes first; what does not fit is decoded."""
    remote_gb: NonNegative = BUDGET_GB
    """For the copies of all buckets together. The least recently used goes first; a larger set is refused."""


class FrameCache:
    """A file for each field, with the frames end to end, and `offsets.npy`: where each starts, in values, or -1.

    What it holds does not depend on what the checks drop, or on what is held out of train.
    """

    def __init__(self, index: DatasetIndex, settings: CacheSettings, side: int | None) -> None:
        self._index, self._side, self._budget = index, side, settings.budget_gb * 1e9
        self._shapes = shrunk_sizes(index.shapes, side)
        wanted = np.flatnonzero((index.in_split("train") | index.in_split("val")) & index.readable & settings.frames)
        self._value_bytes = np.array([np.dtype(field.dtype).itemsize for field in index.fields])
        values = self._shapes[wanted].astype(np.int64).prod(-1) * [field.channels for field in index.fields]
        sizes = -(-values * self._value_bytes // _ALIGNMENT) * _ALIGNMENT
        fits = sizes.sum(1).cumsum() <= self._budget
        self.records, self._sizes = wanted[fits], sizes[fits]
        layout = [xxhash.xxh3_64_hexdigest(array.tobytes()) for array in (self.records, self._shapes[self.records])]
        self._key = digest(index.read.key, layout, side)

    @property
    def exists(self) -> bool:
        return (cache_root() / "frames" / self._key).is_dir()

    def folder(self, with_scan: bool = False) -> Path:
        """It is filled if need be: `with_scan`, by the scan's own pass over the pixels."""
        folder = cached_folder("frames", self._key, lambda draft: self._fill(draft, with_scan))
        os.utime(folder)
        return folder

    def _fill(self, folder: Path, with_scan: bool) -> None:
        _make_room(folder.parent, int(self._sizes.sum()), self._budget)
        index = self._index
        starts, written = np.full((len(index), len(index.fields)), -1, np.int64), np.zeros(len(index), bool)
        starts[self.records] = self._sizes.cumsum(0) - self._sizes
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(shared_writer(folder / str(slot))) for slot in range(len(index.fields))]

            def keep(records: np.ndarray, stacks: Stacks) -> None:
                wanted = (starts[records, 0] >= 0) & (index.shapes[records] == [s.shape[1:3] for s in stacks]).all(
                    (1, 2)
                )
                for run in _runs(records, wanted):
                    for write, start, stack in zip(files, starts[records[run.start]].tolist(), stacks, strict=True):
                        write(start, self._aligned(stack[run]).data)
                    written[records[run]] = True

            if with_scan:
                scan_pixels(index.read, keep)
            # A record that fails here stays out of the cache, and fails by name when a step reaches it.
            read_all("cache", index.read, self.records[~written[self.records]], keep, fail=lambda *_: None)
        np.save(folder / "offsets.npy", np.where(written[:, None], starts // self._value_bytes, -1))

    def _aligned(self, stack: np.ndarray) -> np.ndarray:
        """As they lie in the file."""
        if self._side:
            stack = np.array([shrunk(pixels, self._side) for pixels in stack])
        rows = np.ascontiguousarray(stack).reshape(len(stack), -1).view(np.uint8)
        spare = -rows.shape[1] % _ALIGNMENT
        return np.pad(rows, [(0, 0), (0, spare)]) if spare else rows


def _runs(records: np.ndarray, wanted: np.ndarray) -> list[slice]:
    """Of the wanted records that follow one another, and so take one write."""
    places = np.flatnonzero(wanted)
    runs = np.split(places, np.flatnonzero(np.diff(records[places]) != 1) + 1)
    return [slice(run[0], run[-1] + 1) for run in runs if len(run)]


def _make_room(shelf: Path, needed: int, budget: float) -> None:
    sets = sorted(entries_in(shelf), key=lambda path: path.stat().st_mtime)
    while sets and sum(map(folder_bytes, sets)) + needed > budget:
        shutil.rmtree(sets.pop(0), ignore_errors=True)  # a run that has it mapped keeps it until it ends
    if needed > shutil.disk_usage(shelf).free / 2:
        raise DataError(f"it would take {needed / 1e9:.1f} GB, over half of the free disk. Lower cache.budget_gb.")
