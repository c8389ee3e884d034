"""`interlock inspect`."""

import dataclasses
import itertools
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from framework.core import images
from framework.core.boxes import to_corners
from framework.core.console import silenced
from framework.core.errors import DataError, InterlockError, RecordError, join_truncated
from framework.core.example import Example
from framework.core.paths import IMAGE_SUFFIXES, children, fold
from framework.core.ranges import BYTE, UNBOUNDED
from framework.index.loading import load_payloads, mask_of
from framework.plan.plan import RECIPE_FOR
from framework.reports.drawing import contact_sheet, draw, save_picture
from framework.sources import Record, Source
from framework.sources.arrays import ArraySource
from framework.sources.tfrecords.od import read_label_map
from framework.sources.tfrecords.shards import ShardSource
from framework.sources.yolo import holds_boxes, read_boxes
from framework.workflows.inspection.contents import PATIENCE, SAMPLED, look_in_arrays, look_in_shards, no_such_record
from framework.workflows.inspection.facts import describe_key, dumped
from framework.workflows.inspection.recognition import recognise

Sample = tuple[Record, list[Any]]  # with each field's payload


def inspect(path: Path, wanted: int | None = None, sheet: Path | None = None) -> dict[str, Any]:
    if not path.exists():
        raise DataError(f"{path} does not exist.", "Give a file or folder of data.")
    document: dict[str, Any] = {
        "path": path,
        "splits": {},
        "complete": True,
        "keys": [],
        "problems": [],
        "overrides": [],
    }
    failures = []
    for name, source in recognise(path):
        try:
            named = {"format": name, "overrides": [f"data={name}", f"data.root={path}"]}
            return _read_as(source, document | named, wanted, sheet)
        except DataError as error:  # a stray table does not make a folder of classes a CSV set
            failures.append(error)
    if failures:
        raise failures[0]
    return document | _loose_file(path)


def _read_as(source: Source, document: dict[str, Any], wanted: int | None, sheet: Path | None) -> dict[str, Any]:
    if isinstance(source, ShardSource):
        document |= look_in_shards(source, wanted)
    elif isinstance(source, ArraySource):
        document["keys"] = look_in_arrays(source)
    try:
        with silenced():
            source = source.resolve().underlying()
        document["overrides"].insert(0, f"+recipe={RECIPE_FOR[source.contents().task]}")
    except InterlockError as error:
        if not document["keys"]:
            raise
        return document | {"problems": [*document["problems"], str(error)]}
    # Reading a compressed shard's records means unpacking it, which a mere look must not wait for.
    if not isinstance(source, ShardSource) or sheet or document["compression"] == ["none"]:
        read, samples = _look_at_records(source, wanted)
        document = read | {
            key: value for key, value in document.items() if value and (key != "complete" or "compression" in document)
        }
        document["splits"] = read["splits"] if read["complete"] else document["splits"]
        if sheet and samples:
            save_picture(
                sheet,
                contact_sheet(
                    [draw(_example(source, sample), 240) for sample in samples], [record.name for record, _ in samples]
                ),
            )
            document["sheet"] = sheet
    return document


