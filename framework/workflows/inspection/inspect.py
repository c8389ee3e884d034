"""`interlock inspect`."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import DataError
from framework.core.urls import is_remote
from framework.io.paths import fold
from framework.sources import Source
from framework.sources.auto.candidates import Candidate
from framework.sources.auto.recognition import rank
from framework.sources.auto.refusal import HOW_TO_LABEL, files_by_kind, refusal
from framework.sources.formats.arrays.base import ArraySource
from framework.sources.formats.tfrecords.od import read_label_map
from framework.sources.formats.tfrecords.shards import ShardSource
from framework.sources.formats.yolo.lines import holds_boxes, read_objects
from framework.sources.layout.file_kinds import IMAGE
from framework.sources.remote import local_copy
from framework.sources.shapes import RECIPE_FOR_SHAPE, dropped_shapes, unused_shapes
from framework.tasks import RECIPE_FOR
from framework.workflows.inspection.confirmation import confirm
from framework.workflows.inspection.contents import SAMPLED, look_in_arrays, look_in_shards
from framework.workflows.inspection.facts import describe_key
from framework.workflows.inspection.samples import describe_fields, dump_record, load_samples, save_sheet
from framework.workflows.inspection.suggestion import has_pretrained_extra, suggested, this_machine


def inspect(path: str | Path, wanted: int | None = None, sheet: Path | None = None) -> dict[str, Any]:
    """A bucket is looked at in its copy, which training then uses."""
    if not is_remote(path):
        return _inspect(Path(path), wanted, sheet)
    document = _inspect(Path(str(local_copy(Source(root=str(path))).root)), wanted, sheet)
    document["path"] = path
    for reading in (document, *document["candidates"], *document["alternatives"]):
        for overrides in filter(None, (reading["overrides"], reading.get("suggested"))):
            overrides[2] = f"data.root={path}"
    return document


def _inspect(path: Path, wanted: int | None, sheet: Path | None) -> dict[str, Any]:
    """A file or container that no reading explains can still be looked into. A folder of other files is refused."""
    if not path.exists():
        raise DataError(f"{path} does not exist.", "Give a file or folder of data.")
    document: dict[str, Any] = {
        "path": path,
        "splits": {},
        "complete": True,
        "keys": [],
        "problems": [],
        "guesses": [],
        "overrides": [],
        "suggested": [],
        "alternatives": [],
    }
    candidates = rank(path)
    if candidates and candidates[0].explains:
        confirm(candidates[0])
    document["candidates"] = [_summary(candidate, path) for candidate in candidates]
    is_lone = path.is_file() and not any(candidate.explains for candidate in candidates)
    if (is_lone or not candidates) and (loose := _loose_files(path)):
        return document | loose
    if candidates:
        document |= _look_into(candidates[0], wanted, sheet)
    if candidates and candidates[0].explains:
        return document | _offer(candidates[0], path, document["problems"])
    error = refusal(path, candidates)
    if document["keys"] and (path.is_file() or isinstance(candidates[0].source, ShardSource | ArraySource)):
        return document
    error.document = document
    raise error


def _offer(candidate: Candidate, path: Path, problems: list[str]) -> dict[str, Any]:
    """The recipe that uses the most of the labels, and the others that suit them."""
    shape, dropped = candidate.shape, unused_shapes(candidate.shapes, [candidate.shape])
    others: dict[str | None, str] = {other: RECIPE_FOR_SHAPE[other].replace("_", " ") for other in dropped}
    if shape:
        others[None] = "plain detection"
    holds_photos = not isinstance(candidate.source, ArraySource)  # arrays mostly hold tiny pictures, or measurements

    def commands(taught: str | None) -> dict[str, list[str]]:
        overrides = _overrides(candidate, path, taught)
        return {"overrides": overrides, "suggested": suggested(overrides, pretrained=holds_photos)}

    return {
        **commands(shape),
        "alternatives": [{"task": task, **commands(other)} for other, task in others.items()],
        "machine": this_machine(),
        "missing_extra": "pretrained" if holds_photos and not has_pretrained_extra() else None,
        "shapes": dict(candidate.shapes),
        "problems": [*problems, dropped_shapes(dropped)] if dropped else problems,
    }


def _overrides(candidate: Candidate, path: Path, shape: str | None) -> list[str]:
    recipe = RECIPE_FOR_SHAPE[shape] if shape else RECIPE_FOR.get(str(candidate.task))
    return [f"+recipe={recipe}", f"data={candidate.name}", f"data.root={path}"]


def _summary(candidate: Candidate, path: Path) -> dict[str, Any]:
    return {
        "format": candidate.name,
        "task": candidate.task,
        "explains": candidate.explains,
        "splits": candidate.splits,
        "records": candidate.records,
        "classes": len(candidate.labels),
        "files_used": candidate.account.used,
        "files_unused": candidate.account.unused,
        "problems": [*candidate.failures, *candidate.notes],
        "overrides": _overrides(candidate, path, candidate.shape) if candidate.explains else [],
    }


def _look_into(candidate: Candidate, wanted: int | None, sheet: Path | None) -> dict[str, Any]:
    source, reader = candidate.source, candidate.reader
    document: dict[str, Any] = {"format": candidate.name, "keys": [], "problems": []}
    document["guesses"] = list(map(dataclasses.asdict, candidate.guesses))
    if isinstance(source, ShardSource):
        document |= look_in_shards(source, wanted)
    elif isinstance(source, ArraySource):
        document["keys"] = look_in_arrays(source)
    document["problems"] = [*candidate.failures, *document["problems"][:3], *candidate.notes]
    if reader is None:
        return document
    document |= {"task": candidate.task, "labels": dict(candidate.labels.most_common())}
    if candidate.complete or "splits" not in document:
        document |= {"splits": candidate.splits, "complete": candidate.complete}
    if wanted is not None and "record" not in document:
        document["record"] = dump_record(reader, wanted)
    if sheet or not document["keys"]:
        was_skimmed = type(reader).skim is not Source.skim  # such records cannot be loaded
        records = list(itertools.islice(reader.records(), 1000)) if was_skimmed else candidate.samples
        samples = load_samples(reader, records)
        document["keys"] = document["keys"] or describe_fields(reader, records, samples)
        if sheet and samples:
            save_sheet(sheet, reader, samples)
            document["sheet"] = sheet
    return document


def _loose_files(path: Path) -> dict[str, Any] | None:
    """What is no data set, and is worth a look."""
    if fold(path.suffix) == ".pbtxt":
        keys = [{"key": name, "dtype": "class", "sample": f"id {number}"} for number, name, _ in read_label_map(path)]
        return {"format": "label map", "keys": keys}
    if fold(path.suffix) == ".txt" and holds_boxes(path):
        objects = read_objects(path)
        columns = {"class": [one.label for one in objects], "boxes (cxcywh)": [one.box for one in objects]}
        return {
            "format": "one image's YOLO labels",
            "splits": {"train": {"records": 1, "boxes": len(objects)}},
            "keys": [describe_key(name, [np.array(values)]) for name, values in columns.items()],
        }
    files = files_by_kind(path)
    if set(files) == {IMAGE} and all(path in (file, file.parent) for file in files[IMAGE]):
        keys = [describe_key("image", [file.read_bytes() for file in files[IMAGE][:SAMPLED]])]
        return {
            "format": "images without labels",
            "splits": {"unlabelled": {"records": len(files[IMAGE])}},
            "keys": keys,
            "problems": [f"no file holds labels, and none is read from a file's name. {HOW_TO_LABEL}"],
        }
    return None
