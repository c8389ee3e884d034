"""What a few sample files show. Exact values may decide a setting. Looks are only grounds to ask for it."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from framework.core.errors import RecordError
from framework.io.images import decode
from framework.sources.formats.arrays.shapes import looks_like_mask

_SAMPLED, _THUMBNAIL = 8, (16, 16)
_FLAT_SHARE, _RELATED = 0.93, 0.6


def samples(paths: Sequence[Path], as_mask: bool = False, most: int = _SAMPLED) -> Iterator[np.ndarray]:
    for path in paths[:: max(len(paths) // most, 1)][:most]:
        with contextlib.suppress(RecordError, OSError):  # the scan will name it
            yield decode(path.read_bytes(), as_mask=as_mask)


def holds_few_values(paths: Sequence[Path]) -> bool:
    has_fractions = any(np.nan_to_num(pixels % 1).any() for pixels in samples(paths) if pixels.dtype.kind == "f")
    return not has_fractions and looks_like_mask(samples(paths, as_mask=True))  # as masks, fractions are cut off


def are_flat(paths: Sequence[Path]) -> bool:
    """Whether nearly every pixel has one of a few colours, as in a mask that was smoothed or saved as JPEG."""
    shares = []
    for pixels in samples(paths):
        step = max(max(pixels.shape) // 64, 1)
        colours = pixels[::step, ::step].reshape(-1, pixels.shape[-1]).astype(np.float32)
        tolerance = float(np.ptp(colours)) / 32
        rest = colours
        for _ in range(6):
            if len(rest):
                values, uses = np.unique(rest, axis=0, return_counts=True)
                rest = rest[np.abs(rest - values[uses.argmax()]).max(1) > tolerance]
        shares.append(1 - len(rest) / len(colours))
    return bool(shares) and float(np.median(shares)) > _FLAT_SHARE


def are_photos(paths: Sequence[Path]) -> bool:
    """Whether most pixels differ from their neighbour. In a mask of however many classes, few do."""
    shares = [(pixels[:, 1:] != pixels[:, :-1]).any(-1).mean() for pixels in samples(paths) if pixels.shape[1] > 1]
    return bool(shares) and float(np.median(shares)) > 0.5


def are_related(inputs: Sequence[Path], targets: Sequence[Path]) -> bool:
    """Whether each target is far more like its own input than like the others."""
    sides = [np.array(list(map(_thumbnail, samples(paths)))) for paths in (inputs, targets)]
    if len(sides[0]) != len(sides[1]) or len(sides[0]) < 3:
        return False
    one, other = (side - side.mean(0) for side in sides)
    likeness = (one * other).sum(1) / (np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1) + 1e-9)
    return float(np.median(likeness)) > _RELATED


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    grey = Image.fromarray(np.nan_to_num(pixels.mean(-1, dtype=np.float32)))
    small = np.asarray(grey.resize(_THUMBNAIL, Image.Resampling.BOX)).ravel()
    return np.asarray(small - small.mean())
