"""The assignment problem, for a batch at once and in fixed shapes, so that XLA can compile it.

Rows are added one at a time along the shortest augmenting path, as in Jonker and Volgenant's method.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from framework.core.lazy import Tensor, tf

FREE = -1
_GREATEST_COST = 1e6


class _Search(NamedTuple):
    """Dijkstra's, over the columns."""

    distances: Tensor  # [batch, columns]
    parents: Tensor  # the column before each on its path, or FREE for the first
    visited: Tensor
    column: Tensor  # [batch]: the last that was visited
    is_done: Tensor


def assign(costs: Tensor, counts: Tensor) -> Tensor:
    """For each column its row, or FREE, so that each problem's first `counts` rows get columns at the least cost.

    `costs` is [batch, rows, columns], with no more rows than columns. One that is not finite counts as 0, so that the
    search ends and the loss can report it.
    """
    costs = tf.clip_by_value(tf.where(tf.math.is_finite(costs), costs, 0.0), -_GREATEST_COST, _GREATEST_COST)
    counts = tf.cast(counts, tf.int64)

    def add_row(row: Tensor, owners: Tensor, prices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        search = _nearest_free_column(costs - prices[:, None], owners, row, row >= counts)
        length = _pick(search.distances, search.column)[:, None]
        prices -= tf.where(search.visited, length - search.distances, 0.0)
        return row + 1, _augmented(owners, search, row), prices

    prices = tf.zeros_like(costs[:, 0])
    start = tf.constant(0, tf.int64), tf.cast(prices, tf.int64) + FREE, prices
    return _loop(lambda row, *_: tf.reduce_any(row < counts), add_row, start, costs.shape[1])[1]


def _nearest_free_column(costs: Tensor, owners: Tensor, row: Tensor, is_idle: Tensor) -> _Search:
    """`costs` are less each column's price, which makes every assigned row's own column its cheapest."""
    columns = tf.range(costs.shape[2], dtype=tf.int64)

    def visit_nearest(search: _Search) -> tuple[_Search]:
        nearest = tf.argmin(tf.where(search.visited, math.inf, search.distances), 1)
        column = tf.where(search.is_done, search.column, nearest)
        visited = search.visited | (columns == column[:, None])
        owner = _pick(owners, column)
        is_done = search.is_done | (owner == FREE)
        onward = _pick(costs, owner)
        through = onward + (_pick(search.distances, column) - _pick(onward, column))[:, None]
        is_shorter = (through < search.distances) & ~visited & ~is_done[:, None]
        distances = tf.where(is_shorter, through, search.distances)
        return (_Search(distances, tf.where(is_shorter, column[:, None], search.parents), visited, column, is_done),)

    nowhere = tf.zeros_like(owners) + FREE
    start = _Search(tf.gather(costs, row, axis=1), nowhere, tf.zeros_like(owners, tf.bool), nowhere[:, 0], is_idle)
    found: _Search = _loop(lambda search: ~tf.reduce_all(search.is_done), visit_nearest, (start,), costs.shape[2])[0]
    return found


def _augmented(owners: Tensor, search: _Search, row: Tensor) -> Tensor:
    """Back along the path, each column takes the row of the one before it, and the first takes the new row."""
    columns = tf.range(owners.shape[1], dtype=tf.int64)

    def hand_over(column: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
        parent = tf.where(column == FREE, column, _pick(search.parents, column))
        owner = tf.where(parent == FREE, row, _pick(owners, parent))
        return parent, tf.where(columns == column[:, None], owner[:, None], owners)

    return _loop(lambda column, _: tf.reduce_any(column != FREE), hand_over, (search.column, owners), owners.shape[1])[
        1
    ]


def _pick(values: Tensor, places: Tensor) -> Tensor:
    """One entry for each problem. That for FREE means nothing."""
    return tf.gather(values, tf.maximum(places, 0), batch_dims=1)


def _loop(goes_on: Callable[..., Tensor], body: Callable[..., Any], start: tuple[Any, ...], most_turns: int) -> Any:
    plain = tf.autograph.experimental.do_not_convert
    return tf.while_loop(plain(goes_on), plain(body), start, parallel_iterations=1, maximum_iterations=most_turns)
