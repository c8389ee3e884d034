"""A source's index as it lies in the cache: every record's whereabouts, raw labels, shape and hash."""

import enum
from pathlib import Path
from typing import Any

from framework.core.storage import read_json
from framework.index.columns import Texts, map_column
from framework.sources import Record

TYPECODES = {
    "names": "B",
    "names_ends": "q",
    "paths": "B",
    "paths_ends": "q",
    "file_ids": "i",
    "rows": "q",
    "splits": "h",
    "groups": "Q",
    "name_hashes": "Q",
    "pixel_hashes": "Q",
    "hashes": "Q",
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
    "mask_values": "i",
    "mask_records": "i",
}


class Flag(enum.IntFlag):
    UNREADABLE = 1
    FOREIGN = 2  # only Pillow gives the right pixels
    ROTATED = 4


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: dict[str, Any] = read_json(folder / "notes.json")
        column = {name: map_column(folder / name, code) for name, code in TYPECODES.items()}
        fields = len(self.notes["fields"])
        self.names = Texts(column["names"], column["names_ends"])
        self.paths = Texts(column["paths"], column["paths_ends"])
        self.file_ids = column["file_ids"].reshape(-1, fields)  # into `paths`; -1 where there are fewer files
        self.rows = column["rows"]
        self.splits = column["splits"]  # into notes["splits"]
        self.groups = column["groups"]  # hashes; 0 for none
        self.name_hashes = column["name_hashes"]
        self.pixel_hashes = column["pixel_hashes"]
        self.hashes = column["hashes"]  # of pixels and labels
        self.flags = column["flags"]
        self.shapes = column["shapes"].reshape(-1, fields, 3)  # as stored; 0 where unreadable
        self.turned = column["turned"].reshape(-1, fields).view(bool)  # setting it upright swaps its sides
        self.declared = column["declared"].reshape(-1, 2)
        self.bounds = column["bounds"].reshape(-1, fields, 2)  # the lowest and highest finite value of an array
        self.labels = column["labels"]  # into notes["labels"]; -1 for none
        self.boxes = column["boxes"].reshape(-1, 4)
        self.box_records = column["box_records"]
        self.box_labels = column["box_labels"]
        self.crowds = column["crowds"].astype(bool)
        self.mask_values = column["mask_values"]  # each mask's distinct values, and beside them its record
        self.mask_records = column["mask_records"]

    def __len__(self) -> int:
        return len(self.rows)

    def record(self, index: int) -> Record:
        files = tuple(self.paths[file_id] for file_id in self.file_ids[index] if file_id >= 0)
        return Record(self.names[index], files=files, row=int(self.rows[index]))
