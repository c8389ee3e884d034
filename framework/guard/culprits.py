"""Which examples of a batch make a step fail."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

Fails = Callable[[np.ndarray], bool]  # whether the step fails on the batch's rows in this arrangement
_MOST_LEFT_OUT, _MOST_SEARCHED_FOR = 64, 32  # each costs a trial or two


def bad_rows(values: np.ndarray, size: int) -> list[int]:
    """Empty unless the first axis can be the batch's."""
    if values.shape[:1] != (size,):
        return []
    return list(np.flatnonzero(~np.isfinite(values).reshape(size, -1).all(1)).tolist())


def find_culprits(
    fails: Fails, size: int, live: list[int], shown: Sequence[int], others_pass: Callable[[], bool | None]
) -> list[int]:
    """Empty if no example is special. `shown` are the rows in which the fault appeared, if they are known.

    Every trial has the batch's shape, and the rows that stay keep their places, and so their dropout masks.
    `others_pass` tries the same state on other data, and gives None if there is none.
    """

    def passes_without(left_out: list[int]) -> bool:
        rest = [row for row in live if row not in left_out]
        return bool(left_out and rest) and not fails(_only(rest, size))

    def failing_alone(group: list[int]) -> Iterator[int]:
        if fails(_only(group, size)):
            half = len(group) // 2
            yield from itertools.chain(failing_alone(group[:half]), failing_alone(group[half:])) if half else group

    if len(live) == 1:
        return [] if others_pass() is False else live
    shown = [row for row in shown if row in live]
    if passes_without(shown):
        return shown
    # With batch norm, removing one outlier exposes others, so prefer the rows where the fault first showed.
    if 0 < len(shown) <= len(live) / 2 and others_pass():
        return shown
    alone = list(itertools.islice(failing_alone(live), _MOST_SEARCHED_FOR))
    if passes_without(alone):
        return alone
    # Batch norm can hide an outlier among copies of itself, or fail on any batch of copies.
    needed = [row for row in live if passes_without([row])] if len(live) <= _MOST_LEFT_OUT else []
    if len(needed) == 1:
        return needed
    return live if alone == live and len(live) == 2 and others_pass() else []


def is_repeatable(fails: Fails, size: int, live: list[int], culprits: list[int], times: int) -> bool:
    """Whether the batch without its culprits has the same outcome each time, and the whole one still fails."""
    rest = [row for row in live if row not in culprits]
    outcomes = {fails(_only(rest, size)) for _ in range(times if rest else 0)}
    return len(outcomes) < 2 and fails(np.arange(size))


def _only(kept: list[int], size: int) -> np.ndarray:
    rows = np.resize(kept, size)
    rows[kept] = kept
    return rows
