"""What indexing learns of one record. Only masks are decoded."""

import dataclasses

import numpy as np
import xxhash

from framework.core.errors import RecordError, first_line
from framework.index.catalog.loading import ImageError, describe_failure, load_payloads, raw_mask
from framework.index.catalog.mask_census import MaskCensus, census_of
from framework.io import images
from framework.io.retrying import is_transient
from framework.sources import Contents, Record, Source
from framework.sources.base import Payload


@dataclasses.dataclass(frozen=True)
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


def probe(source: Source, contents: Contents, record: Record) -> Probe:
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
    bounds = [bound for payload in payloads for bound in _finite_bounds(payload)]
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


def _finite_bounds(payload: Payload) -> list[float]:
    if isinstance(payload, bytes):
        return [np.nan, np.nan]
    finite = payload[np.isfinite(payload)] if payload.dtype.kind == "f" else payload
    return [float(finite.min()), float(finite.max())] if finite.size else [np.nan, np.nan]
