"""The single-shot detector."""

import dataclasses
import itertools
import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from framework.core.capabilities import Capability, declares
from framework.core.errors import ConfigError
from framework.core.lazy import Tensor, keras
from framework.core.schema import Auto, Count, Whole, decided
from framework.core.shell import override
from framework.models.backbones.base import Features
from framework.models.backbones.blocks import Blocks, add, scaled, upsample
from framework.models.base import Backboned, Problem
from framework.models.detectors.anchors import Stride, by_stride, fit_anchors, fit_strides
from framework.models.detectors.multibox import refinement
from framework.models.detectors.multibox.detector import AnchorDetector

_RARE = -math.log(99)  # the logit of 1%: nearly every anchor is background, and starting there keeps early steps calm
_FINEST_MAP = 4  # its stride


@declares(Capability.VALID_NETWORK)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Ssd(AnchorDetector, Backboned):
    """A backbone, a light feature pyramid, and a head on each level. Its output is [batch, anchors, 4 + classes].

    With more to yield, that is `anchors` in a dict: the `refinement` maps, and for masks, keypoints or rotated boxes,
    each anchor's `values` and any fine `maps`.
    """

    pyramid: bool = True
    """Pass coarse features down to finer levels. Without it, this is the classic multibox SSD."""
    bottom_up: bool = False
    """Convolve each level of the pyramid, and pass fine features back up, as in PANet."""
    channels: Count | Auto = "auto"
    """Of the pyramid and the heads."""
    head_convs: Whole = 1
    """Convolutions on each level before its prediction."""
    separable: bool | Auto = "auto"
    """Make those depthwise separable. `auto` does above 32 channels, where full ones cost several times as much."""
    strides: Annotated[tuple[Stride, ...], Field(min_length=1)] | Auto = "auto"
    """The levels that anchors are fitted on."""
    anchors_per_level: Count = 2
    """How many are fitted on each."""

    head_layers = ("predict", "head", "lateral", "extra")
    class_free_outputs = 4
    class_free_layers = ("predict_values", "predict_maps", "predict_refinement")

    def resolve(self, problem: Problem, records: int, box_shapes: np.ndarray) -> Self:
        width = (0.25 if records < 1000 else 0.5 if records < 3000 else 1.0) if self.width == "auto" else self.width
        cells = 8 if self.extractor and self.extractor.large_receptive_field else 4
        strides = fit_strides(box_shapes, cells) if self.strides == "auto" else sorted(set(self.strides))
        anchors: Any = (
            fit_anchors(box_shapes, strides, self.anchors_per_level) if self.anchors == "auto" else self.anchors
        )
        channels = max(32, scaled(96, width) // 16 * 16) if self.channels == "auto" else self.channels
        return dataclasses.replace(
            self,
            width=width,
            channels=channels,
            separable=channels > 32 if self.separable == "auto" else self.separable,
            strides=tuple(by_stride(anchors)),  # type: ignore[arg-type]
            anchors=tuple(anchors),
        )

    @property
    def stride(self) -> int:
        """One level beyond the coarsest head gives small objects their surroundings."""
        coarsest = max(decided(self.strides))
        return 2 * coarsest if self.pyramid and coarsest < 16 else coarsest

    @property
    def size_multiple(self) -> int:
        return 1  # anchors are laid over whatever cells there are

    def build(self, problem: Problem) -> Any:
        blocks, shapes = self.blocks, by_stride(decided(self.anchors))
        image = keras.Input((None, None, problem.channels), name="image")
        features = self.features(image)
        for stride in (64, 128, 256, 512):
            if stride <= self.stride and stride // 2 in features:
                features[stride] = self._conv(blocks, features[stride // 2], f"extra{stride}", 2)
        if lacking := sorted(shapes.keys() - features.keys()):
            raise ConfigError(
                f"the backbone has no feature map of stride {lacking[0]}, only of {sorted(features)}.",
                f"Name one in model.backbone.layers, or set {override('model.strides', sorted(features))}",
            )
        levels = self._pyramid(blocks, features, min(shapes)) if self.pyramid else features
        heads = [self._head(blocks, levels[stride], stride, len(shapes[stride]), problem.outputs) for stride in shapes]
        outputs = {"anchors": keras.layers.Concatenate(1, name="anchors")(heads)}
        if self.refine_boxes or problem.object_maps:
            fine = self._fine_level(blocks, features, levels[min(shapes)], min(shapes))
        if self.refine_boxes:
            outputs["refinement"] = _prediction(fine, refinement.MAPS, "predict_refinement")
        if problem.object_values:
            values = [
                self._values(blocks, levels[stride], stride, len(shapes[stride]), problem.object_values)
                for stride in shapes
            ]
            outputs["values"] = keras.layers.Concatenate(1, name="values")(values)
        if problem.object_maps:
            outputs["maps"] = keras.layers.Conv2D(problem.object_maps, 1, name="predict_maps")(fine)
        return keras.Model(image, outputs if len(outputs) > 1 else outputs["anchors"], name="ssd")

    def _conv(self, blocks: Blocks, x: Tensor, name: str, stride: int = 1) -> Tensor:
        if decided(self.separable):
            return blocks.separable(x, name, decided(self.channels), stride)
        return blocks.conv(x, name, decided(self.channels), 3, stride)

    def _pyramid(self, blocks: Blocks, features: Features, finest: int) -> Features:
        merged: Features = {}
        for stride in sorted((stride for stride in features if finest <= stride <= self.stride), reverse=True):
            activation = None if self.bottom_up else "relu"
            x = blocks.conv(features[stride], f"lateral{stride}", decided(self.channels), 1, activation=activation)
            if 2 * stride in merged:
                x = add(f"merge{stride}", x, upsample(f"up{stride}", merged[2 * stride], x))
            merged[stride] = _residual(blocks, x, f"head_down{stride}") if self.bottom_up else x
        if self.bottom_up:
            for fine, coarse in itertools.pairwise(sorted(merged)):
                below = _wide_conv(blocks, merged[fine], f"head_below{coarse}", 2)
                x = add(f"merge_below{coarse}", merged[coarse], below)
                merged[coarse] = _residual(blocks, x, f"head_up{coarse}")
        return merged

    def _head(self, blocks: Blocks, x: Tensor, stride: int, anchors: int, classes: int) -> Tensor:
        for number in range(self.head_convs):
            x = self._conv(blocks, x, f"head{stride}_{number}")
        x = keras.layers.Conv2D(
            anchors * (4 + classes),
            1 if self.head_convs else 3,
            padding="same",
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
            bias_initializer=keras.initializers.Constant(([0.0] * 4 + [_RARE] * classes) * anchors),
            name=f"predict{stride}",
        )(x)
        return keras.layers.Reshape((-1, 4 + classes), name=f"flatten{stride}")(x)

    def _values(self, blocks: Blocks, x: Tensor, stride: int, anchors: int, values: int) -> Tensor:
        for number in range(max(self.head_convs, 1)):
            x = self._conv(blocks, x, f"head_values{stride}_{number}")
        x = _prediction(x, anchors * values, f"predict_values{stride}")
        return keras.layers.Reshape((-1, values), name=f"flatten_values{stride}")(x)

    def _fine_level(self, blocks: Blocks, features: Features, x: Tensor, stride: int) -> Tensor:
        """From the finest level on down, as far as the backbone has features. Each step has fewer channels."""
        channels = decided(self.channels)
        x = self._conv(blocks, x, f"head_maps{stride}")
        while stride > _FINEST_MAP and stride // 2 in features:
            stride //= 2
            channels = min(channels, 8 * stride)
            coarse = blocks.conv(x, f"head_maps{stride}_above", channels, 1)
            fine = blocks.conv(features[stride], f"lateral_maps{stride}", channels, 1)
            x = add(f"merge_maps{stride}", fine, upsample(f"up_maps{stride}", coarse, fine))
            x = blocks.conv(x, f"head_maps{stride}", channels)
        return x


def _prediction(x: Tensor, channels: int, name: str) -> Tensor:
    small = keras.initializers.RandomNormal(stddev=0.01)
    return keras.layers.Conv2D(channels, 1, kernel_initializer=small, name=name)(x)


def _wide_conv(blocks: Blocks, x: Tensor, name: str, stride: int = 1) -> Tensor:
    return blocks.conv(blocks.depthwise(x, f"{name}_dw", stride, kernel=5), f"{name}_pw", x.shape[-1], 1, 1, None)


def _residual(blocks: Blocks, x: Tensor, name: str) -> Tensor:
    return add(f"{name}_add", x, _wide_conv(blocks, x, name))
