"""The rows that a user kept of an audit's table, as corrections to an index."""

import dataclasses
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.boxes import pairwise_iou
from framework.core.console import count, warn
from framework.core.errors import DataError, suggest
from framework.index.catalog.objects import RAGGED_COLUMNS, Objects
from framework.index.dataset import DatasetIndex
from framework.io.paths import fold
from framework.io.tables import Table, column_key, is_number, unescaped
from framework.io.text import number
from framework.reports.audit_page import SUSPECT
from framework.workflows.convert.changes import Changes

_COLUMNS = ("record", "suggestion", "label")
_BOX = re.compile(r"(?s)(.+?)\s*\[([^][]*)\]")
_ROUNDING = 0.06  # pixels: the table gives a box to one decimal
_SAME_OBJECT = 0.5  # IoU, at which the audit would not have called an object missed
_MOST_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Row:
    line: int
    record: str
    suggestion: str
    label: str
    score: str = dataclasses.field(default="", compare=False)
    also: str = dataclasses.field(default="", compare=False)  # earlier releases put further suggestions here


def read_rows(path: Path) -> list[Row]:
    rows = list(Table.read(path).rows())
    headers = (place for place, (_, cells) in enumerate(rows) if set(_COLUMNS) <= set(map(column_key, cells)))
    if (start := next(headers, None)) is None:
        raise DataError(
            f"{path} has no header row with the columns {', '.join(_COLUMNS)}.",
            "Give the audit.csv of `interlock audit`, with its header and the rows that you agree with.",
        )
    header, kept = list(map(column_key, rows[start][1])), []
    for line, cells in rows[start + 1 :]:
        if list(map(column_key, cells)) != header:  # tables that were joined repeat it
            named = dict(zip(header, map(unescaped, cells), strict=False))
            kept.append(Row(line, *(named.get(column, "") for column in (*_COLUMNS, "score", "also"))))
    return kept


def applied(path: Path, rows: list[Row], index: DatasetIndex, changes: Changes) -> DatasetIndex:
    """All or nothing: a row that does not fit the data as it is now refuses the whole table."""
    corrections, problems, done = _Corrections(index), [], dict[Row, Row]()
    for row in rows:
        if not row.suggestion:
            changes.add(row.record, "audit", "skip", f"line {row.line} has no suggestion")
        elif (twin := done.setdefault(dataclasses.replace(row, line=0), row)) is not row:
            changes.add(row.record, "audit", "skip", f"line {row.line} repeats line {twin.line}")
        else:
            try:
                action = corrections.apply(row)
            except ValueError as error:
                problems.append(f"line {row.line}, {row.record}: {error}")
            else:
                changes.add(row.record, "audit", action, f"{row.suggestion}, in place of {row.label or 'nothing'}")
    if problems:
        raise DataError(
            f"{len(problems):,} of the {count(len(rows), 'row')} of {path} cannot be applied, so nothing was written.",
            *problems[:_MOST_SHOWN],
            "Give the data that was audited, and delete or correct those rows. If it has changed, audit it again.",
            document={"refused": problems},
        )
    if not done:
        raise DataError(f"no row of {path} has a suggestion.", "Keep the rows that you agree with, and their columns.")
    for doubt in _doubts(list(done.values())):
        warn(f"{path}: {doubt}.")
    return corrections.corrected()


def _doubts(rows: list[Row]) -> Iterator[str]:
    if weak := sum(is_number(row.score) and number(row.score) < SUSPECT for row in rows):
        yield f"applied {count(weak, 'suggestion')} with a score under {SUSPECT}, where the label is likelier right"
    if further := sum(bool(row.also) for row in rows):
        yield f"the column `also` of {count(further, 'row')} is not applied. A new audit gives each suggestion a row"


