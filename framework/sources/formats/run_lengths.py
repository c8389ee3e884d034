"""Masks as pairs of a start and a length, over pixels that are numbered from 1, as Kaggle's tables have them."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

RunOrder = Literal["columns", "rows"]
NO_RUNS = ("", "-1", "nan")


def holds_runs(cell: str) -> bool:
    """Pairs of whole numbers whose runs ascend and do not overlap."""
    if not re.fullmatch(r"\d{1,10} \d{1,10}( \d{1,10} \d{1,10})*", cell):
        return False
    starts, lengths = parse_runs(cell)
    return all(start + length <= after for start, length, after in zip(starts, lengths, starts[1:], strict=False))


def parse_runs(cell: str) -> tuple[list[int], list[int]]:
    if not re.fullmatch(r"\d{1,10}\s+\d{1,10}(\s+\d{1,10}\s+\d{1,10})*", cell):
        raise ValueError(f"{cell[:30]!r} is not pairs of a start and a length")
    numbers = list(map(int, cell.split()))
    return numbers[::2], numbers[1::2]


def from_run_lengths(starts: Sequence[int], lengths: Sequence[int], size: tuple[int, int], order: str) -> np.ndarray:
    pixels, first = size[0] * size[1], np.maximum(np.array(starts) - 1, 0)
    if (first + lengths).max() > pixels:
        raise ValueError(f"a run ends at pixel {(first + lengths).max():,} of {pixels:,}")
    if (np.diff(first) < 0).any():
        raise ValueError("its runs do not ascend, so their starts may be relative")
    changes = np.bincount(first, minlength=pixels + 1) - np.bincount(first + lengths, minlength=pixels + 1)
    return (changes.cumsum()[:-1] > 0).reshape(size, order="F" if order == "columns" else "C")
