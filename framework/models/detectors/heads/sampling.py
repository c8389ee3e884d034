"""Reading the network's fine maps on a small grid over each object, so that cost does not depend on its size."""

import itertools
from collections.abc import Callable

import numpy as np

from framework.core.coordinates import real
from framework.core.lazy import Tensor, tf

_MARGIN = 1.3  # a predicted box may fall short of its object
_TOGETHER = 100  # objects


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = tf.split(boxes, 2, -1)
    return (low + high) / 2, tf.maximum(high - low, 1.0)


def widened(boxes: Tensor) -> Tensor:
    centres, sizes = centres_and_sizes(boxes)
    return tf.concat([centres - sizes * (_MARGIN / 2), centres + sizes * (_MARGIN / 2)], -1)


def grid_over(boxes: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The x of each column's centre and the y of each row's, as [..., side]."""
    x0, y0, x1, y1 = tf.split(boxes, 4, -1)
    steps = (tf.range(side, dtype=tf.float32) + 0.5) / side
    return x0 + (x1 - x0) * steps, y0 + (y1 - y0) * steps


def sampled(maps: Tensor, xs: Tensor, ys: Tensor, extent: Tensor, channels: np.ndarray | int | None = None) -> Tensor:
    """Bilinear, from [batch, height, width, maps] to [batch, objects, rows, columns, maps].

    `channels` names one map for all places, or for each row and column, and the last axis is then left out.
    `tf.image.crop_and_resize` has no deterministic gradient on a GPU.
    """
    batch, height, width, _ = tf.unstack(tf.shape(maps, tf.int64))  # a GPU leaves int32 to the host
    first_rows, depth = tf.range(batch)[:, None, None] * height, maps.shape[-1]
    flat = tf.reshape(maps, [-1, depth] if channels is None else [-1])

    def weighted(cells: Tensor, shares: Tensor) -> Tensor:
        if channels is None:
            return tf.gather(flat, cells) * shares[:, :, :, :, None]
        return tf.gather(flat, cells * depth + channels) * shares

    neighbours = itertools.product(_neighbours(ys / extent[1], height), _neighbours(xs / extent[0], width))
    return tf.add_n(
        [
            weighted(
                ((first_rows + rows) * width)[:, :, :, None] + columns[:, :, None],
                row_shares[:, :, :, None] * column_shares[:, :, None],
            )
            for (rows, row_shares), (columns, column_shares) in neighbours
        ]
    )


def _neighbours(fractions: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The cell before each place and the one after, each with its share."""
    places = tf.minimum(tf.maximum(fractions * real(length) - 0.5, 0.0), real(length) - 1)
    before = tf.minimum(tf.maximum(tf.cast(places, tf.int64), 0), length - 1)  # NaN must reach the loss, not raise
    share = places - real(before)
    return [(before, 1 - share), (tf.minimum(before + 1, length - 1), share)]


def in_parts(function: Callable[[Tensor], Tensor], rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`function` makes `shape` of each of [1, objects, numbers]. A crowd goes through it a part at a time."""
    if rows.shape[0] is not None and rows.shape[0] <= _TOGETHER:
        return function(rows[None])[0]
    count = tf.shape(rows)[0]
    together = tf.minimum(count, _TOGETHER)
    parts = (count + together - 1) // together
    padded = tf.reshape(tf.pad(rows, [[0, parts * together - count], [0, 0]]), [parts, 1, together, rows.shape[1]])
    results = tf.map_fn(tf.autograph.experimental.do_not_convert(function), padded, parallel_iterations=1)
    return tf.ensure_shape(tf.reshape(results, [-1, *shape])[:count], [rows.shape[0], *shape])
