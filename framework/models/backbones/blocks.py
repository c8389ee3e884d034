"""The pieces that the networks share."""

import dataclasses

from framework.core.lazy import Tensor, keras


@dataclasses.dataclass(frozen=True, kw_only=True)
class Blocks:
    """Makes layers with one set of batch-norm settings. Their names are a checkpoint's keys, and must not change."""

    momentum: float
    epsilon: float = 1e-3
    symmetric: bool = False  # a strided layer pads both sides, where TensorFlow's `same` pads only the far one
    pointwise: bool = False  # 1x1 convolutions train as matrix products, which round in another order

    def as_in_pytorch(self) -> "Blocks":
        return dataclasses.replace(self, epsilon=1e-5, symmetric=True)

    def conv(
        self,
        x: Tensor,
        name: str,
        channels: int,
        kernel: int = 3,
        stride: int = 1,
        activation: str | None = "relu",
    ) -> Tensor:
        from framework.models.layers import Pointwise

        x, padding = self._padded(x, name, kernel, stride)
        kind = Pointwise if self.pointwise and kernel == stride == 1 else keras.layers.Conv2D
        layer = kind(channels, kernel, stride, padding, use_bias=False, name=name)
        return self._finish(layer(x), name, activation)

    def depthwise(
        self, x: Tensor, name: str, stride: int = 1, activation: str | None = "relu6", kernel: int = 3
    ) -> Tensor:
        x, padding = self._padded(x, name, kernel, stride)
        layer = keras.layers.DepthwiseConv2D(kernel, stride, padding, use_bias=False, name=name)
        return self._finish(layer(x), name, activation)

    def separable(self, x: Tensor, name: str, channels: int, stride: int = 1) -> Tensor:
        return self.conv(self.depthwise(x, f"{name}_dw", stride), f"{name}_pw", channels, 1, activation="relu6")

    def _padded(self, x: Tensor, name: str, kernel: int, stride: int) -> tuple[Tensor, str]:
        if stride == 1 or not self.symmetric:
            return x, "same"
        return keras.layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(x) if kernel > 1 else x, "valid"

    def _finish(self, x: Tensor, name: str, activation: str | None) -> Tensor:
        from framework.models.layers import BatchNorm

        x = BatchNorm(momentum=self.momentum, epsilon=self.epsilon, name=f"{name}_bn")(x)
        return keras.layers.Activation(activation, name=f"{name}_{activation}")(x) if activation else x


def add(name: str, *tensors: Tensor) -> Tensor:
    return keras.layers.Add(name=name)(list(tensors))


def upsample(name: str, coarse: Tensor, like: Tensor) -> Tensor:
    from framework.models.layers import Upsample

    return Upsample(name=name)([coarse, like])


def scaled(channels: int, width: float) -> int:
    """A multiple of 8 that is never more than a tenth under the exact number."""
    rounded = max(8, int(channels * width + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels * width else rounded
