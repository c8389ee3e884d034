"""The values in one mask, and how each lies: a class forms areas, while blur and noise cling to their edges."""

import dataclasses

import numpy as np

from framework.io.masks import MaskKind, RawMask, unpacked

_MOST_VALUES = 1024
_STEP = 8  # levels: a smaller difference from a neighbour is no part of a ramp


@dataclasses.dataclass(frozen=True)
class MaskCensus:
    """All but `kind` have an entry for each value."""

    kind: MaskKind
    values: np.ndarray  # as stored
    colours: np.ndarray
    pixels: np.ndarray
    cores: np.ndarray  # its pixels whose four neighbours are like them
    blends: np.ndarray  # its pixels whose colour lies between those of two opposite neighbours


def census_of(mask: RawMask) -> MaskCensus:
    codes, pixels = np.unique(mask.codes, return_counts=True)
    padded = np.pad(mask.codes, 1, "edge")
    neighbours = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
    on_edge = np.nonzero(np.logical_or.reduce([neighbour != mask.codes for neighbour in neighbours]))
    own = mask.codes[on_edge]
    above, below, left, right = (neighbour[on_edge] for neighbour in neighbours)
    blended = _is_between(mask, own, above, below) | _is_between(mask, own, left, right)
    places = codes.searchsorted(own)
    edges, blends = (np.bincount(counted, minlength=len(codes)) for counted in (places, places[blended]))
    kept = np.sort(np.argsort(-pixels, kind="stable")[:_MOST_VALUES])
    codes = codes[kept]
    return MaskCensus(
        mask.kind, mask.stored(codes), mask.colours(codes), pixels[kept], (pixels - edges)[kept], blends[kept]
    )


def _is_between(mask: RawMask, own: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    between = (own != one) & (own != other) & (one != other)
    middle, first, last = (unpacked(mask.colours(codes[between])) for codes in (own, one, other))
    inside = ((middle >= np.minimum(first, last) - 2) & (middle <= np.maximum(first, last) + 2)).all(1)
    between[between] = inside & (abs(middle - first).max(1) >= _STEP) & (abs(middle - last).max(1) >= _STEP)
    return np.asarray(between)
