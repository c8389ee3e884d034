"""Telling what bare numbers or bytes are a picture of."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from framework.core.errors import RecordError
from framework.sources.layout.guesses import guess

Shape = tuple[int, ...]
_MOST_MASK_VALUES = 64
_DTYPES = ("uint8", "uint16", "float32", "float64")


def image_shape(values: int, height: int | None = None, width: int | None = None) -> Shape | None:
    """The shape of so many values: with the given sides, or else a square in colour or grey."""
    if height and width:
        return (height, width, values // (height * width)) if values and values % (height * width) == 0 else None
    for channels in (3, 1):
        side = math.isqrt(values // channels)
        if side > 1 and side * side * channels == values:
            return side, side, channels
    return None


def likely_dtypes(samples: Sequence[bytes]) -> list[str]:
    """Most likely first. Bytes read as the wrong float type give absurd magnitudes."""
    content = b"".join(sample[: min(len(sample), 1 << 16) // 8 * 8] for sample in samples)

    def plausible(dtype: str) -> bool:
        with np.errstate(invalid="ignore"):
            sizes = np.abs(np.frombuffer(content, dtype).astype(np.float64))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        return bool(len(sizes)) and ((sizes > 1e-9) & (sizes < 1e6)).mean() > 0.98

    likely = [dtype for dtype in ("float32", "float64", "int64", "int32") if plausible(dtype)]
    if "float64" in likely and not np.frombuffer(content, "uint32")[::2].any():  # whole numbers leave half the bits 0
        likely.insert(0, "float64")
    return list(dict.fromkeys([*likely, "uint8", "uint16", "float32"]))


def looks_like_mask(samples: Iterable[np.ndarray]) -> bool:
    """A few whole values are classes; anything richer is a picture."""
    values = np.unique(np.concatenate([np.unique(sample) for sample in samples] or [np.zeros(1)]))
    values = values[np.isfinite(values)]
    return len(values) <= _MOST_MASK_VALUES and bool((values == np.rint(values)).all())


def image_task(holds_masks: bool, target: str) -> Literal["segmentation", "regression"]:
    if holds_masks:
        return guess("data.task", "segmentation", f"{target} holds masks")
    return guess("data.task", "regression", f"{target} holds pictures, not a few whole values")


def what_fits(size: int, shape: Shape | None = None) -> str:
    """The dtypes and shapes that a number of bytes could be."""
    fits = []
    for dtype in _DTYPES:
        values, rest = divmod(size, np.dtype(dtype).itemsize)
        fitted = shape if shape and math.prod(shape) == values else image_shape(values)
        if not rest and (fitted or not shape):
            fits.append(f"{dtype} {list(fitted)}" if fitted else f"{values:,} {dtype}")
    return " or ".join(fits) or "no usual dtype"


def as_image(values: np.ndarray, shape: Shape | None, channels_first: bool) -> np.ndarray:
    if shape and values.size != math.prod(shape):
        raise RecordError(f"it holds {values.size:,} values, and the shape {list(shape)} takes {math.prod(shape):,}")
    values = values.reshape(shape) if shape else values
    return np.moveaxis(values, 0, -1) if channels_first and values.ndim == 3 else values


def has_channels_first(shape: Shape) -> bool:
    return len(shape) == 3 and shape[0] < min(shape[1:]) and (shape[0] <= 4 or shape[1] == shape[2])


def class_label(value: object) -> str | int:
    """A label as files hold it: text, a whole number, or one-hot."""
    values = np.asarray(value).ravel()
    if values.dtype.kind in "OSU" and len(values) == 1:
        return (values[0].decode(errors="replace") if isinstance(values[0], bytes) else str(values[0])).strip()
    if values.dtype.kind in "buif" and np.isfinite(values).all():
        if len(values) == 1 and float(values[0]).is_integer():
            return int(values[0])
        if len(values) > 1 and (values == 1).sum() == 1 == np.count_nonzero(values):
            return int(values.argmax())
    raise RecordError(f"its label {values[:8].tolist()} is not a name, a whole number or one-hot")
