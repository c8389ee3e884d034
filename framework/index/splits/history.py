"""What a model has seen, and which records that rules out of its scores."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from framework.core.components import among
from framework.core.ranges import Range
from framework.index.catalog.catalog import Catalog
from framework.index.catalog.columns import Texts
from framework.index.pixels.copies import copies_of_earlier
from framework.index.pixels.thumbnails import Thumbnails
from framework.index.splits.name_groups import name_groups
from framework.index.splits.relations import Relations

SAME, COPY = "the same image as", "a re-saved, resized or augmented copy of"
GROUP, NAMED = "in the same group as", "by its name, of the same clip or original as"
_HOW = (SAME, COPY, GROUP, NAMED)


@dataclasses.dataclass(frozen=True)
class SeenRecords:
    """Enough to know them again without their files. Each array has a row for each."""

    names: Sequence[str] | Texts
    files: Sequence[str]  # where its image lay; empty unless it had a file to itself
    trained: np.ndarray  # otherwise it chose the checkpoint and the thresholds, as validation
    hashes: np.ndarray  # of the image
    groups: np.ndarray  # 0 for none
    thumbnails: Thumbnails

    @classmethod
    def by_hash(cls, names: Sequence[str], trained: Sequence[bool], hashes: Sequence[int]) -> "SeenRecords":
        groups = np.zeros(len(names), np.uint64)
        columns = np.array(trained, bool), np.array(hashes, np.uint64), groups
        return cls(names, [""] * len(names), *columns, Thumbnails.missing(len(names)))

    def __getitem__(self, rows: np.ndarray) -> "SeenRecords":
        names, files = ([texts[row] for row in rows.tolist()] for texts in (self.names, self.files))
        return SeenRecords(
            names, files, self.trained[rows], self.hashes[rows], self.groups[rows], self.thumbnails[rows]
        )

    def __add__(self, other: "SeenRecords") -> "SeenRecords":
        """What both hold is kept once, as the first has it."""
        is_known = among(other.hashes, self.hashes[self.trained])
        is_known |= among(other.hashes, self.hashes) & ~other.trained
        parts = self, other[np.flatnonzero(~is_known)]
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("trained", "hashes", "groups"))
        trained, hashes, groups = columns
        thumbnails = Thumbnails.joined([part.thumbnails for part in parts])
        return SeenRecords(
            [*self.names, *parts[1].names], [*self.files, *parts[1].files], trained, hashes, groups, thumbnails
        )


@dataclasses.dataclass(frozen=True)
class StoredSplits:
    fingerprint: str  # of the data that they are for
    splits: Sequence[str]  # of each record
    # Names and hashes, from the first release. It took other folders and lists for splits, so its fingerprints differ.
    records: Sequence[tuple[str, int]] = ()

    def are_for(self, fingerprint: str, catalog: Catalog) -> bool:
        if fingerprint == self.fingerprint:
            return True
        return bool(self.records) and self.records == list(zip(catalog.names, catalog.hashes.tolist(), strict=True))


@dataclasses.dataclass(frozen=True)
class History:
    """What earlier training has fixed about the data that a model is given now."""

    seen: SeenRecords = dataclasses.field(default_factory=lambda: SeenRecords.by_hash([], [], []))
    splits: StoredSplits | None = None
    is_finished: bool = False  # the weights are only used, so this data's train split is not seen for being that
    target_range: Range | None = None


@dataclasses.dataclass(frozen=True)
class Leaks:
    """For each record: a seen one that it is related to, and how."""

    twins: np.ndarray  # -1 for none. Past the records, they count on through the history's
    relations: np.ndarray
    names: tuple[Texts, Sequence[str] | Texts]

    @property
    def found(self) -> np.ndarray:
        return np.asarray(self.twins >= 0)

    def describe(self, record: int, split: str) -> str:
        twin, (here, earlier) = int(self.twins[record]), self.names
        if twin < len(here):
            return f"{_HOW[self.relations[record]]} {here[twin]} in {split}"
        return f"{_HOW[self.relations[record]]} {earlier[twin - len(here)]} in the run's {split} split"


class Exposure:
    """A split data set held against what the weights learn from it, and what they learnt before."""

    def __init__(self, relations: Relations, history: History, train: np.ndarray, val: np.ndarray) -> None:
        self._relations, self._catalog, self._earlier = relations, relations.reader.catalog, history.seen
        self._train, self._val = train & (not history.is_finished), val & (not history.is_finished)

    @functools.cached_property
    def to_training(self) -> Leaks:
        return self._leaks(self._train, np.flatnonzero(self._earlier.trained))

    @functools.cached_property
    def to_validation(self) -> Leaks:
        return self._leaks(self._val, np.flatnonzero(~self._earlier.trained))

    @functools.cached_property
    def before_this_training(self) -> Leaks:
        return self._leaks(np.zeros_like(self._train), np.flatnonzero(self._earlier.trained))

    @property
    def validated_before(self) -> np.ndarray:
        return among(self._catalog.pixel_hashes, self._earlier.hashes[~self._earlier.trained])

    def describe(self, record: int) -> str:
        if self.to_training.twins[record] >= 0:
            return self.to_training.describe(record, "train")
        return self.to_validation.describe(record, "val")

    def seen_records(self) -> SeenRecords:
        """All that the weights will have seen, for the run to keep."""
        catalog, records = self._catalog, np.flatnonzero(self._train | self._val)
        thumbnails = Thumbnails.of(self._relations.reader) if self._relations.near else Thumbnails.missing(len(catalog))
        names = catalog.names
        if len(records) < len(catalog):  # a copy of them all would be a large set's peak of memory
            thumbnails, names = thumbnails[records], Texts.of(itertools.compress(names, self._train | self._val))
        is_alone = (np.bincount(catalog.file_ids[:, 0] + 1, minlength=len(catalog.paths) + 1)[1:] == 1).tolist()
        paths = [*(path if alone else "" for path, alone in zip(catalog.paths, is_alone, strict=True)), ""]
        files = [paths[file_id] for file_id in catalog.file_ids[records, 0].tolist()]
        columns = self._train[records], catalog.pixel_hashes[records], catalog.groups[records]
        now = SeenRecords(names, files, *columns, thumbnails)
        return now + self._earlier if len(self._earlier.names) else now

    def _leaks(self, here: np.ndarray, rows: np.ndarray) -> Leaks:
        """From these records, and these rows of the history."""
        catalog, relations, earlier, count = self._catalog, self._relations, self._earlier[rows], len(here)
        twins, hows = np.where(here, np.arange(count), -1), np.zeros(count, np.int8)

        def enter(how: str, keys: np.ndarray, known: np.ndarray, their_twins: np.ndarray) -> None:
            known, first = np.unique(known, return_index=True)
            records = np.flatnonzero((twins < 0) & among(keys, known))
            twins[records], hows[records] = their_twins[first[known.searchsorted(keys[records])]], _HOW.index(how)

        for hashes in (catalog.pixel_hashes, catalog.hashes):  # the first release hashed the labels too
            enter(SAME, hashes, earlier.hashes, rows + count)
        seen = np.flatnonzero(twins >= 0)
        if 0 < len(seen) < count:
            enter(SAME, catalog.pixel_hashes, catalog.pixel_hashes[seen], twins[seen])
            for how, keys in ((COPY, relations.images), (GROUP, relations.groups), (NAMED, relations.named)):
                enter(how, keys, keys[seen], twins[seen])
        enter(GROUP, catalog.groups, earlier.groups[earlier.groups > 0], rows[earlier.groups > 0] + count)

        gone = np.flatnonzero(~(among(earlier.hashes, catalog.pixel_hashes) | among(earlier.hashes, catalog.hashes)))
        if len(gone) and relations.near and (twins < 0).any():
            absent = earlier[gone]
            pairs = copies_of_earlier(relations.reader, absent.thumbnails, absent.files)
            enter(COPY, relations.images, relations.images[pairs[:, 0]], rows[gone[pairs[:, 1]]] + count)
            names = [*catalog.names, *(f"(earlier)/{name}" for name in absent.names)]
            named = name_groups(names, np.append(relations.labels, np.full(len(gone), -1)))
            enter(NAMED, named[:count], named[count:], rows[gone] + count)
        return Leaks(twins, hows, (catalog.names, self._earlier.names))
