"""A source's index as it lies in the cache: every record's whereabouts, raw labels, shape and hash."""

import enum
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framework.index.catalog.columns import Texts, map_column
from framework.io.cache import stamp_of
from framework.io.storage import read_json
from framework.sources import Record
from framework.sources.base import IGNORED_CLASS, Label
from framework.sources.ledger import Remark

TYPECODES = {
    "names": "B",
    "names_ends": "q",
    "paths": "B",
    "paths_ends": "q",
    "stamps": "Q",
    "file_ids": "i",
    "rows": "q",
    "splits": "h",
    "groups": "Q",
    "group_names": "B",
    "group_names_ends": "q",
    "name_hashes": "Q",
    "pixel_hashes": "Q",
    "answer_hashes": "Q",
    "hashes": "Q",
    "lengths": "q",
    "flags": "B",
    "shapes": "i",
    "turned": "B",
    "declared": "i",
    "bounds": "f",
    "labels": "i",
    "boxes": "d",
    "box_records": "i",
    "box_labels": "i",
    "crowds": "B",
    "difficult": "B",
    "dont_care": "B",
    "box_areas": "d",
    "tag_labels": "i",
    "tag_records": "i",
    "stored": "d",
    "stored_entries": "q",
    "mask_values": "i",
    "mask_colours": "i",
    "mask_kinds": "B",
    "mask_counts": "i",
    "mask_records": "i",
}


class Flag(enum.IntFlag):
    UNREADABLE = 1
    FOREIGN = 2  # only Pillow gives the right pixels
    ROTATED = 4
    LOSSY_MASK = 8
    PAGED = 16  # a TIFF with further pages
    ALPHA = 32


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: dict[str, Any] = read_json(folder / "notes.json")
        self.remarks = [Remark(*remark) for remark in self.notes["remarks"]]  # what the reading leaves unexplained
        column = {name: map_column(folder / name, code) for name, code in TYPECODES.items()}
        fields = len(self.notes["fields"])
        self.names = Texts(column["names"], column["names_ends"])
        self.paths = Texts(column["paths"], column["paths_ends"])
        self.stamps = column["stamps"]  # of each of `paths`, when it was indexed
        self.file_ids = column["file_ids"].reshape(-1, fields)  # into `paths`; -1 where there are fewer files
        self.rows = column["rows"]
        self.splits = column["splits"]  # into notes["splits"]
        self.groups = column["groups"]  # hashes; 0 for none
        self.group_names = Texts(column["group_names"], column["group_names_ends"])  # of each record; empty for none
        self.name_hashes = column["name_hashes"]
        self.pixel_hashes = column["pixel_hashes"]  # of the inputs
        self.answer_hashes = column["answer_hashes"]  # of the mask or target
        self.hashes = column["hashes"]  # of pixels and labels
        self.lengths = column["lengths"].reshape(-1, fields)  # of an encoded image, in bytes; 0 for an array
        self.flags = column["flags"]
        self.shapes = column["shapes"].reshape(-1, fields, 3)  # as stored; 0 where unreadable
        self.turned = column["turned"].reshape(-1, fields).view(bool)  # setting it upright swaps its sides
        self.declared = column["declared"].reshape(-1, 2)
        self.bounds = column["bounds"].reshape(-1, fields, 2)  # the lowest and highest finite value of an array
        self.labels = column["labels"]  # into notes["labels"]; -1 for none
        self.boxes = column["boxes"].reshape(-1, 4)
        self.box_records = column["box_records"]
        self.box_labels = column["box_labels"]
        self.crowds = column["crowds"].astype(bool)  # every box that is neither taught nor scored
        self.difficult = column["difficult"].view(bool)  # these two are kinds of crowd
        self.dont_care = column["dont_care"].view(bool)
        is_ignored_class = np.array([label == IGNORED_CLASS for label in self.notes["labels"]], bool)
        self.named_ignored = is_ignored_class[self.box_labels]
        self.box_areas = column["box_areas"]  # NaN where the labels state none
        self.tag_labels = column["tag_labels"]
        self.tag_records = column["tag_records"]
        self._stored = column["stored"]
        self._stored_entries = column["stored_entries"].reshape(-1, 3)  # record, place in notes["stored"], length
        self.mask_values = column["mask_values"]  # these five have an entry for each value of each mask's census
        self.mask_colours = column["mask_colours"]
        self.mask_kinds = column["mask_kinds"]
        self.mask_counts = column["mask_counts"].reshape(-1, 3)  # pixels, cores, blends
        self.mask_records = column["mask_records"]

    def __len__(self) -> int:
        return len(self.rows)

    def record(self, index: int) -> Record:
        files = tuple(self.paths[file_id] for file_id in self.file_ids[index] if file_id >= 0)
        return Record(self.names[index], files=files, row=int(self.rows[index]))

    def flagged(self, flag: Flag) -> np.ndarray:
        return np.asarray(self.flags & flag.value > 0)

    def label_counts(self) -> dict[Label, int]:
        """How many records, tags and boxes have each label, as the files spell it."""
        uses = np.concatenate([self.labels[self.labels >= 0], self.tag_labels, self.box_labels[~self.dont_care]])
        labels = self.notes["labels"]
        return dict(zip(labels, np.bincount(uses, minlength=len(labels)).tolist(), strict=True))

    def stored(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        records, names, lengths = self._stored_entries.T
        own = names == (self.notes["stored"].index(name) if name in self.notes["stored"] else -1)
        counts = np.zeros(len(self) + 1, np.int64)
        counts[records[own] + 1] = lengths[own]
        return self._stored[own.repeat(lengths)], counts.cumsum()

    def touched(self, file_ids: Iterable[int] | None = None) -> Iterator[int]:
        """Of these files, or of all, those that were written to, removed or made since they were indexed."""
        chosen = range(len(self.paths)) if file_ids is None else file_ids
        return (n for n in chosen if n >= 0 and stamp_of(self.paths[n]) != int(self.stamps[n]))
