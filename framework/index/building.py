"""One pass over a source that makes its catalog. It is repeated only when a file changes."""

import dataclasses
import functools
import inspect
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from framework.core import images
from framework.core.cache import cached_folder, digest
from framework.core.console import progress
from framework.core.errors import RecordError
from framework.core.parallel import thread_map
from framework.core.paths import walk
from framework.core.schema import dump_target, settings_of
from framework.core.storage import write_json
from framework.index.catalog import TYPECODES, Catalog, Flag
from framework.index.columns import ColumnWriter, map_column
from framework.index.loading import ImageError, describe_failure, load_payloads, mask_of
from framework.sources import Record, Source
from framework.sources.base import Label, Payload

_VERSION = 1
_MOST_MASK_VALUES = 1024


def catalog_of(source: Source) -> Catalog:
    if not source.watched():
        return _index_afresh(source)
    # The settings that every source has only interpret the records, so one catalog serves all their values.
    own = {key: value for key, value in dump_target(source).items() if key not in settings_of(Source)}
    watched = source.watched() + _code_of(source)
    key = digest(_VERSION, own, source.root, _stamp(str(path) for root in watched for path in walk(root)))
    catalog = Catalog(cached_folder("index", key, lambda folder: _write(source, folder)))
    if catalog.notes["stamp"] != _stamp(catalog.paths):  # the labels may name files that are not watched
        shutil.rmtree(catalog.folder, ignore_errors=True)
        catalog = Catalog(cached_folder("index", key, lambda folder: _write(source, folder)))
    return catalog


def _index_afresh(source: Source) -> Catalog:
    """No file would tell of a change. The catalog is filed by its content, so later runs share it and its scan."""
    with tempfile.TemporaryDirectory() as fresh:
        _write(source, Path(fresh))
        hashes = [xxhash.xxh3_64_hexdigest(map_column(path, "B").data) for path in sorted(Path(fresh).iterdir())]
        copy = functools.partial(shutil.copytree, fresh, dirs_exist_ok=True)
        return Catalog(cached_folder("index", digest(_VERSION, hashes), copy))


def _code_of(source: Source) -> list[Path]:
    """A user's own source changes its records when it is edited."""
    if type(source).__module__.startswith("framework."):
        return []
    try:
        return [Path(inspect.getfile(type(source)))]
    except (TypeError, OSError):
        return []


def _stamp(paths: Iterable[str]) -> str:
    hasher = xxhash.xxh3_64()
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path per file doubles the time)
            hasher.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"))
        except (OSError, ValueError):
            hasher.update(os.fsencode(path))
    return hasher.hexdigest()


@dataclasses.dataclass
class _Probe:
    record: Record
    headers: list[images.Header] = dataclasses.field(default_factory=list)
    bounds: list[float] = dataclasses.field(default_factory=list)
    mask_values: list[int] = dataclasses.field(default_factory=list)
    pixel_hash: int = 0
    answer_hash: int = 0
    problem: tuple[str, str] | None = None


def _probe(source: Source, fields: tuple[str, ...], inputs: int, record: Record) -> _Probe:
    if record.problem:
        return _Probe(record, problem=("record_corrupt", record.problem))
    probe, hashers = _Probe(record), (xxhash.xxh3_64(), xxhash.xxh3_64())
    try:
        for slot, payload in enumerate(load_payloads(source, record, fields)):
            hashers[slot >= inputs].update(payload if isinstance(payload, bytes) else payload.tobytes())
            try:
                probe.headers.append(_header(payload))
                if slot >= inputs and fields[slot] == "mask":
                    probe.headers[-1] = _as_mask(probe.headers[-1])
                    probe.mask_values = np.unique(mask_of(payload, True))[:_MOST_MASK_VALUES].tolist()
            except RecordError as error:
                raise ImageError(record, fields, slot, error) from None
            probe.bounds += _finite_bounds(payload)
        if len(set(map(_upright_shape, probe.headers[:inputs]))) > 1:
            sizes = ", ".join(f"{name} is {h.width}x{h.height}" for name, h in zip(fields, probe.headers, strict=True))
            raise RecordError(f"its input images differ in size: {sizes}")
    except (RecordError, OSError) as error:
        return _Probe(record, pixel_hash=hashers[0].intdigest(), problem=describe_failure(error))
    probe.pixel_hash, probe.answer_hash = hashers[0].intdigest(), hashers[1].intdigest()
    return probe


def _header(payload: Payload) -> images.Header:
    if isinstance(payload, bytes):
        return images.probe(payload)
    height, width, channels = payload.shape
    dtype = payload.dtype.name if payload.dtype.name in ("uint8", "uint16") else "float32"
    return images.Header(height, width, channels, dtype)


