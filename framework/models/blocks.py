"""The pieces that the networks share."""

import dataclasses

from framework.core.lazy import Tensor, keras


@dataclasses.dataclass(frozen=True, kw_only=True)
class Blocks:
    """Makes layers with one set of batch-norm settings. Their names are a checkpoint's keys, and must not change."""

    momentum: float
    epsilon: float = 1e-3

    def conv(
        self,
        x: Tensor,
        name: str,
        channels: int,
        kernel: int = 3,
        stride: int = 1,
        activation: str | None = "relu",
        padding: str = "same",
    ) -> Tensor:
        layer = keras.layers.Conv2D(channels, kernel, stride, padding, use_bias=False, name=name)
        return self._finish(layer(x), name, activation)

    def depthwise(self, x: Tensor, name: str, stride: int = 1, activation: str | None = "relu6") -> Tensor:
        return self._finish(
            keras.layers.DepthwiseConv2D(3, stride, "same", use_bias=False, name=name)(x), name, activation
        )

    def separable(self, x: Tensor, name: str, channels: int, stride: int = 1) -> Tensor:
        return self.conv(self.depthwise(x, f"{name}_dw", stride), f"{name}_pw", channels, 1, activation="relu6")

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
