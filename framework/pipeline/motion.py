"""Whether a user's stage moves pixels and leaves labels behind.

The stage is given two pictures that differ in one patch, with one key. Where its two results differ is where that
patch went. The two have the same histogram, so no change of tone, however global, looks like a move.
"""

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import is_bounded
from framework.fields import fields_of
from framework.pipeline.keys import key_for
from framework.transforms import Transform

_KEYS = 16
_CORNERS = ((0.12, 0.24), (0.66, 0.14), (0.28, 0.70))  # of the patches: off every axis that a mirror could have
_PATCH = 1 / 6  # of each side


def labels_left_behind(transform: Transform, example: Example) -> tuple[list[str], float] | None:
    """The labels that it passes on untouched, and how many pixels it was seen to move the picture under them."""
    example = example if transform.keeps_dtype else example.as_float()
    untouched: list[str] = []

    def run(tensors: dict[str, Tensor], key: Tensor) -> Tensor:
        given = example.with_tensors(tensors)
        changed = transform.apply(given, transform.draw(key))
        for field in fields_of(given):
            if field.spatial and all(
                changed.labels.get(key, tensor) is tensor for key, tensor in field.own(given).items()
            ):
                untouched.append(field.name)
        return tf.cast(changed.image, tf.float32)

    traced = tf.function(run, autograph=False).get_concrete_function(_tensors(example), key_for(0, "motion", 0))
    size = np.array(example.image.shape[:2])
    if not untouched or size.min() < 12:
        return None

    def distance(corner: tuple[float, float], key: Tensor) -> float:
        start, extent = (size * corner).astype(int), (size * _PATCH / 2).astype(int) * 2
        try:
            one, other = (traced(_tensors(_patched(example, start, extent, side)), key).numpy() for side in (0, 1))
        except tf.errors.OpError:  # the stage owes nothing to a picture that we made up
            return 0.0
        return _distance(np.abs(one - other).max(-1), start, extent) if one.shape == other.shape else 0.0

    for position in range(_KEYS):
        key = key_for(0, "motion", position)
        distances = [distance(corner, key) for corner in _CORNERS[:2]]
        if any(distances) and np.count_nonzero(distances := [*distances, distance(_CORNERS[2], key)]) > 1:
            return untouched, max(distances)
    return None


def _tensors(example: Example) -> dict[str, Tensor]:
    return dict(tf.nest.map_structure(tf.convert_to_tensor, example.tensors()))


def _patched(example: Example, start: np.ndarray, extent: np.ndarray, bright_side: int) -> Example:
    def patch(image: Tensor) -> np.ndarray:
        pixels = np.array(image)
        levels = example.range if is_bounded(example.range) else (pixels.min(), pixels.max())
        halves = np.split(pixels[start[0] : start[0] + extent[0], start[1] : start[1] + extent[1]], 2)
        halves[bright_side][:], halves[1 - bright_side][:] = levels[1], levels[0]
        return pixels

    return example.map_images(patch)


def _distance(change: np.ndarray, start: np.ndarray, extent: np.ndarray) -> float:
    """0 unless the change lies to one side of the patch. A blur spreads it all round, and erasing only shrinks it."""
    places = np.argwhere(change > 0.2 * change.max())
    if not 0 < len(places) <= 8 * extent.prod():
        return 0.0
    weights = change[*places.T]
    outside = np.average(((places < start) | (places >= start + extent)).any(1), weights=weights)
    offset = np.average(places + 0.5, 0, weights) - (start + extent / 2)
    is_moved = outside > 0.2 and (np.abs(offset) >= np.maximum(0.2 * extent, 1.9)).any()
    return float(np.linalg.norm(offset)) if is_moved else 0.0
