"""Probed records, written out as a catalog's columns."""

import array
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from framework.index.catalog.catalog import TYPECODES, Flag
from framework.index.catalog.columns import ColumnWriter
from framework.index.catalog.groups import GroupCollector, Grouping
from framework.index.catalog.mask_census import MaskCensus
from framework.index.catalog.objects import POINT_COLUMNS, RAGGED_COLUMNS, Ignored
from framework.index.catalog.probing import Probe
from framework.io.cache import stamp_of
from framework.io.storage import write_json
from framework.sources import Contents, Record
from framework.sources.base import IGNORED_CLASS, Label
from framework.sources.layout.groups import GroupBy
from framework.sources.layout.guesses import Guess
from framework.sources.ledger import Remark
from framework.sources.shapes import drawn_shapes

_NO_SHAPES = [0] * len(RAGGED_COLUMNS)


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogateescape"))


def _record_hash(probe: Probe) -> int:
    """Saved runs hold these, so a kind of label that a record lacks must leave its hash alone."""
    record = probe.record
    boxes = [[float(value) for value in box] for box in record.boxes]
    labels = (record.label, boxes, *record.box_labels, *record.crowds, probe.answer_hash, *record.tags)
    stored = [(name, numbers.tolist()) for name, numbers in sorted(probe.stored.items())] if probe.stored else ()
    return _hash(" ".join(map(str, (probe.pixel_hash, *labels, *stored))))


def _ignored(label: Label, crowd: bool, difficult: bool, dont_care: bool) -> int:
    flags = Ignored.BY_NAME if label == IGNORED_CLASS else 0
    if dont_care:
        return flags | Ignored.CROWD | Ignored.DONT_CARE
    if difficult:
        return flags | Ignored.CROWD | Ignored.DIFFICULT
    return flags | Ignored.CROWD if crowd else flags


def _encoded(column: str, shape: Any) -> tuple[str, Sequence[float]]:
    """One object's column and values. A malformed shape is NaN, which stops only a task that needs it."""
    try:
        if isinstance(shape, Mapping):
            return "run_lengths", json.dumps(dict(shape), default=bytes.decode).encode()
        if column == "corners":
            return column, np.asarray(shape, float).reshape(8).tolist()
        if column == "keypoints":
            points = np.asarray(shape, float).reshape(-1, 3)
            is_absent = (points[:, 2] <= 0) & ~np.isfinite(points).all(1)  # null for a point that is not labelled
            return column, np.where(is_absent[:, None], 0, points).ravel().tolist()
        polygons = (np.asarray(polygon, float).reshape(-1, 2).tolist() for polygon in shape)
        return column, [value for part, points in enumerate(polygons, 1) for x, y in points for value in (x, y, part)]
    except (TypeError, ValueError, OverflowError):
        return column, [np.nan] * (8 if column == "corners" else POINT_COLUMNS[column])


