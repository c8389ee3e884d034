"""DETR's own Keras layers. Importing this module imports Keras, so only building a model does."""

import math
from typing import Any

import numpy as np

from framework.core.coordinates import real
from framework.core.lazy import Tensor, keras, tf
from framework.core.ranges import Range, middle, span

_FLAT, _GREY = 1e-3, 0.25  # of the range: how far padding may vary, and lie from the middle after colour stages
_TEMPERATURE = 10_000


@keras.saving.register_keras_serializable("interlock")
class PictureExtent(keras.layers.Layer):
    """[batch, 2]: the share of each image's width and height that is not padding.

    A network gets only pixels, so padding is told by its look: rows and columns of one flat grey, at the bottom and
    the right. That also finds what stages such as `Zoom` add there.
    """

    def __init__(self, bounds: Range, **arguments: Any) -> None:
        super().__init__(**arguments | {"dtype": "float32"})
        self.bounds = bounds

    def call(self, images: Tensor) -> Tensor:
        corner = images[:, -1:, -1:]
        is_coloured = tf.abs(corner - middle(self.bounds)) > _GREY * span(self.bounds)
        is_picture = tf.reduce_max(real(tf.abs(images - corner) > _FLAT * span(self.bounds)) + real(is_coloured), 3)
        return tf.stack([_share_in_use(tf.reduce_max(is_picture, axis)) for axis in (1, 2)], 1)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], 2

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bounds": self.bounds}


def _share_in_use(lines: Tensor) -> Tensor:
    """Up to the last line that is above 0. An image that is flat all over has no padding."""
    length = real(tf.shape(lines)[1])
    last = tf.reduce_max(real(lines > 0) * (tf.range(length) + 1), 1)
    return tf.where(last > 0, last / length, 1.0)


@keras.saving.register_keras_serializable("interlock")
class Positions(keras.layers.Layer):
    """From a feature map and the pictures' extents: each cell's sine embedding, and 1 where it is not padding."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments | {"dtype": "float32"})

    def call(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        features, extents = inputs
        batch, height, width, _ = tf.unstack(tf.shape(features))
        channels = features.shape[-1]
        down, is_row = _along(height, extents[:, 1:], channels // 2)
        across, is_column = _along(width, extents[:, :1], channels // 2)
        down, across = down[:, :, None], across[:, None]
        embedding = tf.concat([down + 0 * across, across + 0 * down], 3)
        is_picture = is_row[:, :, None] * is_column[:, None]
        return tf.reshape(embedding, [batch, -1, channels]), tf.reshape(is_picture, [batch, -1])

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return (shapes[0][0], None, shapes[0][3]), (shapes[0][0], None)


def _along(cells: Tensor, share: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """Places run to 2π at the picture's edge. A cell is in the picture if its first pixel is."""
    places = tf.range(real(cells))
    in_picture = tf.maximum(tf.math.ceil(share * real(cells) - 1e-4), 1.0)
    numbers = np.arange(channels)
    periods = np.float32(_TEMPERATURE ** (numbers // 2 * 2 / channels))
    angles = ((places + 1) / (in_picture + 1e-6) * (2 * math.pi))[:, :, None] / periods  # the 1e-6 is the original's
    return tf.where(numbers % 2 == 0, tf.sin(angles), tf.cos(angles)), real(places < in_picture)


@keras.saving.register_keras_serializable("interlock")
class Queries(keras.layers.Layer):
    """A learnt embedding for each query, repeated for each member of the input's batch."""

    def __init__(self, count: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.count = count

    def build(self, shape: Any) -> None:
        normal = keras.initializers.RandomNormal(stddev=1.0)
        self.embeddings = self.add_weight(shape=(self.count, shape[-1]), initializer=normal, name="embeddings")

    def call(self, tokens: Tensor) -> Tensor:
        return self.embeddings + tf.zeros_like(tokens[:, :1])

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], self.count, shape[-1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count}


@keras.saving.register_keras_serializable("interlock")
class PlacedBoxes(keras.layers.Layer):
    """From logits of [batch, layers, queries, 4] and the pictures' extents, to shares of the padded image."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments | {"dtype": "float32"})

    def call(self, inputs: list[Tensor]) -> Tensor:
        logits, extents = inputs
        return tf.sigmoid(logits) * tf.concat([extents, extents], 1)[:, None, None]

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return shapes[0]
