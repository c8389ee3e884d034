"""What indexing learns of each record. Only masks are decoded."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from framework.core.errors import RecordError, first_line
from framework.index.catalog.loading import ImageError, describe_failure, load_payloads, load_stacked, raw_mask
from framework.index.catalog.mask_census import MaskCensus, census_of
from framework.io import images
from framework.io.retrying import is_transient
from framework.sources import Contents, Record, Source
from framework.sources.base import Payload
from framework.sources.formats.arrays.base import ArraySource

VALUES_TOGETHER, MOST_TOGETHER = 1 << 20, 512  # pixel values, and records, that a thread takes at a time


@dataclasses.dataclass(slots=True)
class Probe:
    record: Record
    headers: list[images.Header] = dataclasses.field(default_factory=list)  # like the next two, for each image
    lengths: list[int] = dataclasses.field(default_factory=list)
    bounds: list[float] = dataclasses.field(default_factory=list)
    stored: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    census: MaskCensus | None = None
    pixel_hash: int = 0
    answer_hash: int = 0
    problem: tuple[str, str] | None = None
    is_transient: bool = False  # the problem is the disk's, and not the file's


def in_chunks(source: Source, records: Iterable[Record]) -> Iterator[list[Record]]:
    """To be probed together. Small rows of an array cost so little each that it takes many to be worth a call."""
    length, remaining = 32, iter(records)
    if isinstance(source, ArraySource) and source.shape and source.shape != "auto":
        length = min(max(VALUES_TOGETHER // math.prod(source.shape), 1), MOST_TOGETHER)
    while chunk := list(itertools.islice(remaining, length)):
        yield chunk


def probe_all(source: Source, contents: Contents, records: list[Record]) -> list[Probe]:
    return _probe_stacked(source, contents, records) or [_probe(source, contents, record) for record in records]


def _probe_stacked(source: Source, contents: Contents, records: list[Record]) -> list[Probe] | None:
    """Gives what `_probe` gives, for sound rows that follow one another in an array."""
    first, inputs = records[0], len(contents.inputs)
    places = enumerate(records, first.row)
    if "mask" in contents.fields or any(one.problem or (one.files, one.row) != (first.files, n) for n, one in places):
        return None
    stacks = load_stacked(source, first, len(records))
    if not stacks or len({stack.shape[1:3] for stack in stacks[:inputs]}) > 1:
        return None
    try:
        stored = [_as_numbers(record) if record.fields else {} for record in records]
    except RecordError:
        return None
    rows = [np.ascontiguousarray(stack).reshape(len(records), -1) for stack in stacks]
    headers, lengths = [_header(stack[0]) for stack in stacks], [0] * len(stacks)
    bounds = np.concatenate(list(map(finite_bounds, rows)), 1).tolist()
    hashes = _row_hashes(rows[:inputs], len(records)), _row_hashes(rows[inputs:], len(records))
    return [
        Probe(record, headers, lengths, extremes, numbers, None, pixel_hash, answer_hash)
        for record, extremes, numbers, pixel_hash, answer_hash in zip(records, bounds, stored, *hashes, strict=True)
    ]


def _row_hashes(fields: list[np.ndarray], count: int) -> list[int]:
    joined = np.concatenate([np.empty((count, 0), np.uint8), *(rows.view(np.uint8) for rows in fields)], 1)
    return list(map(xxhash.xxh3_64_intdigest, joined))


def _probe(source: Source, contents: Contents, record: Record) -> Probe:
    if record.problem:
        return Probe(record, problem=("record_corrupt", record.problem))
    fields, inputs = contents.fields, len(contents.inputs)
    headers, census, hashers = [], None, (xxhash.xxh3_64(), xxhash.xxh3_64())
    stored: dict[str, np.ndarray] = {}
    try:
        stored = _as_numbers(record)
        payloads = load_payloads(source, record, fields)
        for slot, payload in enumerate(payloads):
            hashers[slot >= inputs].update(payload if isinstance(payload, bytes) else payload.tobytes())
            try:
                if slot >= inputs and fields[slot] == "mask":
                    headers.append(_mask_header(payload))
                    census = census_of(raw_mask(payload, upright=False))
                else:
                    headers.append(_header(payload))
            except RecordError as error:
                raise ImageError(record, fields, slot, error) from None
        if len({header.upright_size for header in headers[:inputs]}) > 1:
            sizes = ", ".join(f"{name} is {h.width}x{h.height}" for name, h in zip(fields, headers, strict=True))
            raise RecordError(f"its input images differ in size: {sizes}")
    except (RecordError, OSError) as error:
        problem, pixel_hash = describe_failure(error), hashers[0].intdigest()
        return Probe(record, stored=stored, pixel_hash=pixel_hash, problem=problem, is_transient=is_transient(error))
    lengths = [len(payload) if isinstance(payload, bytes) else 0 for payload in payloads]
    bounds: list[float] = []
    for payload in payloads:
        bounds += [np.nan] * 2 if isinstance(payload, bytes) else finite_bounds(payload.reshape(1, -1))[0].tolist()
    return Probe(record, headers, lengths, bounds, stored, census, hashers[0].intdigest(), hashers[1].intdigest())


def _as_numbers(record: Record) -> dict[str, np.ndarray]:
    try:
        return {name: np.asarray(values, np.float64).ravel() for name, values in record.fields.items()}
    except (TypeError, ValueError) as error:
        raise RecordError(f"its fields are not arrays of numbers: {first_line(error)}") from None


def _header(payload: Payload) -> images.Header:
    if isinstance(payload, bytes):
        return images.probe(payload)
    height, width, channels = payload.shape
    dtype = payload.dtype.name if payload.dtype.name in ("uint8", "uint16") else "float32"
    return images.Header(height, width, channels, dtype)


def _mask_header(payload: Payload) -> images.Header:
    header = _header(payload)
    native = header.native and header.mode in ("L", "") and header.channels == 1
    return dataclasses.replace(header, channels=1, dtype="int32", native=native, mode="")


def finite_bounds(rows: np.ndarray) -> np.ndarray:
    """The lowest and highest finite value of each row, or NaN."""
    bounds = np.stack([rows.min(1), rows.max(1)], 1).astype(np.float64)
    for row in np.flatnonzero(~np.isfinite(bounds).all(1)):
        finite = rows[row][np.isfinite(rows[row])]
        bounds[row] = (finite.min(), finite.max()) if finite.size else np.nan
    return bounds