class CatalogWriter:
    def __init__(self, folder: Path, contents: Contents, group_by: GroupBy) -> None:
        self._folder, self._fields, self._inputs = folder, contents.fields, len(contents.inputs)
        self._columns = ColumnWriter(folder, TYPECODES)
        self._splits: dict[str, int] = {}
        self._labels: dict[Label, int] = {}
        self._stored: dict[str, int] = {}
        self._problems: list[tuple[int, str, str]] = []
        self._dtypes: list[Counter[str]] = [Counter() for _ in self._fields]
        self._modes: list[Counter[str]] = [Counter() for _ in self._fields]
        self._passing: list[int] = []
        self._last_path: str | None = None
        self._groups = GroupCollector(group_by)

    def add(self, probes: Sequence[Probe]) -> None:
        first, records = self._columns.length("rows"), [probe.record for probe in probes]
        self._add_whereabouts(records)
        self._add_labels(probes, first)
        self._add_hashes(probes)
        self._add_pixels(probes)
        for position, probe in enumerate(probes, first):
            if probe.census:
                self._add_mask(probe.census, position)
            if probe.problem:
                self._problems.append((position, *probe.problem))
            if probe.is_transient:
                self._passing.append(position)

    def close(self, remarks: Sequence[Remark], guesses: Sequence[Guess]) -> None:
        grouping = self._groups.grouping()
        self._add_groups(grouping)
        self._columns.close()
        notes: dict[str, object] = {"fields": self._fields, "splits": list(self._splits), "labels": list(self._labels)}
        notes |= {"stored": list(self._stored), "problems": self._problems, "remarks": list(map(astuple, remarks))}
        notes |= {"passing": self._passing, "dtypes": self._dtypes, "modes": self._modes, "groups": grouping.remarks}
        write_json(self._folder / "notes.json", notes | {"guesses": list(map(astuple, guesses))})

    def _add_groups(self, grouping: Grouping) -> None:
        names, hashes = [*grouping.names, ""], [*map(_hash, grouping.names), 0]
        groups = grouping.of_records.tolist()
        self._columns.add("groups", [hashes[group] for group in groups])
        self._columns.add_texts("group_names", [names[group] for group in groups])

    def _add_whereabouts(self, records: Sequence[Record]) -> None:
        add, fields = self._columns.add, len(self._fields)
        paths, file_ids, last_id = [], [], self._columns.length("paths_ends") - 1
        for record in records:
            for path in record.files[:fields]:
                if path != self._last_path:  # a container's records follow one another
                    paths.append(path)
                    self._last_path = path
                file_ids.append(last_id + len(paths))
            file_ids += [-1] * (fields - len(record.files))
        self._columns.add_texts("names", [record.name for record in records])
        self._columns.add_texts("paths", paths)
        add("stamps", map(stamp_of, paths))
        add("file_ids", file_ids)
        add("rows", [record.row for record in records])
        add("splits", [self._splits.setdefault(record.split, len(self._splits)) for record in records])
        add("name_hashes", [_hash(record.name) for record in records])

    def _add_labels(self, probes: Sequence[Probe], first: int) -> None:
        declared, labels, shape_hashes = list[int](), [], list[int]()
        for position, probe in enumerate(probes, first):
            record = probe.record
            declared += [min(max(int(side), 0), 2**31 - 1) for side in record.size] if record.size else (0, 0)
            labels.append(-1 if record.label is None else self._label_id(record.label))
            self._groups.add(record, labels[-1])
            shape_hashes += self._add_shapes(record) if len(record.boxes) else _NO_SHAPES
            if len(record.boxes) or len(record.box_labels):
                self._add_objects(record, position)
            if len(record.tags) or probe.stored:
                self._add_tags_and_numbers(probe, position)
        self._columns.add("declared", declared)
        self._columns.add("labels", labels)
        self._columns.add("shape_hashes", shape_hashes)

    def _add_tags_and_numbers(self, probe: Probe, position: int) -> None:
        add, record = self._columns.add, probe.record
        for tag in dict.fromkeys(record.tags):
            add("tag_labels", [self._label_id(tag)])
            add("tag_records", [position])
        for name, numbers in probe.stored.items():
            add("stored_values", numbers.tolist())
            add("stored_entries", [position, self._stored.setdefault(name, len(self._stored)), len(numbers)])

    def _add_objects(self, record: Record, position: int) -> None:
        add, unset = self._columns.add, [False] * len(record.boxes)
        flags = (record.crowds or unset, record.difficult or unset, record.dont_care or unset)
        rows = zip(record.boxes, record.box_labels, record.areas or [np.nan] * len(unset), *flags, strict=True)
        for box, label, area, *kinds in rows:
            add("boxes", box)
            add("object_records", [position])
            add("object_labels", [self._label_id(label)])
            add("areas", [area])
            add("ignored", [_ignored(label, *kinds)])

    def _add_shapes(self, record: Record) -> list[int]:
        """Gives their hash in each ragged column."""
        add, objects, first_row = self._columns.add, len(record.boxes), self._columns.length("drawn")
        add("drawn", drawn_shapes(record))
        add("angles", [np.nan if angle is None else angle for angle in record.angles or [None] * objects])
        hashes = dict.fromkeys(RAGGED_COLUMNS, 0)
        for name in POINT_COLUMNS:
            for place, shape in enumerate(getattr(record, name)[:objects]):
                column, values = (name, ()) if shape is None else _encoded(name, shape)
                if values:
                    stored = array.array(TYPECODES[column], values)
                    add(column, stored)
                    add(f"{column}_rows", [first_row + place])
                    add(f"{column}_ends", [self._columns.length(column) // POINT_COLUMNS.get(column, 1)])
                    content = f"{column} {place} ".encode() + stored.tobytes()
                    hashes[column] = xxhash.xxh3_64_intdigest(content, hashes[column])
        return list(hashes.values())

    def _label_id(self, label: Label) -> int:
        return self._labels.setdefault(label if isinstance(label, str) else int(label), len(self._labels))

    def _add_hashes(self, probes: Sequence[Probe]) -> None:
        self._columns.add("pixel_hashes", [probe.pixel_hash for probe in probes])
        self._columns.add("answer_hashes", [probe.answer_hash for probe in probes])
        self._columns.add("hashes", map(_record_hash, probes))

    def _add_pixels(self, probes: Sequence[Probe]) -> None:
        add, fields, drafted = self._columns.add, len(self._fields), Flag.MODEL_LABELLED.value
        add("lengths", [length for probe in probes for length in probe.lengths or [0] * fields])
        add("bounds", [bound for probe in probes for bound in probe.bounds or [np.nan] * 2 * fields])
        for headers, alike in itertools.groupby(probes, lambda probe: probe.headers):  # a faulty one has none
            first, *others = alike
            count, flags = 1 + len(others), self._flags(first)
            add("shapes", ([n for h in headers for n in (h.height, h.width, h.channels)] or [0] * 3 * fields) * count)
            add("turned", ([header.orientation >= 5 for header in headers] or [False] * fields) * count)
            add("flags", [flags | drafted if one.record.model_labelled else flags for one in (first, *others)])
            for slot, header in enumerate(headers):
                self._dtypes[slot][header.dtype] += count
                self._modes[slot][header.mode] += count

    def _flags(self, probe: Probe) -> int:
        headers = probe.headers
        flags = {
            Flag.UNREADABLE: probe.problem,
            Flag.FOREIGN: not all(header.native for header in headers),
            Flag.ROTATED: any(header.orientation > 1 for header in headers),
            Flag.LOSSY_MASK: probe.census and headers[-1].lossy,
            Flag.PAGED: any(header.pages > 1 for header in headers),
            Flag.ALPHA: any(header.mode in ("RGBA", "LA") for header in headers[: self._inputs]),
        }
        return sum(flag for flag, holds in flags.items() if holds)

    def _add_mask(self, census: MaskCensus, position: int) -> None:
        add = self._columns.add
        add("mask_values", census.values.tolist())
        add("mask_colours", census.colours.tolist())
        add("mask_kinds", [census.kind] * len(census.values))
        add("mask_counts", np.stack([census.pixels, census.cores, census.blends], 1).ravel().tolist())
        add("mask_records", [position] * len(census.values))
