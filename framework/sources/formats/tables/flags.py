"""Columns that say yes or no of each row."""

import functools
import math

from framework.io.tables import is_number
from framework.io.text import number

_WORDS = {"true": True, "false": False, "yes": True, "no": False}
_NUMBERS = {1.0: True, 0.0: False, -1.0: False}


@functools.lru_cache(maxsize=256)
def flag_in(cell: str) -> bool | None:
    return _NUMBERS.get(number(cell)) if is_number(cell) else _WORDS.get(cell.lower())


def are_flags(cells: list[str]) -> bool:
    """A few spoilt cells do not cost a class its column: their rows are named when they are read."""
    distinct = set(cells)
    numbers = set(filter(math.isfinite, map(number, filter(is_number, distinct))))
    spoilt = {cell for cell in distinct if flag_in(cell) is None}
    # Beside 0, a -1 means "unsure".
    return (numbers <= {0, 1} or numbers <= {-1, 1}) and 4 * sum(cell in spoilt for cell in cells) < len(cells)
