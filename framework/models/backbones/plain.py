"""Our own small networks, which train from scratch."""

import dataclasses

from framework.core.lazy import Tensor
from framework.models.backbones.base import Backbone, Features
from framework.models.backbones.blocks import Blocks, add, scaled


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvNet(Backbone):
    """Plain convolutions that start at full resolution, for small images."""

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        x, features = blocks.conv(image, "stem", scaled(16, width)), {}
        for stride, channels in [(2, 32), (4, 64), (8, 96), (16, 128), (32, 192)]:
            x = blocks.conv(x, f"down{stride}", scaled(channels, width), 3, 2)
            features[stride] = x = blocks.conv(x, f"conv{stride}", scaled(channels, width))
        return features


@dataclasses.dataclass(frozen=True, kw_only=True)
class FusedMobileNet(Backbone):
    """MobileNet v2's inverted bottleneck, with the expansion and the depthwise step fused into one 3x3 convolution.

    It does more arithmetic in less time: a CPU runs depthwise gradients far below its peak.
    """

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        x, features = blocks.conv(image, "stem", scaled(32, width), 3, 2), {}
        for stride, channels, repeats in [(4, 32, 0), (8, 64, 1), (16, 128, 2), (32, 192, 2)]:
            x = blocks.conv(x, f"down{stride}", scaled(channels, width), 3, 2)
            for repeat in range(repeats):
                name = f"block{stride}_{repeat}"
                y = blocks.conv(x, f"{name}_expand", scaled(channels * 3 // 2, width))
                x = add(f"{name}_add", x, blocks.conv(y, f"{name}_project", x.shape[-1], 1, activation=None))
            features[stride] = x
        return features


NAMED = {"convnet": ConvNet(), "mobilenet_fused": FusedMobileNet()}
