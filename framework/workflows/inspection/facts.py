"""One row of the table: what a key holds."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.core.errors import RecordError
from framework.io import images
from framework.io.tfrecord_messages import parse_tensor


def describe_key(key: str, samples: Sequence[Any]) -> dict[str, Any]:
    """`samples` are arrays, bytes, or lists of bytes, one for each of some records."""
    kinds, arrays = zip(*map(_unpacked, samples), strict=True)
    shapes = list(dict.fromkeys(array.shape for array in arrays))
    entry: dict[str, Any] = {
        "key": key,
        "dtype": " or ".join(dict.fromkeys(kinds)),
        "shape": list(shapes[0]) if len(shapes) == 1 else f"{list(shapes[0])}, varies",
    }
    numbers = [array for array in arrays if array.dtype.kind in "buif" and array.size]
    finite = [values for array in numbers if (values := array[np.isfinite(array)]).size]
    entry["range"] = (
        [_short(min(values.min() for values in finite)), _short(max(values.max() for values in finite))]
        if finite
        else None
    )
    if bad := sum(array.size for array in numbers) - sum(values.size for values in finite):
        entry["dtype"] = f"{entry['dtype']}, {bad:,} not finite"
    return entry | {"sample": first_values(next((array for array in arrays if array.size), arrays[0]), 4)}


def dumped(value: Any) -> Any:
    kind, array = _unpacked(value)
    return (
        first_values(array, 256) if array.size <= 256 else f"{kind} {list(array.shape)}: {first_values(array, 8)} ..."
    )


def first_values(array: np.ndarray, count: int) -> list[Any]:
    return [_short(value) for value in array.ravel()[:count]]


def _short(value: Any) -> Any:
    if isinstance(value, bytes):
        text = value[:200].decode(errors="replace")
        return text if len(value) <= 200 and text.isprintable() and "\ufffd" not in text else f"<{len(value):,} bytes>"
    value = value.item() if isinstance(value, np.generic) else value
    return float(f"{value:.6g}") if isinstance(value, float) else value if isinstance(value, int | str) else str(value)


def _unpacked(value: Any) -> tuple[str, np.ndarray]:
    value = [value] if isinstance(value, bytes) else value
    if not isinstance(value, list):
        return np.asarray(value).dtype.name, np.asarray(value)
    if len(value) == 1 and isinstance(value[0], bytes):
        with contextlib.suppress(RecordError):
            pixels = images.decode(value[0])
            return f"encoded image, {pixels.dtype}", pixels
        with contextlib.suppress(RecordError):
            tensor = parse_tensor(value[0])
            return f"tensor, {tensor.dtype}", tensor
    return "bytes", np.array(value, object)
