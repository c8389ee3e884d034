"""Dropout that a GPU draws by itself. Keras's sends its seed to the host to be scrambled, and waits for the answer."""

import functools
from collections.abc import Iterable
from typing import Any

from framework.core.lazy import Tensor, keras, tf


def draw_on_the_device(layers: Iterable[Any]) -> None:
    """The layers keep their seeds and their config. Their masks are other ones than on a CPU."""
    for layer in layers:
        if type(layer) is keras.layers.Dropout and layer.noise_shape is None and 0 < layer.rate < 1:
            layer.call = functools.partial(_dropped, layer.rate, layer.seed_generator)


def _dropped(rate: float, generator: Any, inputs: Tensor, training: bool = False) -> Tensor:
    if not training:
        return inputs
    seed = generator.next()  # the layer's own, and the number of this draw
    noise = tf.raw_ops.StatelessRandomUniformV2(
        shape=tf.shape(inputs),
        key=tf.bitcast(seed[:1], tf.uint64),
        counter=tf.bitcast(seed * [0, 1], tf.uint64),  # the low word counts within a draw
        alg=tf.random.Algorithm.PHILOX.value,
    )
    return tf.where(noise >= rate, inputs / (1 - rate), tf.zeros_like(inputs))
