"""Anchors: fitted to the data's boxes, and laid over an image."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from framework.core.boxes import shape_iou
from framework.core.lazy import Tensor, tf
from framework.core.schema import Positive

Stride = Literal[4, 8, 16, 32, 64, 128, 256, 512]
Anchor = tuple[Stride, Positive, Positive]  # stride, width, height


def fit_strides(shapes: np.ndarray, cells: int = 4) -> list[int]:
    """From the stride that puts two cells across the smaller boxes to the one that puts `cells` across the largest."""
    if not len(shapes):
        return [8, 16, 32]
    smallest, small, large = np.percentile(np.sqrt(shapes.prod(1)), [3, 20, 97])
    # A rare class may hold all the smallest boxes. They earn stride 8, but not stride 4, which costs far more.
    finest = int(np.clip(np.floor(np.log2(min(small, max(smallest, 16)) / 2)), 2, 4))
    coarsest = int(np.clip(np.round(np.log2(large / cells)), finest + 1, 5))
    return [1 << level for level in range(finest, coarsest + 1)]


def fit_anchors(shapes: np.ndarray, strides: Sequence[int], per_level: int) -> list[tuple[int, float, float]]:
    """Each level takes the boxes that are three to six of its cells across, and clusters them by IoU."""
    shapes = shapes[:: len(shapes) // 20_000 + 1].astype(np.float64)
    levels = np.searchsorted([3 * stride for stride in strides[1:]], np.sqrt(shapes.prod(1)))
    aspect = np.sqrt(np.median(shapes[:, 0] / shapes[:, 1])) if len(shapes) else 1.0
    anchors = []
    for level, stride in enumerate(strides):
        level_shapes = shapes[levels == level]
        if len(level_shapes) < 2 * per_level:  # too few to say much, but zooming will bring boxes here
            level_shapes = np.concatenate([level_shapes, np.linspace(3, 6, 8)[:, None] * stride * [aspect, 1 / aspect]])
        anchors += [
            (stride, max(round(w, 1), 0.1), max(round(h, 1), 0.1))
            for w, h in _cluster(level_shapes, per_level).tolist()
        ]
    return anchors


def _cluster(shapes: np.ndarray, count: int) -> np.ndarray:
    by_area = shapes[np.argsort(shapes.prod(1), kind="stable")]
    centres = np.array([np.median(part, 0) for part in np.array_split(by_area, min(count, len(shapes)))])
    for _ in range(20):
        nearest = shape_iou(shapes, centres).argmax(1)
        for number in np.unique(nearest):
            centres[number] = np.median(shapes[nearest == number], 0)
    return centres


def by_stride(anchors: Sequence[Anchor]) -> dict[int, list[tuple[float, float]]]:
    ordered = sorted(anchors, key=lambda anchor: anchor[0])
    return {
        stride: [shape[1:] for shape in same] for stride, same in itertools.groupby(ordered, lambda anchor: anchor[0])
    }


def anchor_boxes(anchors: Sequence[Anchor], height: Tensor, width: Tensor) -> Tensor:
    """[anchors, 4], in the order of the model's outputs: by level, row, column and shape."""
    levels = []
    for stride, shapes in by_stride(anchors).items():
        xs, ys = _centres(width, stride), _centres(height, stride)
        centres = tf.stack([xs[None] + 0 * ys[:, None], ys[:, None] + 0 * xs[None]], -1)[:, :, None]
        halves = tf.constant(shapes, tf.float32) / 2
        levels.append(tf.reshape(tf.concat([centres - halves, centres + halves], -1), [-1, 4]))
    return tf.concat(levels, 0)


def _centres(length: Tensor, stride: int) -> Tensor:
    cells = (length + stride - 1) // stride
    return (tf.cast(tf.range(cells), tf.float32) + 0.5) * tf.cast(length / cells, tf.float32)
