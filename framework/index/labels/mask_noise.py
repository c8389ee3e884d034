"""Telling the classes of a set of masks from what JPEG and smoothing have added to them."""

import dataclasses

import numpy as np

from framework.io.masks import unpacked

_REACH = 24  # levels: noise falls off around its class, so a class is the commonest colour within this distance
_ROUNDING = 3  # levels by which JPEG may shift a flat colour
_MOST_PEAKS = 1024


@dataclasses.dataclass(frozen=True)
class Tally:
    """The masks' censuses added up, with an entry for each value, in ascending order."""

    values: np.ndarray
    colours: np.ndarray
    pixels: np.ndarray
    cores: np.ndarray
    blends: np.ndarray

    @property
    def solid(self) -> np.ndarray:
        return np.asarray(self.cores >= 0.4 * self.pixels)

    @property
    def blended(self) -> np.ndarray:
        return np.asarray(self.blends >= 0.75 * self.pixels)


def likely_classes(tally: Tally) -> np.ndarray:
    """Which values would be the classes, if the others were noise."""
    speckled = tally.pixels[~tally.solid]
    prominent = tally.pixels >= (10 * np.median(speckled) if len(speckled) > 32 else 0)
    prominent &= tally.pixels >= (0.1 * speckled.max() if len(speckled) > 32 else 0)
    commonest_first = np.argsort(-tally.pixels, kind="stable")[:_MOST_PEAKS]
    commonest_first = commonest_first[~tally.blended[commonest_first]]
    near = _distances(tally.colours[commonest_first], tally.colours[commonest_first]) <= _REACH
    peaks = np.zeros(len(tally.values), bool)
    peaks[commonest_first] = ~np.tril(near, -1).any(1)
    return np.asarray(peaks & ((tally.solid & (tally.pixels >= 1e-4 * tally.pixels.sum())) | prominent))


def has_noise(tally: Tally, classes: np.ndarray, lossy: bool) -> bool:
    """Whether there are signs of compression or smoothing, beyond values that might be thin classes."""
    strays = ~classes
    if lossy or not strays.any():
        return bool(strays.any())
    if not classes.any() or tally.pixels[strays].sum() > tally.pixels.sum() / 2 or not tally.solid.any():
        return False
    thin = strays & ~tally.solid
    nearest = nearest_colours(tally.colours[thin], tally.colours[classes])
    around_several = (np.bincount(nearest) >= 3).sum() >= 2
    return bool((tally.blended[strays].sum() >= 2 or around_several) and thin.sum() > strays.sum() / 2)


def is_separable(tally: Tally, classes: np.ndarray) -> bool:
    """Whether the nearest class is right for every other value: none of them forms areas of its own."""
    if classes.sum() < 2:
        return False
    areas = ~classes & tally.solid & (tally.pixels >= 0.02 * tally.pixels[classes].min())
    colours = tally.colours[areas]
    rounded = _distances(colours, tally.colours[classes]).min(1) <= _ROUNDING
    is_id = (colours % 0x010101 == 0) & (colours < 16 * 0x010101)
    return bool((rounded & ~is_id).all())


def nearest_colours(colours: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """For each colour, its place among the choices."""
    points, centres = unpacked(colours).astype(np.float32), unpacked(choices).astype(np.float32)
    return np.asarray(((centres**2).sum(1) - 2 * points @ centres.T).argmin(1))


def _distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(abs(unpacked(one)[:, None] - unpacked(other)).max(-1))