def _as_mask(header: images.Header) -> images.Header:
    native = header.native and header.mode in ("L", "") and header.channels == 1
    return dataclasses.replace(header, channels=1, dtype="int32", native=native, mode="")


def _upright_shape(header: images.Header) -> tuple[int, int]:
    return (header.width, header.height) if header.orientation >= 5 else (header.height, header.width)


def _finite_bounds(payload: Payload) -> list[float]:
    if isinstance(payload, bytes):
        return [np.nan, np.nan]
    finite = payload[np.isfinite(payload)] if payload.dtype.kind == "f" else payload
    return [float(finite.min()), float(finite.max())] if finite.size else [np.nan, np.nan]


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogateescape"))


def _write(source: Source, folder: Path) -> None:
    contents = source.contents()
    fields, inputs = contents.fields, len(contents.inputs)
    writer = _CatalogWriter(folder, fields)
    probes = thread_map(lambda record: _probe(source, fields, inputs, record), source.records())
    for probe in progress("index", probes):
        writer.add(probe)
    writer.close()


class _CatalogWriter:
    def __init__(self, folder: Path, fields: tuple[str, ...]) -> None:
        self._folder, self._fields = folder, fields
        self._columns = ColumnWriter(folder, TYPECODES)
        self._splits: dict[str, int] = {}
        self._labels: dict[Label, int] = {}
        self._problems: list[tuple[int, str, str]] = []
        self._dtypes: list[Counter[str]] = [Counter() for _ in fields]
        self._modes: Counter[str] = Counter()
        self._last_path: str | None = None

    def add(self, probe: _Probe) -> None:
        position = self._columns.length("rows")
        self._add_whereabouts(probe.record)
        self._add_labels(probe.record, position)
        self._add_pixels(probe, position)
        if probe.problem:
            self._problems.append((position, *probe.problem))

    def _add_whereabouts(self, record: Record) -> None:
        add = self._columns.add
        self._columns.add_text("names", record.name)
        files = record.files[: len(self._fields)]
        for path in files:
            if path != self._last_path:  # a container's records follow one another
                self._columns.add_text("paths", path)
                self._last_path = path
            add("file_ids", [self._columns.length("paths_ends") - 1])
        add("file_ids", [-1] * (len(self._fields) - len(files)))
        add("rows", [record.row])
        add("splits", [self._splits.setdefault(record.split, len(self._splits))])
        add("groups", [0 if record.group is None else _hash(record.group)])
        add("name_hashes", [_hash(record.name)])

    def _add_labels(self, record: Record, position: int) -> None:
        add, count = self._columns.add, len(record.boxes)
        add("declared", [min(max(int(side), 0), 2**31 - 1) for side in record.size or (0, 0)])
        add("labels", [-1 if record.label is None else self._label_id(record.label)])
        for box, label, crowd in zip(record.boxes, record.box_labels, record.crowds or [False] * count, strict=True):
            add("boxes", box)
            add("box_records", [position])
            add("box_labels", [self._label_id(label)])
            add("crowds", [bool(crowd)])

    def _label_id(self, label: Label) -> int:
        return self._labels.setdefault(label if isinstance(label, str) else int(label), len(self._labels))

    def _add_pixels(self, probe: _Probe, position: int) -> None:
        add, record, headers = self._columns.add, probe.record, probe.headers
        boxes = [[float(value) for value in box] for box in record.boxes]
        labels = (record.label, boxes, *record.box_labels, *record.crowds, probe.answer_hash)
        add("pixel_hashes", [probe.pixel_hash])
        add("hashes", [_hash(" ".join(map(str, (probe.pixel_hash, *labels))))])
        add("shapes", [n for h in headers for n in (h.height, h.width, h.channels)] or [0] * 3 * len(self._fields))
        add("bounds", probe.bounds or [np.nan] * 2 * len(self._fields))
        add("mask_values", probe.mask_values)
        add("mask_records", [position] * len(probe.mask_values))
        flags = Flag.UNREADABLE.value if probe.problem else 0
        for slot, header in enumerate(headers):
            self._dtypes[slot][header.dtype] += 1
            self._modes[header.mode] += 1
            flags |= 0 if header.native else Flag.FOREIGN.value
            flags |= Flag.ROTATED.value if header.orientation > 1 else 0
        add("flags", [flags])
        add("turned", [header.orientation >= 5 for header in headers] or [False] * len(self._fields))

    def close(self) -> None:
        self._columns.close()
        notes: dict[str, object] = {"fields": self._fields, "splits": list(self._splits), "labels": list(self._labels)}
        notes |= {"problems": self._problems, "dtypes": self._dtypes, "modes": self._modes}
        write_json(self._folder / "notes.json", notes)
        write_json(self._folder / "notes.json", {**notes, "stamp": _stamp(Catalog(self._folder).paths)})
