"""Which records are related, so that a model that has seen one has an unfair start on the others."""

import functools
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import xxhash

from framework.core.components import joined
from framework.index.pixels.copies import originals
from framework.index.pixels.reading import ImageReader
from framework.index.pixels.thumbnails import Thumbnails
from framework.index.splits.name_groups import name_groups
from framework.io.cache import cached_folder, digest
from framework.io.paths import natural_order

_SHORTEST_SEQUENCE = 8
_CLOSE = 0.6  # how far a frame is from the next, against two frames picked at random
_MOST_OF_A_CLASS, _STRETCHES = 0.6, 10


class Relations:
    """Each array is equal for related records. Without `near`, no image is decoded and no name is read."""

    def __init__(self, reader: ImageReader, labels: np.ndarray, near: bool) -> None:
        self.reader, self.labels, self.near = reader, labels, near

    @functools.cached_property
    def images(self) -> np.ndarray:
        return originals(self.reader, self.near)

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """As the labels state them."""
        stated = self.reader.catalog.groups
        return np.where(stated > 0, firsts(stated), np.arange(len(stated)))

    @functools.cached_property
    def named(self) -> np.ndarray:
        return self._cached("named", lambda: name_groups(self.reader.catalog.names, self.labels))

    @functools.cached_property
    def sequences(self) -> np.ndarray:
        """Frames that follow one another by name and look it."""
        return self._cached("sequences", self._sequences)

    def units(self, records: np.ndarray) -> np.ndarray:
        """Of these records, which must stay together. Title cards that all clips share do not make them one."""
        groups = [self.groups, self.named, self.sequences]
        units = linked([*groups, self.images], records)
        return units if units.any() or not self.are_grouped(records) else linked(groups, records)

    def are_grouped(self, records: np.ndarray) -> bool:
        relations = self.groups, self.named, self.sequences
        return any(np.bincount(keys[records]).max(initial=0) > 1 for keys in relations)

    def _cached(self, name: str, find: Callable[[], np.ndarray]) -> np.ndarray:
        if not self.near:
            return np.arange(len(self.labels))
        key = digest(name, self.reader.key, hash_of(self.labels), hash_of(self.reader.catalog.name_hashes))
        folder = cached_folder("scan", key, lambda draft: np.save(draft / "groups.npy", find()))
        return np.asarray(np.load(folder / "groups.npy"))

    def _sequences(self) -> np.ndarray:
        catalog, thumbnails = self.reader.catalog, Thumbnails.of(self.reader)
        folders, sequences = defaultdict[tuple[str, int], list[int]](list), np.arange(len(catalog))
        names, records = list(catalog.names), np.flatnonzero(thumbnails.exists & (catalog.groups == 0))
        for record, label in zip(records.tolist(), self.labels[records].tolist(), strict=True):
            folders[names[record].rpartition("/")[0], label].append(record)
        labels, sizes = np.unique(self.labels, return_counts=True)
        for (_, label), members in folders.items():
            if len(members) < _SHORTEST_SEQUENCE:
                continue
            frames = np.array(sorted(members, key=lambda record: natural_order(names[record])))
            for run in _runs(frames, thumbnails):
                # Where one clip is all that there is, stretches of it are the best that can be held out.
                is_all = len(run) > _MOST_OF_A_CLASS * sizes[labels.searchsorted(label)]
                for stretch in np.array_split(run, min(_STRETCHES, len(run)) if is_all else 1):
                    sequences[stretch] = stretch.min()
        return sequences


def _runs(frames: np.ndarray, thumbnails: Thumbnails) -> list[np.ndarray]:
    def steps(order: np.ndarray) -> np.ndarray:
        chunks = (thumbnails.cells[order[start : start + 513]] for start in range(0, len(order) - 1, 512))
        changes = (np.diff(cells.astype(np.float32), axis=0) for cells in chunks)
        return np.sqrt(np.concatenate([np.vecdot(change, change) for change in changes]))

    apart = np.percentile(steps(np.random.RandomState(0).permutation(frames)), 75)
    are_close = steps(frames) < _CLOSE * apart
    by_chance = (steps(np.random.RandomState(1).permutation(frames)) < _CLOSE * apart).mean()
    if are_close.mean() < max(0.4, by_chance + 0.25):
        return []
    return [run for run in np.split(frames, np.flatnonzero(~are_close) + 1) if len(run) > 1]


def firsts(keys: np.ndarray) -> np.ndarray:
    """For each entry, the place of the first with its key."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def linked(relations: list[np.ndarray], records: np.ndarray) -> np.ndarray:
    """For each of these records, the place among them of the first that any chain of relations leads to."""
    places = np.arange(len(records))
    return joined(len(records), np.concatenate([np.stack([places, firsts(keys[records])], 1) for keys in relations]))


def hash_of(values: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(values).data)
