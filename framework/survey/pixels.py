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
from framework.survey.columns import ColumnWriter, map_column
from framework.survey.loading import BAD_MASK_VALUE, describe_failure

if TYPE_CHECKING:
    from framework.survey.survey import Survey


@dataclasses.dataclass(frozen=True)
class PixelFacts:
    bounds: np.ndarray  # [records, fields, 2]: the lowest and highest finite value; NaN where unreadable
    problems: list[tuple[int, str, str]]  # record, finding code, message


def scan_pixels(survey: Survey) -> PixelFacts:
    def fill(folder: Path) -> None:
        columns, problems = ColumnWriter(folder, {"bounds": "f"}), []
        results = thread_map(lambda index: _examine(survey, index), range(len(survey)))
        for index, (bounds, problem) in enumerate(progress("scan", results, total=len(survey))):
            columns.add("bounds", bounds or [np.nan] * 2 * len(survey.fields))
            problems += [(index, *problem)] if problem else []
        columns.close()
        write_json(folder / "problems.json", problems)

    folder = cached_folder("scan", survey.pixels_key, fill)
    bounds = map_column(folder / "bounds", "f").reshape(len(survey), len(survey.fields), 2)
    return PixelFacts(bounds, [tuple(problem) for problem in read_json(folder / "problems.json")])


def _examine(survey: Survey, index: int) -> tuple[list[float], tuple[str, str] | None]:
    if not survey.readable[index]:
        return [], None
    try:
        arrays = survey.read(index)
    except (RecordError, OSError) as error:
        return [], describe_failure(error)
    bounds, problem = [], None
    for field, pixels in zip(survey.fields, arrays, strict=True):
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
