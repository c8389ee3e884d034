"""Pixel ranges: the contract between one stage and the next."""

import math
from typing import Annotated

from pydantic import AfterValidator

UNBOUNDED = (-math.inf, math.inf)
BYTE = (0.0, 255.0)


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] < bounds[1]:
        raise ValueError("a range is [low,high] with low below high, such as [0,255]")
    if not is_bounded(bounds) and bounds != UNBOUNDED:
        raise ValueError("a range is finite at both ends, or [-inf,inf]")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]


def is_bounded(bounds: Range) -> bool:
    return all(map(math.isfinite, bounds))


def span(bounds: Range) -> float:
    return bounds[1] - bounds[0]


def middle(bounds: Range) -> float:
    return (bounds[0] + bounds[1]) / 2 if is_bounded(bounds) else 0.0


def with_slack(bounds: Range) -> Range:
    """The limits that guards hold pixels to: wide enough to forgive rounding, and no more."""
    slack = span(bounds) * 1e-4 if is_bounded(bounds) else 0.0
    return bounds[0] - slack, bounds[1] + slack


def show(bounds: Range) -> str:
    return f"[{bounds[0]:g}, {bounds[1]:g}]"


def as_override(bounds: Range) -> str:
    return show(bounds).replace(" ", "")
