"""Feature extractors. Each gives its last feature map at every stride; a model keeps only the layers that it uses."""

from collections.abc import Callable
from typing import Literal

from framework.core.lazy import Tensor, keras
from framework.models.backbones import mobile
from framework.models.backbones.blocks import Blocks, add, scaled

BackboneName = Literal[
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_fused",
    "convnet",
    "resnet18",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
]
Features = dict[int, Tensor]


def mobilenet_v1(x: Tensor, blocks: Blocks, width: float) -> Features:
    x, stride, features = blocks.conv(x, "stem", scaled(32, width), 3, 2, "relu6"), 2, {}
    layout = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    for number, (channels, step) in enumerate(layout, 1):
        stride *= step
        features[stride] = x = blocks.separable(x, f"block{number}", scaled(channels, width), step)
    return features


def mobilenet_v2(x: Tensor, blocks: Blocks, width: float) -> Features:
    x, stride, features = blocks.conv(x, "stem", scaled(32, width), 3, 2, "relu6"), 2, {}
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    layout = [(channels, step if repeat == 0 else 1) for channels, repeats, step in stages for repeat in range(repeats)]
    for number, (channels, step) in enumerate(layout):
        name = f"block{number}"
        y = blocks.conv(x, f"{name}_expand", 6 * x.shape[-1], 1, activation="relu6") if number else x
        y = blocks.depthwise(y, f"{name}_dw", step)
        y = blocks.conv(y, f"{name}_project", scaled(channels, width), 1, activation=None)
        stride *= step
        features[stride] = x = add(f"{name}_add", x, y) if step == 1 and x.shape[-1] == y.shape[-1] else y
    return features


def mobilenet_fused(x: Tensor, blocks: Blocks, width: float) -> Features:
    """MobileNet v2's inverted bottleneck, with the expansion and the depthwise step fused into one 3x3 convolution.

    It does more arithmetic in less time: a CPU runs depthwise gradients far below its peak.
    """
    x, features = blocks.conv(x, "stem", scaled(32, width), 3, 2), {}
    for stride, channels, repeats in [(4, 32, 0), (8, 64, 1), (16, 128, 2), (32, 192, 2)]:
        x = blocks.conv(x, f"down{stride}", scaled(channels, width), 3, 2)
        for repeat in range(repeats):
            name = f"block{stride}_{repeat}"
            y = blocks.conv(x, f"{name}_expand", scaled(channels * 3 // 2, width))
            x = add(f"{name}_add", x, blocks.conv(y, f"{name}_project", x.shape[-1], 1, activation=None))
        features[stride] = x
    return features


def resnet18(x: Tensor, blocks: Blocks, width: float) -> Features:
    """Padded on both sides as in PyTorch, so that weights trained there fit."""
    from framework.models.layers import MaxPool

    conv = blocks.as_in_pytorch().conv
    x, features = conv(x, "stem", scaled(64, width), 7, 2, "relu"), {}
    x = MaxPool(name="pool")(x)
    for stage in range(1, 5):
        for repeat in range(2):
            name, channels = f"layer{stage}_{repeat}", scaled(32 << stage, width)
            step = 2 if stage > 1 and repeat == 0 else 1
            y = conv(conv(x, f"{name}_conv1", channels, 3, step, "relu"), f"{name}_conv2", channels, 3, 1, None)
            shortcut = conv(x, f"{name}_downsample", channels, 1, step, None) if step == 2 else x
            x = keras.layers.Activation("relu", name=f"{name}_relu")(add(f"{name}_add", shortcut, y))
        features[2 << stage] = x
    return features


def convnet(x: Tensor, blocks: Blocks, width: float) -> Features:
    """Plain convolutions that start at full resolution, for small images."""
    x, features = blocks.conv(x, "stem", scaled(16, width)), {}
    for stride, channels in [(2, 32), (4, 64), (8, 96), (16, 128), (32, 192)]:
        x = blocks.conv(x, f"down{stride}", scaled(channels, width), 3, 2)
        features[stride] = x = blocks.conv(x, f"conv{stride}", scaled(channels, width))
    return features


BACKBONES: dict[BackboneName, Callable[[Tensor, Blocks, float], Features]] = {
    "mobilenet_v1": mobilenet_v1,
    "mobilenet_v2": mobilenet_v2,
    "mobilenet_fused": mobilenet_fused,
    "resnet18": resnet18,
    "convnet": convnet,
    "mobilenetv2_100": mobile.mobilenetv2_100,
    "mobilenetv3_small_100": mobile.mobilenetv3_small_100,
    "mobilenetv3_large_100": mobile.mobilenetv3_large_100,
    "efficientnet_b0": mobile.efficientnet_b0,
}
# Layers up to stride 4 are frozen: they transfer well, and their gradients cost most.
EARLY_LAYERS = {
    "resnet18": ("stem", "layer1"),
    "mobilenetv3_small_100": ("stem", "stage0"),
    **dict.fromkeys(("mobilenetv2_100", "mobilenetv3_large_100", "efficientnet_b0"), ("stem", "stage0", "stage1")),
}
# Their receptive field is over 200 pixels at stride 16, so a detector can drop the later, heavier stages.
LARGE_RECEPTIVE_FIELD = (
    "resnet18",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
)