def _look_at_records(source: Source, wanted: int | None) -> tuple[dict[str, Any], list[Sample]]:
    contents, document = source.contents(), dict[str, Any](complete=True, problems=[])
    splits: dict[str, Counter[str]] = defaultdict(Counter)
    labels: Counter[str] = Counter()
    spread: list[Record] = []  # evenly, since files are often sorted by class
    stride, number, deadline = 1, -1, None
    for number, record in enumerate(source.records()):
        splits[record.split].update(records=1, boxes=len(record.boxes))
        own = [label for label in (record.label, *record.box_labels) if label is not None]
        labels.update(str(contents.class_ids.get(label, label) if isinstance(label, int) else label) for label in own)
        document["problems"] += (
            [f"{record.name}: {record.problem}"] if record.problem and len(document["problems"]) < 20 else []
        )
        spread += [record] if number % stride == 0 else []
        if len(spread) > 4096:
            spread, stride = spread[::2], stride * 2
        if number == wanted:
            loaded = _load(source, record)
            pixels = dict(zip(contents.fields, map(dumped, loaded[1]), strict=True)) if loaded else {}
            document["record"] = {
                key: value for key, value in dataclasses.asdict(record).items() if value not in (None, (), [])
            } | pixels
        deadline = deadline or time.monotonic() + 3 * PATIENCE
        if time.monotonic() > deadline and number >= (wanted or 0):
            document["complete"] = False
            break
    if wanted is not None and wanted > number:
        raise no_such_record(wanted, number + 1)
    step = max(len(spread) // SAMPLED, 1)
    candidates = (record for start in range(step) for record in spread[start::step])
    samples = list(itertools.islice(filter(None, (_load(source, record) for record in candidates)), SAMPLED))
    document["keys"] = [
        describe_key(field, [payloads[slot] for _, payloads in samples])
        for slot, field in enumerate(contents.fields)
        if samples
    ]
    if boxes := [np.array(record.boxes, float) for record in spread if len(record.boxes)]:
        document["keys"].append(describe_key(f"boxes ({source.box_format}, {source.box_units})", boxes))
    return document | {"task": contents.task, "splits": splits, "labels": dict(labels.most_common())}, samples


def _load(source: Source, record: Record) -> Sample | None:
    try:
        payloads = [] if record.problem else load_payloads(source, record, source.contents().fields)
        for payload in payloads:
            if isinstance(payload, bytes):
                images.decode(payload)
    except (RecordError, OSError):
        return None
    return (record, payloads) if payloads else None


def _example(source: Source, sample: Sample) -> Example:
    (record, payloads), contents = sample, source.contents()
    arrays = [images.decode(payload) if isinstance(payload, bytes) else payload for payload in payloads]
    labels = [*record.box_labels, *([] if record.label is None else [record.label])]
    shown = [str(contents.class_ids.get(label, label) if isinstance(label, int) else label) for label in labels]
    names, inputs = tuple(dict.fromkeys([*contents.classes, *shown])), dict(zip(contents.inputs, arrays, strict=False))
    example = Example(images=inputs, range=BYTE if arrays[0].dtype == np.uint8 else UNBOUNDED, class_names=names)
    if contents.task == "segmentation":
        values, mask = np.unique(mask_of(payloads[-1], True), return_inverse=True)
        return example.replace(mask=mask, class_names=tuple(map(str, values)))
    if contents.task == "detection":
        boxes = to_corners(
            np.array(record.boxes, float).reshape(-1, 4),
            source.box_format,
            source.box_units,
            np.array([arrays[0].shape[1::-1]]),
        )
        return example.replace(boxes=boxes, classes=list(map(names.index, shown)))
    return (
        example.replace(target=arrays[-1])
        if contents.task == "regression"
        else example.replace(label=np.array(names) == shown[0])
    )


def _loose_file(path: Path) -> dict[str, Any]:
    if fold(path.suffix) == ".pbtxt":
        return {
            "format": "label map",
            "keys": [
                {"key": name, "dtype": "class", "sample": f"id {number}"} for number, name, _ in read_label_map(path)
            ],
        }
    if fold(path.suffix) == ".txt" and holds_boxes(path):
        classes, boxes = zip(*read_boxes(path), strict=True)
        keys = [describe_key("class", [np.array(classes)]), describe_key("boxes (cxcywh)", [np.array(boxes)])]
        return {
            "format": "one image's YOLO labels",
            "splits": {"train": {"records": 1, "boxes": len(boxes)}},
            "keys": keys,
        }
    pictures = [file for file in children(path) or [path] if fold(file.name).endswith(IMAGE_SUFFIXES)]
    if pictures:
        keys = [describe_key("image", [file.read_bytes() for file in pictures[:SAMPLED]])]
        return {"format": "images without labels", "splits": {"unlabelled": {"records": len(pictures)}}, "keys": keys}
    held = (
        f" It holds {join_truncated((entry.name for entry in children(path)), 8) or 'nothing'}."
        if path.is_dir()
        else ""
    )
    raise DataError(
        f"{path} is in no format that Interlock knows.{held}",
        "For a label file, try the folder that holds it and its images. docs/data.md lists the layouts.",
    )
