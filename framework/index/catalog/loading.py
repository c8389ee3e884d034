"""From what a source loads to arrays, with each failure put in words."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import xxhash

from framework.core.errors import RecordError, first_line
from framework.io import images
from framework.io.masks import RawMask
from framework.io.retrying import Retrier, is_transient
from framework.sources import Record, Source
from framework.sources.base import Payload
from framework.sources.formats.arrays.base import ArraySource

_retried = Retrier()


class ImageError(RecordError):
    def __init__(self, record: Record, fields: tuple[str, ...], slot: int, cause: RecordError) -> None:
        file = f" ({Path(record.files[slot]).name})" if len(record.files) == len(fields) else ""
        super().__init__(f"{fields[slot]}{file}: {cause}" if len(fields) > 1 else str(cause))


def describe_failure(error: Exception) -> tuple[str, str]:
    """The finding code and message for a record that cannot be read."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "image_missing", f"{error.filename} does not exist"
    if isinstance(error, OSError):
        return "image_corrupt", f"cannot read {error.filename or 'it'}: {error.strerror or first_line(error)}"
    return "image_corrupt" if isinstance(error, ImageError) else "record_corrupt", str(error)


def load_payloads(
    source: Source, record: Record, fields: tuple[str, ...], should_retry: Callable[[Exception], bool] = is_transient
) -> list[Payload]:
    payloads = _retried(lambda: list(source.load(record)), should_retry)
    if len(payloads) != len(fields):
        raise RecordError(f"expected {len(fields)} fields ({', '.join(fields)}), but {len(payloads)} were loaded")
    return [payload if isinstance(payload, bytes) else _as_image(payload) for payload in payloads]


def load_stacked(source: Source, first: Record, count: int) -> list[np.ndarray] | None:
    """Each field of so many rows that follow one another, from one read.

    None where they must be loaded one by one, which also tells what is wrong with any of them.
    """
    if isinstance(source, ArraySource) and type(source).load is ArraySource.load:
        with contextlib.suppress(RecordError, OSError):
            return source.load_rows(first, count)
    return None


def _as_image(values: np.ndarray) -> np.ndarray:
    pixels = np.asarray(values)
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif" or not pixels.size:
        raise RecordError(f"an array of {pixels.dtype} with shape {pixels.shape} is not an image")
    return np.atleast_3d(pixels)


def raw_mask(payload: Payload, upright: bool) -> RawMask:
    return images.decode_mask(payload, upright) if isinstance(payload, bytes) else RawMask.of_array(payload)


def mask_of(payload: Payload, upright: bool) -> np.ndarray:
    """[height, width, 1], in the values that are stored."""
    mask = raw_mask(payload, upright)
    return np.ascontiguousarray(mask.stored(mask.codes)[..., None])


def content_hash(payloads: Sequence[Payload]) -> int:
    hasher = xxhash.xxh3_64()
    for payload in payloads:
        hasher.update(payload if isinstance(payload, bytes) else payload.tobytes())
    return hasher.intdigest()
