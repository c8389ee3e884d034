"""Frozen batch norm, folded into the frozen convolution before it. Importing this module imports Keras.

Scaling a kernel costs far less than scaling a feature map, and oneDNN fuses what is left with the activation. That
fused op turns NaN into 0, so it is only for training, which checks its inputs and its gradients.
"""

from typing import Any

from framework.core.lazy import Tensor, keras, tf
from framework.models.layers import BatchNorm, Pointwise

_CONVOLUTIONS = keras.layers.Conv2D, keras.layers.DepthwiseConv2D, Pointwise


class _Folded(keras.layers.Layer):
    def __init__(self, conv: Any, norm: BatchNorm) -> None:
        super().__init__(name=conv.name, dtype="float32")
        self.conv, self.norm = conv, norm

    def call(self, inputs: Tensor) -> Tensor:
        conv, norm = self.conv, self.norm
        scale = norm.gamma * tf.math.rsqrt(norm.moving_variance + norm.epsilon)
        is_depthwise = isinstance(conv, keras.layers.DepthwiseConv2D)
        kernel = conv.kernel * tf.reshape(scale, conv.kernel.shape[2:] if is_depthwise else [-1])
        convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d
        outputs = convolve(inputs, kernel, [1, *conv.strides, 1], conv.padding.upper())
        return tf.nn.bias_add(outputs, norm.beta - norm.moving_mean * scale)

    def compute_output_shape(self, shape: Any) -> Any:
        return self.conv.compute_output_shape(shape)


def folded(model: Any) -> Any:
    """A model with the same variables and outputs, in which the pairs that `Blocks` makes are folded."""
    frozen = [layer for layer in model.layers if not layer.trainable]
    norms = [layer for layer in frozen if type(layer) is BatchNorm]
    convs = {f"{layer.name}_bn": layer for layer in frozen if type(layer) in _CONVOLUTIONS and not layer.use_bias}
    pairs = {id(norm): conv for norm in norms if (conv := convs.get(norm.name)) and conv.output is norm.input}
    if not pairs:
        return model
    skipped = set(map(id, pairs.values()))

    def call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        if id(layer) in pairs:
            return _Folded(pairs[id(layer)], layer)(arguments[0])
        return arguments[0] if id(layer) in skipped else layer(*arguments, **keywords)

    return keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=call)
