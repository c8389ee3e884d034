"""Our own Keras layers. Importing this module imports Keras, so only building a model does."""

from typing import Any

from framework.core.lazy import Tensor, keras, tf
from framework.models.backbones import token_layers  # noqa: F401 (one import registers every layer for load_model)
from framework.models.detectors.detr import layers as detr_layers  # noqa: F401


@keras.saving.register_keras_serializable("interlock")
class BatchNorm(keras.layers.BatchNormalization):
    """Keras's layer on TensorFlow's fused kernel. On a CPU the unfused one takes over 40% of a MobileNet's step."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        # The kernel has no cross-replica mode, and no deterministic GPU gradient while frozen.
        # Under cuDNN, its variance of a single value is NaN.
        if training and (self.synchronized or not self.trainable or inputs.shape[:-1].num_elements() == 1):
            return super().call(inputs, training=training, mask=mask)
        gamma, beta = (tf.cast(weight.value, tf.float32) for weight in (self.gamma, self.beta))
        known = [tf.cast(weight.value, tf.float32) for weight in (self.moving_mean, self.moving_variance)]
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, gamma, beta, *([None, None] if training else known), self.epsilon, is_training=bool(training)
        )
        if training:
            self.moving_mean.assign(known[0] * self.momentum + mean * (1 - self.momentum))
            self.moving_variance.assign(known[1] * self.momentum + variance * (1 - self.momentum))
        return outputs


@keras.saving.register_keras_serializable("interlock")
class Pointwise(keras.layers.Conv2D):
    """A 1x1 convolution without a bias. It trains as a matrix product, which a CPU does faster on many channels."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return super().call(inputs)
        rows = tf.reshape(inputs, [-1, inputs.shape[-1]]) @ tf.reshape(self.kernel, [-1, self.filters])
        outputs = tf.reshape(rows, tf.concat([tf.shape(inputs)[:-1], [self.filters]], 0))
        return tf.ensure_shape(outputs, [*inputs.shape[:-1], self.filters])


@keras.saving.register_keras_serializable("interlock")
class MaxPool(keras.layers.Layer):
    """3x3 with stride 2, after a ReLU. The pooling op's gradient is not deterministic on a GPU under XLA."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x = tf.pad(inputs, [[0, 0], [1, 1], [1, 1], [0, 0]])
        if not training:
            return tf.nn.max_pool2d(x, 3, 2, "VALID")
        x = tf.maximum(tf.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
        return tf.maximum(tf.maximum(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], *(side and (side + 1) // 2 for side in shape[1:3]), shape[3])


@keras.saving.register_keras_serializable("interlock")
class Upsample(keras.layers.Layer):
    """Repeat each pixel 2x2, cut to the size of a second input. A resize's gradient is not deterministic on a GPU."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        coarse, fine = inputs
        doubled = tf.nn.depth_to_space(tf.concat([coarse] * 4, -1), 2)
        if None not in fine.shape[1:3] and doubled.shape[1:3] == fine.shape[1:3]:
            return doubled
        cut = doubled[:, : tf.shape(fine)[1], : tf.shape(fine)[2]]
        return tf.ensure_shape(cut, [*fine.shape[:3], coarse.shape[3]])

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return (*shapes[1][:3], shapes[0][3])
