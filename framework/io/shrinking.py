"""Large 8-bit frames made smaller by a whole factor, each new pixel the rounded mean of a square of old ones.

Training does it in NumPy and a served model in its graph, and the two agree in every pixel.
"""

import numpy as np

from framework.core.lazy import Tensor, tf

_GREATEST_FACTOR = 64  # keeps every sum exact in float32


def shrunk_sizes(sizes: np.ndarray, side: int | None) -> np.ndarray:
    """For heights and widths along the last axis. The shorter keeps at least `side`, and None keeps all."""
    return sizes // _factors(sizes, side) if side else sizes


def shrunk(pixels: np.ndarray, side: int | None) -> np.ndarray:
    """Rows and columns that fill no square are left out, half at either edge."""
    factor = int(_factors(np.array(pixels.shape[:2]), side)[0]) if side else 1
    if factor == 1:
        return pixels
    (height, spare_rows), (width, spare_columns) = (divmod(length, factor) for length in pixels.shape[:2])
    rows = pixels[spare_rows // 2 :][: height * factor].reshape(height, factor, *pixels.shape[1:]).sum(1, np.uint16)
    columns = rows.swapaxes(0, 1)[spare_columns // 2 :][: width * factor].copy()  # NumPy sums long rows fastest
    sums = columns.reshape(width, factor, height, -1).sum(1, np.uint32).swapaxes(0, 1)
    return np.ascontiguousarray((2 * sums + factor**2) // (2 * factor**2), np.uint8)


def shrunk_in_graph(image: Tensor, side: int) -> Tensor:
    size, channels = tf.shape(image)[:2], image.shape[-1]
    factor = tf.clip_by_value(tf.reduce_min(size) // side, 1, _GREATEST_FACTOR)
    (height, width), (top, left) = tf.unstack(size // factor), tf.unstack(size % factor // 2)
    used = tf.cast(tf.slice(image, [top, left, 0], [height * factor, width * factor, channels]), tf.float32)
    rows = tf.reduce_sum(tf.reshape(used, [height, factor, -1]), 1)
    sums = tf.reduce_sum(tf.reshape(rows, [height, width, factor, channels]), 2)
    return tf.floor(sums / tf.cast(factor * factor, tf.float32) + 0.5)


def _factors(sizes: np.ndarray, side: int) -> np.ndarray:
    return np.asarray((sizes.min(-1, keepdims=True) // side).clip(1, _GREATEST_FACTOR))
