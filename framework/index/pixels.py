"""The scan's pass over the pixels: every image is decoded once, and what it showed is cached."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from framework.core.cache import cached_folder
from framework.core.console import progress
from framework.core.errors import RecordError
from framework.core.parallel import thread_map
from framework.core.storage import read_json, write_json
from framework.index.columns import ColumnWriter, map_column
from framework.index.loading import BAD_MASK_VALUE, describe_failure

if TYPE_CHECKING:
    from framework.index.dataset import DatasetIndex


@dataclasses.dataclass(frozen=True)
class PixelFacts:
    bounds: np.ndarray  # [records, fields, 2]: the lowest and highest finite value; NaN where unreadable
    problems: list[tuple[int, str, str]]  # record, finding code, message


def scan_pixels(index: DatasetIndex) -> PixelFacts:
    def fill(folder: Path) -> None:
        columns, problems = ColumnWriter(folder, {"bounds": "f"}), []
        results = thread_map(lambda number: _examine(index, number), range(len(index)))
        for number, (bounds, problem) in enumerate(progress("scan", results, total=len(index))):
            columns.add("bounds", bounds or [np.nan] * 2 * len(index.fields))
            problems += [(number, *problem)] if problem else []
        columns.close()
        write_json(folder / "problems.json", problems)

    folder = cached_folder("scan", index.pixels_key, fill)
    bounds = map_column(folder / "bounds", "f").reshape(len(index), len(index.fields), 2)
    return PixelFacts(bounds, [tuple(problem) for problem in read_json(folder / "problems.json")])


def _examine(index: DatasetIndex, number: int) -> tuple[list[float], tuple[str, str] | None]:
    if not index.readable[number]:
        return [], None
    try:
        arrays = index.read(number)
    except (RecordError, OSError) as error:
        return [], describe_failure(error)
    bounds, problem = [], None
    for field, pixels in zip(index.fields, arrays, strict=True):
        if field.role == "mask":
            pixels = np.where(pixels == BAD_MASK_VALUE, np.nan, pixels)
        low, high = float(pixels.min()), float(pixels.max())
        if not np.isfinite([low, high]).all():
            finite = np.isfinite(pixels)
            problem = problem or ("non_finite", describe_bad_values(field.name, pixels, ~finite))
            low, high = (float(pixels[finite].min()), float(pixels[finite].max())) if finite.any() else (np.nan, np.nan)
        bounds += [low, high]
    return bounds, problem


def describe_bad_values(field: str, pixels: np.ndarray, bad: np.ndarray) -> str:
    row, column, channel = np.argwhere(bad)[0]
    others = f", and {bad.sum() - 1:,} more such values" if bad.sum() > 1 else ""
    return f"{field} holds {pixels[row, column, channel]:g} at row {row}, column {column}, channel {channel}{others}"
