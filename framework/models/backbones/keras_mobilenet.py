"""MobileNet v1 and v2 as Keras builds them, so that its weights fit."""

import dataclasses
import re
from typing import Any, ClassVar

from framework.core.lazy import Tensor, keras
from framework.models.backbones.base import Backbone, Features
from framework.models.backbones.blocks import Blocks, add, scaled

_RENAMES = [
    (r"conv1|Conv1", "stem"),
    (r"conv1_bn|bn_Conv1", "stem_bn"),
    (r"conv_(dw|pw)_(\d+)(_bn)?", r"block\2_\1\3"),
    (r"expanded_conv_(.+)", r"block_0_\1"),
    (r"block_(\d+)_(.+)", r"block\1_\2"),
    (r"(.+)_depthwise(.*)", r"\1_dw\2"),
    (r"(.+)_BN", r"\1_bn"),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class KerasMobileNet(Backbone):
    application: ClassVar[str]
    top_layers: ClassVar[tuple[str, ...]] = ("Conv_1", "Conv_1_bn")  # v2's last before pooling, which ours does without

    def donor(self, weights: str, width: float) -> Any:
        """Keras's own network, with `imagenet` or a file's weights."""
        build = getattr(keras.applications, self.application)
        return build((224, 224, 3), alpha=width, include_top=False, weights=weights)

    def our_name(self, layer: str) -> str:
        for pattern, ours in _RENAMES:
            if match := re.fullmatch(pattern, layer):
                layer = match.expand(ours)
        return layer


@dataclasses.dataclass(frozen=True, kw_only=True)
class KerasMobileNetV1(KerasMobileNet):
    application = "MobileNet"

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        x, stride, features = blocks.conv(image, "stem", scaled(32, width), 3, 2, "relu6"), 2, {}
        layout = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
        for number, (channels, step) in enumerate(layout, 1):
            stride *= step
            features[stride] = x = blocks.separable(x, f"block{number}", scaled(channels, width), step)
        return features


@dataclasses.dataclass(frozen=True, kw_only=True)
class KerasMobileNetV2(KerasMobileNet):
    application = "MobileNetV2"

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        x, stride, features = blocks.conv(image, "stem", scaled(32, width), 3, 2, "relu6"), 2, {}
        stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
        layout = [(channels, 1 if repeat else step) for channels, repeats, step in stages for repeat in range(repeats)]
        for number, (channels, step) in enumerate(layout):
            name = f"block{number}"
            y = blocks.conv(x, f"{name}_expand", 6 * x.shape[-1], 1, activation="relu6") if number else x
            y = blocks.depthwise(y, f"{name}_dw", step)
            y = blocks.conv(y, f"{name}_project", scaled(channels, width), 1, activation=None)
            stride *= step
            features[stride] = x = add(f"{name}_add", x, y) if step == 1 and x.shape[-1] == y.shape[-1] else y
        return features


NAMED = {"mobilenet_v1": KerasMobileNetV1(), "mobilenet_v2": KerasMobileNetV2()}
