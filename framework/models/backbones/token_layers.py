"""Keras layers of transformers and ConvNeXt. Importing this module imports Keras, so only building a model does.

All take inputs of free size, have deterministic gradients on a GPU, and use only ops that ONNX has.
"""

import math
from typing import Any

import numpy as np

from framework.core.lazy import Tensor, keras, tf

_serializable = keras.saving.register_keras_serializable("interlock")
_CUBIC_REACH = 2  # cells on each side


def sides(x: Tensor) -> list[Any]:
    """Its shape: a number where that is known while tracing, and otherwise a tensor."""
    return [tf.shape(x)[axis] if side is None else side for axis, side in enumerate(x.shape)]


@_serializable
class Linear(keras.layers.Dense):
    """A dense layer that trains as one flat matrix product. A batched one makes a kernel's gradient for each row."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training:  # exports do better without the reshapes
            return super().call(inputs)
        rows = super().call(tf.reshape(inputs, [-1, inputs.shape[-1]]))
        return tf.reshape(rows, [*sides(inputs)[:-1], self.units])


@_serializable
class Gelu(keras.layers.Layer):
    """The exact one. TensorFlow's own uses `erfc`, which ONNX lacks."""

    def call(self, inputs: Tensor) -> Tensor:
        return 0.5 * inputs * (1 + tf.math.erf(inputs * math.sqrt(0.5)))

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


@_serializable
class LayerScale(keras.layers.Layer):
    """A learnt factor for each channel."""

    def __init__(self, start: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.start = start

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(shape[-1:], keras.initializers.Constant(self.start), name="gamma")

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.gamma

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


@_serializable
class ResponseNorm(keras.layers.Layer):
    """ConvNeXt V2's global response normalisation: each channel is weighed by its energy against the others'."""

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(shape[-1:], "zeros", name="gamma")
        self.beta = self.add_weight(shape[-1:], "zeros", name="beta")

    def call(self, inputs: Tensor) -> Tensor:
        squares = tf.square(tf.cast(inputs, tf.float32))  # their sum overflows 16 bits
        energy = tf.sqrt(tf.reduce_sum(squares, [1, 2], keepdims=True) + 1e-20)  # a root's gradient is infinite at 0
        shares = tf.cast(energy / (tf.reduce_mean(energy, 3, keepdims=True) + 1e-6), inputs.dtype)
        return inputs * (1 + shares * self.gamma) + self.beta

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


@_serializable
class Attention(keras.layers.Layer):
    """Scaled dot-product attention over [query, key, value], each [batch, tokens, channels]. It has no weights.

    A fourth input of [batch, tokens] is 0 for the keys to leave out.
    """

    def __init__(self, heads: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.heads = heads

    def call(self, inputs: list[Tensor]) -> Tensor:
        query, key, value = map(self._by_head, inputs[:3])
        scores = tf.matmul(query * query.shape[-1] ** -0.5, key, transpose_b=True)
        if len(inputs) == 4:
            scores = tf.where(inputs[3][:, None, None] > 0, scores, scores.dtype.min)
        return tf.reshape(tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3]), sides(inputs[0]))

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return shapes[0]

    def _by_head(self, x: Tensor) -> Tensor:
        """Not by a reshape, which ONNX's optimisers merge wrongly with one before it when sizes are free."""
        return tf.stack(tf.split(x, self.heads, 2), 1)


@_serializable
class WholePatches(keras.layers.Layer):
    """Resizes an image to one whole patch for each `stride` pixels, rounded up, so that no pixel is dropped."""

    def __init__(self, patch: int, stride: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.patch, self.stride = patch, stride

    def call(self, inputs: Tensor) -> Tensor:
        shape = self.compute_output_shape(inputs.shape)
        if None not in shape[1:] and shape == tuple(inputs.shape):
            return inputs
        resized = tf.image.resize(inputs, [self._fitted(side) for side in sides(inputs)[1:3]])
        return tf.cast(resized, inputs.dtype)

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], *(side and self._fitted(side) for side in shape[1:3]), shape[3])

    def _fitted(self, side: Any) -> Any:
        return (side + self.stride - 1) // self.stride * self.patch


@_serializable
class Tokens(keras.layers.Layer):
    """From a map of patches to a sequence: the `leading` learnt tokens, then each patch plus its position's vector.

    The table of positions was learnt on a `grid`. It is resized to any other as PyTorch's bicubic interpolation does.
    """

    def __init__(self, grid: tuple[int, int], leading: int, antialias: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.grid, self.leading, self.antialias = tuple(grid), leading, antialias

    def build(self, shape: Any) -> None:
        small = keras.initializers.TruncatedNormal
        self.learnt = self.add_weight((self.leading, shape[-1]), small(stddev=0.02), name="learnt")
        self.positions = self.add_weight((*self.grid, shape[-1]), small(stddev=0.02), name="positions")

    def call(self, inputs: Tensor) -> Tensor:
        batch, rows, columns, channels = sides(inputs)
        patches = tf.reshape(inputs + self._positions(rows, columns, channels), [batch, rows * columns, channels])
        return tf.concat([tf.tile(tf.expand_dims(self.learnt, 0), [batch, 1, 1]), patches], 1)

    def compute_output_shape(self, shape: Any) -> Any:
        patches = shape[1] and shape[2] and shape[1] * shape[2]
        return shape[0], patches and self.leading + patches, shape[3]

    def _positions(self, rows: Any, columns: Any, channels: int) -> Tensor:
        table = tf.cast(self.positions, tf.float32)
        for side in (rows, columns):  # each pass resizes the first axis, and swaps the first two
            known, other, _ = sides(table)
            table = _bicubic(known, side, self.antialias) @ tf.reshape(table, [known, -1])
            table = tf.transpose(tf.reshape(table, [side, other, channels]), [1, 0, 2])
        return tf.cast(table, self.compute_dtype)


def _bicubic(known: int, wanted: Any, antialias: bool) -> Tensor:
    """The [wanted, known] matrix that resizes one axis."""
    scale = known / tf.cast(wanted, tf.float32)
    places = (tf.cast(tf.range(wanted), tf.float32)[:, None] + 0.5) * scale - 0.5
    if antialias:  # as Pillow does: a wider kernel when shrinking, cut off at the border
        shares = _cubic((places - np.arange(known, dtype=np.float32)) / tf.maximum(scale, 1.0), -0.5)
        return shares / tf.reduce_sum(shares, 1, keepdims=True)
    cells = np.arange(-_CUBIC_REACH, known + _CUBIC_REACH)
    border_repeated = np.eye(known, dtype=np.float32)[cells.clip(0, known - 1)]
    return _cubic(places - cells.astype(np.float32), -0.75) @ border_repeated


def _cubic(offsets: Tensor, slope: float) -> Tensor:
    """Keys's kernel, with this `slope` at a distance of 1."""
    distance = tf.minimum(tf.abs(offsets), float(_CUBIC_REACH))
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (distance - 1) * tf.square(distance - 2)
    return tf.where(distance < 1, near, far)


@_serializable
class PatchMap(keras.layers.Layer):
    """From [tokens, patches] to the patches' tokens, laid out as the patches were."""

    def __init__(self, leading: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.leading = leading

    def call(self, inputs: list[Tensor]) -> Tensor:
        tokens, patches = inputs
        return tf.reshape(tokens[:, self.leading :], sides(patches))

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return shapes[1]


@_serializable
class ClassToken(keras.layers.Layer):
    def call(self, inputs: Tensor) -> Tensor:
        return inputs[:, 0]

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], shape[2]