class _Corrections:
    """Every row is held against the labels that were audited, so their order is free. Misfits raise ValueError."""

    def __init__(self, index: DatasetIndex) -> None:
        self._audited, self._draft = index, index.draft()
        self._records = defaultdict[str, list[int]](list)
        for record, name in enumerate(index.names):
            self._records[_as_saved(name)].append(record)
        self._actions = defaultdict[tuple[int, int], set[str]](set)  # by record and by row of the objects
        self._new_objects: list[tuple[int, int, np.ndarray]] = []  # record, class and box
        self._new_tags: list[tuple[int, int]] = []

    def apply(self, row: Row) -> str:
        """Returns the action that it took."""
        record, kind = self._record(row.record), self._audited.contents.task
        if kind == "classification":
            return self._relabel(record, row)
        action, _, subject = row.suggestion.partition(" ")
        if kind == "multilabel" and fold(action) in ("add", "remove"):
            return self._retag(record, fold(action), self._class(subject))
        if kind == "detection" and fold(action) == "add":
            return self._add(record, *self._object(subject))
        if kind == "detection" and fold(action) in ("remove", "rename", "move"):
            return self._change(record, fold(action), row.label, *self._object(subject))
        raise ValueError(
            f"{row.suggestion!r} is no correction of {kind} data. To leave the record out, use data.exclude"
        )

    def corrected(self) -> DatasetIndex:
        draft = self._draft
        moved = [row for (_, row), actions in self._actions.items() if "move" in actions]
        areas = np.array(draft.objects.areas)
        areas[moved] = np.nan
        as_boxes = {name: getattr(draft.objects, name).without(moved) for name in ("outlines", "corners")}
        objects = _with_new_rows(draft.objects.replace(areas=areas, **as_boxes), self._new_objects)
        records, tags = np.array(sorted(self._new_tags), np.int32).reshape(-1, 2).T
        places = draft.tag_records.searchsorted(records)
        return draft.replace(
            objects=objects,
            tag_records=np.insert(draft.tag_records, places, records),
            tag_classes=np.insert(draft.tag_classes, places, tags),
        )

    def _record(self, text: str) -> int:
        name = _as_saved(text)
        records = [record for record in self._records.get(name, []) if self._audited.kept[record]]
        if name not in self._records:
            raise ValueError(f"the data has no such record. Its own are named like {self._audited.names[0]}")
        if not records:
            raise ValueError("that record is excluded, or a check has dropped it")
        if len(records) > 1:
            raise ValueError(f"{len(records)} records have that name")
        return records[0]

    def _class(self, text: str) -> int:
        """A spreadsheet turns 007 into 7, and true into TRUE."""
        names = self._audited.classes.names
        for spelling in (str.strip, _as_retyped):
            found = [place for place, name in enumerate(names) if spelling(name) == spelling(text)]
            if len(found) == 1:
                return found[0]
        raise ValueError(f"{text!r} is not a class. {suggest(text, names)}")

    def _object(self, text: str) -> tuple[int, np.ndarray]:
        match = _BOX.fullmatch(text.strip())
        if not match or len(values := match[2].split(",")) != 4:
            raise ValueError(f"{text!r} is not a class and a box, as in cat [10, 20, 90, 80]")
        return self._class(match[1]), np.array(list(map(number, values)))

    def _relabel(self, record: int, row: Row) -> str:
        if self._audited.labels[record] != (self._class(row.label) if row.label else -1):
            raise ValueError(f"its label is no longer {row.label or 'absent'}")
        self._claim(record, -1, "rename")
        self._draft.labels[record] = self._class(row.suggestion)
        return "rename"

    def _retag(self, record: int, action: str, tag: int) -> str:
        index = self._audited
        first, last = index.tag_records.searchsorted([record, record + 1])
        places = first + np.flatnonzero(index.tag_classes[first:last] == tag)
        if bool(len(places)) != (action == "remove"):
            raise ValueError(f"it {'already' if len(places) else 'no longer'} has the tag {index.classes.names[tag]}")
        self._draft.tag_classes[places] = -1
        if action == "add":
            self._new_tags.append((record, tag))
        return action

    def _add(self, record: int, label: int, box: np.ndarray) -> str:
        index, box = self._audited, self._in_image(record, box)
        rows = index.boxes_of(record)
        rivals = index.boxes[rows[(index.box_classes[rows] == label) & ~index.objects.crowds[rows]]]
        if pairwise_iou(box[None], rivals).max(initial=0) > _SAME_OBJECT + 0.05:  # the table's box is rounded
            raise ValueError(f"it already has a box of {index.classes.names[label]} there")
        self._new_objects.append((record, label, box))
        return "add"

    def _change(self, record: int, action: str, old: str, label: int, box: np.ndarray) -> str:
        index, objects = self._audited, self._draft.objects
        if not old:
            raise ValueError("its `label` is empty, so it does not say which box is meant")
        old_label, old_box = self._object(old)
        rows = index.boxes_of(record)
        fits = (index.box_classes[rows] == old_label) & (np.abs(index.boxes[rows] - old_box).max(1) <= _ROUNDING)
        if not fits.any():
            raise ValueError(f"it no longer has the label {old}")
        row = int(rows[fits.argmax()])
        self._claim(record, row, action)
        if action == "remove":
            objects.kept[row] = False
            return action
        if np.abs(box - old_box).max() > _ROUNDING:  # a user may correct both the class and the box of a suggestion
            if objects.shape_counts(np.array([row])).keys() & {"outlines", "corners"}:
                raise ValueError(f"{old} has an outline or an angle, which a new upright box cannot correct")
            objects.boxes[row] = self._in_image(record, box)
            self._actions[record, row].add("move")
        if label != old_label:
            objects.classes[row] = label
        return action

    def _claim(self, record: int, row: int, action: str) -> None:
        earlier = self._actions[record, row]
        if action in earlier or (earlier and "remove" in {action, *earlier}):
            raise ValueError("an earlier row corrects the same label in another way")
        earlier.add(action)

    def _in_image(self, record: int, box: np.ndarray) -> np.ndarray:
        height, width = self._audited.sizes[record].tolist()
        inside = np.asarray(box.clip(0, [width, height] * 2))
        if not ((inside[2:] > inside[:2]).all() and np.abs(inside - box).max() <= 1):
            raise ValueError(f"{box.tolist()} is not x0, y0, x1, y1 within its {width}x{height} pixels")
        return inside


def _as_saved(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _as_retyped(name: str) -> float | str:
    return number(name) if is_number(name) else fold(name)


def _with_new_rows(objects: Objects, new: list[tuple[int, int, np.ndarray]]) -> Objects:
    """Plain boxes, each after those of its record."""
    if not new:
        return objects
    records, classes, boxes = zip(*sorted(new, key=lambda row: row[0]), strict=True)
    places = objects.records.searchsorted(np.array(records), "right")
    values: dict[str, Any] = {"records": records, "classes": classes, "boxes": boxes, "kept": True}
    values |= {"ignored": 0, "drawn": 0, "areas": np.nan, "angles": np.nan}
    columns = {name: np.insert(getattr(objects, name), places, value, axis=0) for name, value in values.items()}
    for name in RAGGED_COLUMNS:
        ragged = getattr(objects, name)
        columns[name] = dataclasses.replace(ragged, rows=ragged.rows + places.searchsorted(ragged.rows, "right"))
    return objects.replace(**columns)
