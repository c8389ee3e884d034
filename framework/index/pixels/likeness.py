"""Whether one image is another: saved again, resized, or brightened. Merely looking alike, as digits do, is not."""

import math

import numpy as np
from PIL import Image

from framework.io.shrinking import shrunk

SIDE = 16
CELLS = SIDE * SIDE
STEPS = 24  # of a thumbnail's int8, to one deviation
TURNS = 8  # quarter turns, with and without a mirror
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_COMPARED = 256  # the longest side at which two images are held against each other


def thumbnail(pixels: np.ndarray) -> tuple[list[float], list[float]]:
    """The mean and deviation of an image's cells, and the cells with those taken out."""
    if pixels.dtype == np.uint8 and min(pixels.shape[:2]) >= 4 * _COMPARED:  # which is several times quicker
        pixels = shrunk(pixels, _COMPARED)
    cells = _resized(_grey(pixels), SIDE, SIDE).ravel().astype(np.float64)
    mean = cells.sum() / CELLS
    cells -= mean
    deviation = math.sqrt(cells @ cells / CELLS)
    if not 1e-5 * abs(mean) < deviation < math.inf:
        return [math.nan] * 2, [0] * CELLS
    return [mean, deviation], np.rint(cells * (STEPS / deviation)).clip(-127, 127).astype(np.int8).tolist()


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if turn >= 4 else pixels, turn))


def are_copies(one: np.ndarray, other: np.ndarray) -> bool:
    if _are_equal(one, other):
        return True
    tones = np.array([(pixels.mean(dtype=float), pixels.std(dtype=float)) for pixels in (one, other)])
    if abs(tones[0] - tones[1]).sum() < 0.08 * tones[0, 1]:
        return False
    return _are_equal(one, _toned_like(other, one)) or _are_equal(other, _toned_like(one, other))


def _toned_like(pixels: np.ndarray, model: np.ndarray) -> np.ndarray:
    """One rising curve for all bands undoes brightness, contrast and gamma, and leaves red different from green."""
    _, inverse, counts = np.unique(pixels, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / pixels.size
    return np.asarray(np.sort(model, None)[(ranks * model.size).astype(int)][inverse].reshape(pixels.shape))


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    """Compression and resampling disturb fine detail, evenly. Another shot differs in some place, or in its shading."""
    height, width = np.minimum(one.shape[:2], other.shape[:2]).tolist()
    shrink = min(_COMPARED / max(height, width), 1)
    size = max(round(height * shrink), 1), max(round(width * shrink), 1)
    first, second = (_resized(_grey(pixels), *size) for pixels in (one, other))
    low, high = float(one.min()), float(one.max())
    level = 1.0 if one.dtype == np.uint8 else (max(high, 0) - min(low, 0)) / 255
    difference = first - second

    # JPEG keeps the mean of every block, except where its ripples are cut off at black or white.
    shading = _resized(difference, *(min(-(-side // 8), 8) for side in size))
    cut_off = max(float(np.mean((grey < level) | (grey > 254 * level))) for grey in (first, second))
    if _rms(shading) > level * (1 + 3 * cut_off):
        return False

    resampled = one.shape != other.shape
    detail = _shrunk(difference, 2) if resampled else difference  # filters disagree on the finest
    worst = abs(_shrunk(detail, 2)).max()
    if _rms(detail) > 0.25 * max(first.std(), second.std()) or worst > 0.1 * max(np.ptp(first), np.ptp(second)):
        return False
    if not resampled and worst > 8 * level + 6 * _rms(detail):
        return False

    coarse = -(-size[0] // 8), -(-size[1] // 8)  # JPEG keeps colour at a lower resolution
    bands = zip(np.moveaxis(one, -1, 0), np.moveaxis(other, -1, 0), strict=True)
    return all(abs(_resized(a, *coarse) - _resized(b, *coarse)).max() <= 0.1 * (high - low) for a, b in bands)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _shrunk(plane: np.ndarray, factor: int) -> np.ndarray:
    return _resized(plane, *(-(-side // factor) for side in plane.shape))


def _grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    if pixels.shape[-1] == 3 and pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))
    return np.asarray(pixels @ _LUMA if pixels.shape[-1] == 3 else pixels.mean(-1))


def _resized(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR))
