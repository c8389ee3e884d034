"""Labels that follow another library's geometry.

The library moves a plane of coordinates as it would a mask. Each pixel of the result then says where it came from,
which is all that any field needs.
"""

import numpy as np

from framework.core.coordinates import real
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.fields import Move, fields_of
from framework.transforms.geometry import crop_labels

OFFSET = 100_000.0  # added to coordinates, so that none can be taken for the value that a library pads with
_SAMPLES = 64  # along each side
_ROUNDING = 1.0  # pixels: a move that an affine map fits within this counts as affine


def coordinates(example: Example) -> Tensor:
    """[height, width, 2]: each pixel's own x and y."""
    return real(tf.stack(tf.meshgrid(*map(tf.range, tf.unstack(example.extent))), -1)) + OFFSET


def has_spatial_labels(example: Example) -> bool:
    return any(field.spatial for field in fields_of(example))


def follow(example: Example, moved: Tensor, min_visible: float) -> Example:
    """The example's images have moved already, and `moved` is what became of its `coordinates`."""
    origins = tf.cast(tf.round(moved - OFFSET), tf.int32)
    shown = tf.reduce_all(origins >= 0, -1, keepdims=True)

    def resample(plane: Tensor, filler: Tensor) -> Tensor:
        taken = tf.gather_nd(plane, tf.where(shown, origins[..., ::-1], 0))
        return tf.where(shown, taken, tf.cast(filler, plane.dtype))

    def carry(points: Tensor) -> Tensor:
        carried = tf.numpy_function(_carried, [origins, points], tf.float32, stateful=False)
        return tf.ensure_shape(carried, points.shape)

    mirrors = tf.ensure_shape(tf.numpy_function(_mirrors, [origins], tf.bool, stateful=False), [])
    for field in fields_of(example):
        example = field.warp(example, Move(plane=resample, points=carry, mirrors=mirrors))
    return crop_labels(example, min_visible)


def _fit(origins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some pixels' centres after and before the move, and the [3, 2] affine map that best takes them back."""
    rows, columns = (np.unique(np.linspace(0, side - 1, _SAMPLES).astype(int)) for side in origins.shape[:2])
    after = np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2)
    before = origins[after[:, 1], after[:, 0]]
    shown = (before >= 0).all(1)
    after, before = after[shown] + 0.5, before[shown] + 0.5
    return after, before, np.linalg.lstsq(np.c_[after, np.ones(len(after))], before)[0]


def _mirrors(origins: np.ndarray) -> np.bool_:
    return np.bool_(np.linalg.det(_fit(origins)[2][:2]) < 0)


def _carried(origins: np.ndarray, points: np.ndarray) -> np.ndarray:
    """By the affine map, which also says where a point went that left the frame. A warp adds its local error."""
    after, before, back = _fit(origins)
    if abs(np.linalg.det(back[:2])) < 1e-6:  # nothing of the picture is left
        return np.full_like(points, -1)
    flat, forward = points.reshape(-1, 2), np.linalg.inv(back[:2])
    errors = after @ back[:2] + back[2] - before
    if np.abs(errors).max() > _ROUNDING:
        flat = flat + errors[np.square(flat[:, None] - before).sum(-1).argmin(1)]
    return np.asarray((flat - back[2]) @ forward, np.float32).reshape(points.shape)
