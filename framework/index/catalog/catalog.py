"""A source's index as it lies in the cache: every record's whereabouts, raw labels, shape and hash."""

import copy
import enum
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np

from framework.index.catalog.columns import Texts, map_column
from framework.index.catalog.objects import COLUMNS_OF, POINT_COLUMNS, RAGGED_COLUMNS, Ignored, Objects, Ragged
from framework.io.cache import stamp_of
from framework.io.storage import read_json
from framework.sources import Record
from framework.sources.base import Label
from framework.sources.ledger import Remark

_FIELDS = 0  # in a column's shape, the number of images of a record


class _Column(NamedTuple):
    typecode: str
    row_shape: tuple[int, ...]


def _column(typecode: str, *row_shape: int) -> np.ndarray:
    """Declares a file of the catalog, and the attribute that holds it."""
    return cast(np.ndarray, _Column(typecode, row_shape))


class Flag(enum.IntFlag):
    UNREADABLE = 1
    FOREIGN = 2  # only Pillow gives the right pixels
    ROTATED = 4
    LOSSY_MASK = 8
    PAGED = 16  # a TIFF with further pages
    ALPHA = 32
    MODEL_LABELLED = 64


class Catalog:
    stamps = _column("Q")  # of each of `paths`, when it was indexed
    file_ids = _column("i", _FIELDS)  # into `paths`; -1 where there are fewer files
    rows = _column("q")
    splits = _column("h")  # into notes["splits"]
    groups = _column("Q")  # hashes; 0 for none
    name_hashes = _column("Q")
    pixel_hashes = _column("Q")  # of the inputs
    answer_hashes = _column("Q")  # of the mask or target
    hashes = _column("Q")  # of pixels and labels
    shape_hashes = _column("Q", len(RAGGED_COLUMNS))  # of the objects' values in each; 0 for none
    lengths = _column("q", _FIELDS)  # of an encoded image, in bytes; 0 for an array
    flags = _column("B")
    shapes = _column("i", _FIELDS, 3)  # as stored; 0 where unreadable
    turned = _column("B", _FIELDS)  # setting it upright swaps its sides
    declared = _column("i", 2)
    bounds = _column("f", _FIELDS, 2)  # the lowest and highest finite value of an array
    labels = _column("i")  # into notes["labels"]; -1 for none
    tag_labels = _column("i")
    tag_records = _column("i")
    stored_values = _column("d")
    stored_entries = _column("q", 3)  # record, place in notes["stored"], length
    mask_values = _column("i")  # these five have an entry for each value of each mask's census
    mask_colours = _column("i")
    mask_kinds = _column("B")
    mask_counts = _column("i", 3)  # pixels, cores, blends
    mask_records = _column("i")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: dict[str, Any] = read_json(folder / "notes.json")
        self.remarks = [Remark(*remark) for remark in self.notes["remarks"]]  # what the reading leaves unexplained
        files = {name: map_column(folder / name, code) for name, code in TYPECODES.items()}
        for name, column in _COLUMNS.items():
            setattr(self, name, files[name].reshape(-1, *(n or len(self.notes["fields"]) for n in column.row_shape)))
        self.turned, self.objects = self.turned.view(bool), _objects(files)
        self.names, self.paths, self.group_names = (Texts(files[name], files[f"{name}_ends"]) for name in _TEXTS)

    def __len__(self) -> int:
        return len(self.rows)

    def record(self, index: int) -> Record:
        files = tuple(self.paths[file_id] for file_id in self.file_ids[index] if file_id >= 0)
        return Record(self.names[index], files=files, row=int(self.rows[index]))

    def hashing(self, shapes: Sequence[str]) -> Self:
        """A copy whose `hashes` cover these shapes too, for a task that trains on them."""
        places = {RAGGED_COLUMNS.index(column) for shape in shapes for column in COLUMNS_OF[shape]}
        other = copy.copy(self)
        for place in places:
            other.hashes = other.hashes ^ self.shape_hashes[:, place]
        return other

    def flagged(self, flag: Flag) -> np.ndarray:
        return np.asarray(self.flags & flag.value > 0)

    def label_counts(self) -> dict[Label, int]:
        """How many records, tags and boxes have each label, as the files spell it."""
        of_objects = self.objects.classes[~self.objects.flagged(Ignored.DONT_CARE)]
        uses = np.concatenate([self.labels[self.labels >= 0], self.tag_labels, of_objects])
        labels = self.notes["labels"]
        return dict(zip(labels, np.bincount(uses, minlength=len(labels)).tolist(), strict=True))

    def stored(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        records, names, lengths = self.stored_entries.T
        chosen = names == (self.notes["stored"].index(name) if name in self.notes["stored"] else -1)
        counts = np.zeros(len(self) + 1, np.int64)
        counts[records[chosen] + 1] = lengths[chosen]
        return self.stored_values[chosen.repeat(lengths)], counts.cumsum()

    def touched(self, file_ids: Iterable[int] | None = None) -> Iterator[int]:
        """Of these files, or of all, those that were written to, removed or made since they were indexed."""
        paths = enumerate(self.paths) if file_ids is None else ((n, self.paths[n]) for n in file_ids if n >= 0)
        return (n for n, path in paths if stamp_of(path) != self.stamps.item(n))


_COLUMNS = {name: column for name, column in vars(Catalog).items() if isinstance(column, _Column)}
_TEXTS = ("names", "paths", "group_names")  # a record without a group has an empty name for it
TYPECODES = {name: column.typecode for name, column in _COLUMNS.items()}
TYPECODES |= dict.fromkeys(_TEXTS, "B") | {f"{name}_ends": "q" for name in _TEXTS}
TYPECODES |= {"object_records": "i", "boxes": "d", "object_labels": "i", "ignored": "B", "areas": "d"}
TYPECODES |= {"angles": "f", "drawn": "B"}
TYPECODES |= dict.fromkeys(POINT_COLUMNS, "f") | {"run_lengths": "B"}
TYPECODES |= {f"{name}_{part}": "q" for name in RAGGED_COLUMNS for part in ("rows", "ends")}


def _objects(column: dict[str, np.ndarray]) -> Objects:
    records, boxes = column["object_records"], column["boxes"].reshape(-1, 4)
    values = column | {name: column[name].reshape(-1, width) for name, width in POINT_COLUMNS.items()}
    ragged: dict[str, Any] = {
        name: Ragged(values[name], column[f"{name}_rows"], np.append(0, column[f"{name}_ends"]))
        for name in RAGGED_COLUMNS
    }
    kept = np.broadcast_to(True, len(records))
    plain: dict[str, Any] = {name: column[name] for name in ("ignored", "areas", "angles", "drawn")}
    return Objects(records, kept, boxes, column["object_labels"], **plain, **ragged)
