"""TIFFs that hold more than Pillow gives: colour beyond 8 bits, further bands, or several pages."""

import dataclasses
import io
import logging
import math

import numpy as np
import tifffile

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_PLAIN = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
_GREY_IN_PILLOW = ("bool", "uint8", "uint16", "int16", "int32", "float32")

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file becomes a finding


@dataclasses.dataclass(frozen=True)
class TiffLayout:
    height: int
    width: int
    bands: int
    dtype: str  # as it is read
    orientation: int
    pages: int  # of which the first is read
    beyond_pillow: bool
    axes: tuple[int, ...]  # of the file's array, in order: pages, rows, columns, bands


def layout_of(content: bytes) -> TiffLayout:
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        series = file.series[0]
        page, shape, axes = series.keyframe, series.shape, _ordered_axes(series.axes, series.shape)
        stacked = len(shape) - 2 - _has_bands(series.axes)
        height, width, bands = (*(shape[axis] for axis in axes[stacked:]), 1)[:3]
        shown = (3 if page.photometric == tifffile.PHOTOMETRIC.RGB else 1) + any(
            sample in _ALPHA for sample in page.extrasamples[:1]
        )
        ordinary = series.dtype.name in _GREY_IN_PILLOW if bands == 1 else series.dtype == np.uint8 and bands == shown
        return TiffLayout(
            height,
            width,
            bands,
            series.dtype.name if series.dtype.name in ("uint8", "uint16") else "float32",
            int(page.tags.valueof("Orientation", 1)),
            math.prod(shape[axis] for axis in axes[:stacked]),
            page.photometric in _PLAIN and not ordinary,
            axes,
        )


def read_bands(content: bytes, layout: TiffLayout) -> np.ndarray:
    """[height, width, bands], as stored."""
    pages = tifffile.imread(io.BytesIO(content)).transpose(layout.axes)
    with np.errstate(over="ignore"):
        return np.asarray(pages.reshape(-1, layout.height, layout.width, layout.bands)[0], layout.dtype)


def _has_bands(names: str) -> bool:
    return names == "QYX" or "S" in names or "C" in names


def _ordered_axes(names: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """`names` is tifffile's: S for samples, C for channels, and Q for an axis of an array saved as it stood."""
    if names == "QYX":
        return (1, 2, 0) if shape[0] <= shape[2] else (0, 1, 2)
    image = [names.index(name) for name in ("YXS" if "S" in names else "YXC") if name in names]
    return *(axis for axis in range(len(names)) if axis not in image), *image
