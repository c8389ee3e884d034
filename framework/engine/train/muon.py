"""Muon's direction: a kernel's momentum with its singular values evened out.

A few directions dominate a small batch's gradient. Scaling element by element, as Adam does, leaves it so, and the
other directions then learn slowly.
"""

import math
from collections.abc import Callable

from framework.core.lazy import Tensor, tf
from framework.engine.network.network import FlatLayout

_ITERATIONS, _QUINTIC = 5, (3.4445, -4.775, 2.0315)  # Keller Jordan's: singular values end within 0.7 to 1.2
_MOST_VALUES, _LEAST_OUTPUTS = 2**19, 64  # larger kernels are split, or ResNet's would cost as much as its step
_ADAMS_SIZE = 0.2  # the usual root mean square of Adam's direction, so that one rate and decay suit both


def with_orthogonal_kernels(
    adams: Tensor, momentum: Tensor, layout: FlatLayout, takes: Callable[[str], bool]
) -> Tensor:
    """Vectors, depthwise kernels and the names that `takes` refuses keep Adam's direction. All are flat vectors."""
    parts = zip(layout.names, layout.shapes, layout.split(adams), layout.split(momentum), strict=True)
    return layout.join(
        [
            _ADAMS_SIZE * _orthogonal(tf.reshape(momentum_term, [-1, shape[-1]]))
            if _is_matrix(shape) and takes(name)
            else adam
            for name, shape, adam, momentum_term in parts
        ]
    )


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return math.prod(shape[:-1]) > 1 and shape[-1] > 1


def _orthogonal(x: Tensor) -> Tensor:
    """By Newton-Schulz iteration on a matrix of inputs by outputs. The result's root mean square is about 1."""
    inputs, outputs = x.shape
    if inputs * outputs > _MOST_VALUES and outputs > _LEAST_OUTPUTS:
        return tf.concat([_orthogonal(x[:, : outputs // 2]), _orthogonal(x[:, outputs // 2 :])], 1)
    (linear, cubic, quintic), is_tall = _QUINTIC, inputs > outputs
    diagonal = linear * tf.eye(min(inputs, outputs))
    x *= tf.math.rsqrt(tf.reduce_sum(tf.square(x)) + 1e-20)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)  # over the shorter side
        factor = diagonal + cubic * gram + quintic * (gram @ gram)
        x = x @ factor if is_tall else factor @ x
    return x * math.sqrt(max(inputs, outputs))
