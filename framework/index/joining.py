"""The records of several sets, numbered on from one set to the next, and their pixels in one form."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import xxhash

from framework.core.ranges import Range, span
from framework.index.catalog.catalog import Catalog
from framework.index.catalog.columns import Texts
from framework.index.catalog.objects import Objects
from framework.index.dataset import DatasetIndex
from framework.index.pixels.image_specs import ImageSpec
from framework.index.pixels.reading import ImageReader, PartReader, Stacks, as_one_image
from framework.index.splits.dealing import rehashed
from framework.io import images
from framework.io.cache import digest
from framework.io.masks import BAD_MASK_VALUE, MaskKind
from framework.sources.base import Payload

_AS_THEY_ARE = "stamps rows pixel_hashes answer_hashes hashes lengths flags shapes turned declared bounds"


def starts_of(lengths: Iterable[int]) -> list[int]:
    """Where each part starts, and where the last ends."""
    return [0, *itertools.accumulate(lengths)]


def joined_splits(parts: Iterable[tuple[list[str], np.ndarray]]) -> tuple[list[str], np.ndarray]:
    names: dict[str, int] = {}
    columns = [
        np.array([names.setdefault(name, len(names)) for name in splits], np.int16)[ids] for splits, ids in parts
    ]
    return list(names), np.concatenate(columns)


class JoinedCatalog(Catalog):
    """Held in memory. Its labels are class numbers and its boxes are corners in pixels, whatever the files hold."""

    def __init__(self, sets: Mapping[str, DatasetIndex]) -> None:
        parts, catalogs = list(sets.values()), [part.catalog for part in sets.values()]
        starts, salts = starts_of(map(len, parts)), [xxhash.xxh3_64_intdigest(name.encode()) for name in sets]
        self.folder, self.remarks = Path(digest([one.folder.name for one in catalogs])), []
        for column in [*_AS_THEY_ARE.split(), "mask_counts", "stored_values"]:
            setattr(self, column, np.concatenate([getattr(one, column) for one in catalogs]))
        for column in ("tag_records", "mask_records"):
            setattr(self, column, np.concatenate([getattr(one, column) + starts[n] for n, one in enumerate(catalogs)]))

        self.names = Texts.of(f"{name}/{record}" for name, part in sets.items() for record in part.names)
        self.name_hashes = np.concatenate([rehashed(one.name_hashes, salts[n]) for n, one in enumerate(catalogs)])
        self.groups = np.concatenate([one.groups for one in catalogs])  # one patient may be in several sets
        self.group_names = Texts.of(group for one in catalogs for group in one.group_names)
        self.paths = Texts.of(path for one in catalogs for path in one.paths)
        files = starts_of(len(one.paths) for one in catalogs)
        self.file_ids = np.concatenate(
            [np.where(one.file_ids < 0, one.file_ids, one.file_ids + files[n]) for n, one in enumerate(catalogs)]
        )
        splits, self.splits = joined_splits((one.notes["splits"], one.splits) for one in catalogs)

        self.labels = np.concatenate([part.labels for part in parts])
        self.objects = Objects.joined([part.objects for part in parts], starts)
        self.tag_labels = np.concatenate([part.tag_classes for part in parts])
        found = [part.classes_in(part.masks.found if part.masks else part.catalog.mask_values) for part in parts]
        self.mask_values = self.mask_colours = np.concatenate(found)
        self.mask_kinds = np.full(len(self.mask_values), MaskKind.GREY, np.uint8)

        stored = list(dict.fromkeys(name for one in catalogs for name in one.notes["stored"]))
        entries = [one.stored_entries + np.array([starts[n], 0, 0]) for n, one in enumerate(catalogs)]
        for one, rows in zip(catalogs, entries, strict=True):
            rows[:, 1] = np.array([stored.index(name) for name in one.notes["stored"]], int)[rows[:, 1]]
        self.stored_entries = np.concatenate(entries)

        fields = catalogs[0].notes["fields"]
        self.notes = {
            "fields": fields,
            "splits": splits,
            "labels": list(parts[0].classes.names) if any(one.notes["labels"] for one in catalogs) else [],
            "stored": stored,
            "problems": [
                (starts[n] + record, *rest) for n, one in enumerate(catalogs) for record, *rest in one.notes["problems"]
            ],
        }
        for key in ("dtypes", "modes"):
            counts = ([Counter(one.notes[key][slot]) for one in catalogs] for slot in range(len(fields)))
            self.notes[key] = [sum(counters, Counter()) for counters in counts]


@dataclasses.dataclass(frozen=True, eq=False)
class JoinedReader(ImageReader):
    """Each set reads its own records. Inputs are then brought to the common range, and masks to class numbers."""

    parts: tuple[DatasetIndex, ...]
    range: Range

    def __call__(self, record: int) -> list[np.ndarray]:
        part, local = self._locate(record)
        return [self._in_common(part, *pair) for pair in zip(part.read(local), self.fields, strict=True)]

    def part_readers(self) -> list[PartReader]:
        def in_common(part: DatasetIndex, stacks: Stacks) -> Stacks:
            return [
                as_one_image(functools.partial(self._in_common, part, field=field), stack)
                for stack, field in zip(stacks, self.fields, strict=True)
            ]

        parts = zip(self.parts, self._starts, strict=False)
        return [PartReader(part.read, start, functools.partial(in_common, part)) for part, start in parts]

    def payloads(self, record: int) -> list[Payload]:
        part, local = self._locate(record)
        return part.read.payloads(local)

    def loads(self, record: int) -> bool:
        part, local = self._locate(record)
        return part.read.loads(local)

    def changed(self) -> list[int]:
        return [self._starts[n] + record for n, part in enumerate(self.parts) for record in part.read.changed()]

    @functools.cached_property
    def is_unpacked(self) -> bool:
        return any(part.read.is_unpacked for part in self.parts)

    @functools.cached_property
    def key(self) -> str:
        parts = [(part.read.key, part.range, part.mask_classes) for part in self.parts]
        return digest(parts, list(map(dataclasses.astuple, self.fields)), self.range)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return starts_of(map(len, self.parts))

    def _locate(self, record: int) -> tuple[DatasetIndex, int]:
        place = int(np.searchsorted(self._starts, record, "right")) - 1
        return self.parts[place], record - self._starts[place]

    def _in_common(self, part: DatasetIndex, pixels: np.ndarray, field: ImageSpec) -> np.ndarray:
        if field.role == "mask":
            return np.where(pixels == BAD_MASK_VALUE, pixels, part.classes_in(pixels))
        if field.role == "input" and part.range != self.range:
            factor = span(self.range) / span(part.range)
            pixels = (pixels.astype(np.float32) - part.range[0]) * factor + self.range[0]
        return images.conform(pixels, field.channels, field.dtype)
