"""A few records of a reading, loaded: what their fields hold, and their pictures."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.boxes import to_corners
from framework.core.errors import RecordError
from framework.core.example import Example
from framework.core.ranges import BYTE, UNBOUNDED
from framework.fields import Shapes
from framework.fields.outlines import filled, of_run_lengths
from framework.index.catalog.loading import load_payloads, mask_of
from framework.index.catalog.objects import POINT_COLUMNS
from framework.io import images
from framework.reports.drawing import contact_sheet, draw, save_picture
from framework.sources import Contents, Record, Source
from framework.sources.auto.reading import Reading
from framework.workflows.inspection.contents import SAMPLED, no_such_record
from framework.workflows.inspection.facts import describe_key, dumped

Sample = tuple[Record, list[Any]]  # with each field's payload


def load_samples(source: Source, records: list[Record]) -> list[Sample]:
    step = max(len(records) // SAMPLED, 1)
    spread = (record for start in range(step) for record in records[start::step])
    return list(itertools.islice(filter(None, (_load(source, record) for record in spread)), SAMPLED))


def describe_fields(source: Source, records: list[Record], samples: list[Sample]) -> list[dict[str, Any]]:
    fields = enumerate(source.contents().fields if samples else ())
    keys = [describe_key(field, [payloads[slot] for _, payloads in samples]) for slot, field in fields]
    if boxes := [np.array(record.boxes, float) for record in records if len(record.boxes)]:
        keys.append(describe_key(f"boxes ({source.box_format}, {source.box_units})", boxes))
    for name in dict.fromkeys(name for record in records for name in record.fields):
        keys.append(describe_key(name, [np.array(record.fields[name]) for record in records if name in record.fields]))
    return keys


def dump_record(source: Source, wanted: int) -> dict[str, Any]:
    number = -1
    for number, record in enumerate(Reading(source).records()):
        if number == wanted:
            loaded = _load(source, record)
            pixels = dict(zip(source.contents().fields, map(dumped, loaded[1]), strict=True)) if loaded else {}
            unset: tuple[Any, ...] = None, (), [], {}, [None] * len(record.boxes)
            return {key: value for key, value in dataclasses.asdict(record).items() if value not in unset} | pixels
    raise no_such_record(wanted, number + 1)


def save_sheet(path: Path, source: Source, samples: list[Sample]) -> None:
    contents = source.contents()  # below, all samples' classes, so that each has one colour throughout
    names = tuple(dict.fromkeys([*contents.classes, *(name for one, _ in samples for name in _labels(contents, one))]))
    masks = [np.unique(mask_of(payloads[-1], True)) for _, payloads in samples if "mask" in contents.fields]
    values = np.unique(np.concatenate([np.zeros(0, np.int32), *masks]))
    pictures = [draw(_example(source, sample, names, values), 240) for sample in samples]
    save_picture(path, contact_sheet(pictures, [record.name for record, _ in samples]))


def _load(source: Source, record: Record) -> Sample | None:
    try:
        payloads = [] if record.problem else load_payloads(source, record, source.contents().fields)
        for payload in payloads:
            if isinstance(payload, bytes):
                images.decode(payload)
    except (RecordError, OSError):
        return None
    return (record, payloads) if payloads else None


def _labels(contents: Contents, record: Record) -> list[str]:
    labels = [*record.box_labels, *record.tags, *([] if record.label is None else [record.label])]
    return [str(contents.class_ids.get(label, label) if isinstance(label, int) else label) for label in labels]


def _example(source: Source, sample: Sample, names: tuple[str, ...], mask_values: np.ndarray) -> Example:
    """With whichever labels the record has."""
    (record, payloads), contents = sample, source.contents()
    arrays = [images.decode(payload) if isinstance(payload, bytes) else payload for payload in payloads]
    shown, inputs = _labels(contents, record), dict(zip(contents.inputs, arrays, strict=False))
    known: dict[str, Any] = {name: np.array(values) for name, values in record.fields.items()}
    if "mask" in contents.fields:
        known["mask"] = mask_values.searchsorted(mask_of(payloads[-1], True))
        names = tuple(contents.class_ids.get(value, str(value)) for value in mask_values.tolist())
    if "target" in contents.fields:
        known["target"] = arrays[-1]
    if len(record.boxes):
        extent = np.array([arrays[0].shape[1::-1]])
        known["boxes"] = to_corners(np.array(record.boxes, float), source.box_format, source.box_units, extent)
        known["classes"] = list(map(names.index, shown))
        shapes = _shapes(record, known["boxes"], extent[0] if source.box_units == "fractions" else np.ones(2))
        lengths = tuple((name, points.shape[1]) for name, points in shapes.items())
        known |= shapes | {"fields": (Shapes(lengths, skeleton=tuple(contents.keypoints.skeleton)),)}
    elif shown:
        known["tags" if record.tags else "label"] = np.isin(names, shown)
    return Example(images=inputs, range=BYTE if arrays[0].dtype == np.uint8 else UNBOUNDED, class_names=names, **known)


def _shapes(record: Record, boxes: np.ndarray, unit: np.ndarray) -> dict[str, np.ndarray]:
    """Each further column that its objects have, in pixels and padded with zeros."""
    columns = {}
    for name, width in POINT_COLUMNS.items():
        rows = [_points(name, shape, unit) for shape in getattr(record, name)[: len(boxes)]]
        if not any(map(len, rows)):
            continue
        columns[name] = np.zeros((len(boxes), max(map(len, rows)), width))
        if name == "corners":  # an upright object has those of its box
            columns[name][:] = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        for place, points in enumerate(rows):
            columns[name][place, : len(points)] = points
    return columns


def _points(name: str, shape: Any, unit: np.ndarray) -> np.ndarray:
    """There are none where a shape is absent or malformed. `check` reports those."""
    with contextlib.suppress(TypeError, ValueError, KeyError, OverflowError):
        if isinstance(shape, Mapping):
            return of_run_lengths(dict(shape))
        if name == "corners":
            return np.asarray(np.array(shape, float).reshape(4, 2) * unit)
        if name == "keypoints":
            return np.asarray(np.nan_to_num(np.array(shape, float).reshape(-1, 3)) * [*unit, 1])
        polygons = [np.array(polygon, float).reshape(-1, 2) * unit for polygon in shape]
        return filled(np.vstack([np.c_[points, np.full(len(points), part)] for part, points in enumerate(polygons, 1)]))
    return np.zeros((0, POINT_COLUMNS[name]))
