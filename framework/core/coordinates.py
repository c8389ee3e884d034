"""Small conversions between pairs of x and y, in the graph."""

from framework.core.lazy import Tensor, tf


def swapped(values: Tensor) -> Tensor:
    """From x, y to row, column, or back. TensorFlow's shape inference fails on `[::-1]`."""
    return tf.gather(values, [1, 0])


def corners(pair: Tensor) -> Tensor:
    return tf.concat([pair, pair], 0)


def real(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)


def whole(values: Tensor) -> Tensor:
    return tf.cast(tf.round(values), tf.int32)
