"""Whether one image is another: saved again, resized, or brightened. Merely looking alike, as digits do, is not."""

import functools

import numpy as np
from PIL import Image

from framework.io.shrinking import shrunk

SIDE = 16
CELLS = SIDE * SIDE
STEPS = 24  # of a thumbnail's int8, to one deviation
TURNS = 8  # quarter turns, with and without a mirror
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_COMPARED = 256  # the longest side at which two images are held against each other


@np.errstate(all="ignore")  # an image may be flat, or hold NaN
def thumbnails_of(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For images of one size: the mean and deviation of each one's cells, and the cells with those taken out."""
    if stack.dtype == np.uint8 and min(stack.shape[1:3]) >= 4 * _COMPARED:  # which is several times quicker
        stack = np.stack([shrunk(pixels, _COMPARED) for pixels in stack])
    # Pillow resizes rows and then columns. So it can take all the images one above another, and then side by side.
    count, height, width, _ = stack.shape
    narrow = _resized(_grey(stack.reshape(count * height, width, -1)), count * height, SIDE)
    beside = _resized(narrow.reshape(count, height, SIDE).swapaxes(0, 1).reshape(height, -1), SIDE, count * SIDE)
    cells = beside.reshape(SIDE, count, SIDE).swapaxes(0, 1).astype(np.float64, "C").reshape(count, CELLS)
    means = cells.sum(1) / CELLS
    cells -= means[:, None]
    deviations = np.sqrt(np.vecdot(cells, cells) / CELLS)
    cells *= (STEPS / deviations)[:, None]
    is_flat = ~((1e-5 * abs(means) < deviations) & (deviations < np.inf))
    tones = np.stack([means, deviations], 1)
    tones[is_flat], cells[is_flat] = np.nan, 0
    return tones, np.rint(cells, out=cells).clip(-127, 127, out=cells).astype(np.int8)


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if turn >= 4 else pixels, turn))


class Picture:
    """An image, with what every comparison asks of it."""

    def __init__(self, pixels: np.ndarray, levels: np.ndarray, counts: np.ndarray) -> None:
        """`levels` are its values in ascending order, and `counts` their numbers."""
        self.pixels, self.levels, self.counts, self.grey = pixels, levels, counts, _grey(pixels)

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Picture":
        if pixels.dtype != np.uint8:
            return cls(pixels, *np.unique(pixels, return_counts=True))
        counts = np.array(Image.fromarray(pixels.reshape(len(pixels), -1)).histogram())
        return cls(pixels, np.flatnonzero(counts).astype(np.uint8), counts[counts > 0])

    def turned(self, turn: int) -> "Picture":
        return Picture(turned(self.pixels, turn), self.levels, self.counts) if turn else self

    def tone(self) -> tuple[float, float]:
        """The mean and deviation."""
        shares = self.counts / self.pixels.size
        mean = shares @ self.levels
        return mean, np.sqrt(shares @ (self.levels - mean) ** 2)

    def toned_like(self, model: "Picture") -> "Picture":
        """One rising curve for all bands undoes brightness, contrast and gamma, and leaves red different from green."""
        ranks = (self.counts.cumsum() - self.counts / 2) / self.pixels.size
        curve = model.levels[model.counts.cumsum().searchsorted((ranks * model.pixels.size).astype(int), "right")]
        if self.pixels.dtype != np.uint8:
            return Picture(curve[self.levels.searchsorted(self.pixels)], curve, self.counts)
        table = np.zeros(256, np.uint8)
        table[self.levels] = curve
        pixels = np.frombuffer(self.pixels.tobytes().translate(table.tobytes()), np.uint8)
        return Picture(pixels.reshape(self.pixels.shape), curve, self.counts)


def are_copies(one: Picture, other: Picture) -> bool:
    if _are_equal(one, other):
        return True
    tones = np.array([one.tone(), other.tone()])
    if abs(tones[0] - tones[1]).sum() < 0.08 * tones[0, 1]:
        return False
    return _are_equal(one, other.toned_like(one)) or _are_equal(other, one.toned_like(other))


def _are_equal(one: Picture, other: Picture) -> bool:
    """Compression and resampling disturb fine detail, evenly. Another shot differs in some place, or in its shading."""
    height, width = np.minimum(one.pixels.shape[:2], other.pixels.shape[:2]).tolist()
    shrink = min(_COMPARED / max(height, width), 1)
    size = max(round(height * shrink), 1), max(round(width * shrink), 1)
    low, high = float(one.levels[0]), float(one.levels[-1])
    is_8_bit = one.pixels.dtype == np.uint8
    level = 1.0 if is_8_bit else (max(high, 0) - min(low, 0)) / 255

    # JPEG keeps the mean of every block, except where its ripples are cut off at black or white.
    shading = _rms(_shading(one.grey, size) - _shading(other.grey, size))
    if is_8_bit and shading > 1 + 3 * max(map(_most_cut_off, (one.grey, other.grey))):
        return False  # as most pairs do, before anything is resized
    first, second = _resized(one.grey, *size), _resized(other.grey, *size)
    cut_off = max(np.count_nonzero((grey < level) | (grey > 254 * level)) for grey in (first, second)) / first.size
    if shading > level * (1 + 3 * cut_off):
        return False

    difference = first - second
    resampled = one.pixels.shape != other.pixels.shape
    detail = _shrunk(difference, 2) if resampled else difference  # filters disagree on the finest
    worst = abs(_shrunk(detail, 2)).max()
    if _rms(detail) > 0.25 * max(first.std(), second.std()) or worst > 0.1 * max(np.ptp(first), np.ptp(second)):
        return False
    if not resampled and worst > 8 * level + 6 * _rms(detail):
        return False

    coarse = -(-size[0] // 8), -(-size[1] // 8)  # JPEG keeps colour at a lower resolution
    bands = zip(np.moveaxis(one.pixels, -1, 0), np.moveaxis(other.pixels, -1, 0), strict=True)
    return all(abs(_resized(a, *coarse) - _resized(b, *coarse)).max() <= 0.1 * (high - low) for a, b in bands)


def _shading(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The image brought to this size, and from there to at most 8 by 8."""
    rows, columns = map(_shading_weights, grey.shape, size)
    return np.asarray(rows @ grey.astype(np.float32) @ columns.T)


@functools.lru_cache(64)
def _shading_weights(length: int, between: int) -> np.ndarray:
    return (_bilinear(between, min(-(-between // 8), 8)) @ _bilinear(length, between)).astype(np.float32)


def _bilinear(length: int, shorter: int) -> np.ndarray:
    """What `_resized` does along one side, as a matrix."""
    distances = (np.arange(length) + 0.5) * shorter / length - (np.arange(shorter)[:, None] + 0.5)
    weights = np.maximum(1 - abs(distances), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _most_cut_off(grey: np.ndarray) -> float:
    """At any smaller size. A pixel is black only if half of what makes it is nearly so, and an edge counts more."""
    return min(3 * np.count_nonzero((grey < 2) | (grey > 253)) / grey.size, 1)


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
    image = Image.fromarray(np.asarray(plane, np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
