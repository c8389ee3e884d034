"""ResNet of any depth, from timm and from transformers. It pads on both sides, as PyTorch does."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from framework.core.lazy import Tensor, keras
from framework.core.schema import Count, SettingError
from framework.models.backbones.base import Backbone, Features
from framework.models.backbones.blocks import Blocks, add, scaled
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint


class Block(NamedTuple):
    stage: int  # from 1
    number: int
    step: int
    channels: int
    has_projection: bool  # on its shortcut

    @property
    def name(self) -> str:
        return f"layer{self.stage}_{self.number}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNet(Backbone):
    """The defaults are ResNet-18's."""

    depths: Annotated[tuple[Count, ...], Field(min_length=1)] = (2, 2, 2, 2)
    """The blocks of each stage."""
    channels: tuple[Count, ...] = (64, 128, 256, 512)
    """What each stage yields."""
    bottleneck: Count | None = None
    """A block has three layers, and is this many times narrower inside. With null, it has two."""
    stem: tuple[Count] | tuple[Count, Count, Count] = (64,)
    """The channels of one 7x7 layer, or of three 3x3 ones."""
    pooled_shortcut: bool = False
    """A strided shortcut averages first, as in ResNet-D."""
    stride_first: bool = False
    """A bottleneck strides in its first layer, as in the paper, and not in its 3x3 one."""

    large_receptive_field = True

    def __post_init__(self) -> None:
        if len(self.depths) != len(self.channels):
            raise SettingError("depths and channels must each have one number for every stage")

    @classmethod
    def from_checkpoint(cls, checkpoint: HubCheckpoint) -> Self | None:
        if checkpoint.model_type == "resnet":
            return cls.from_transformers(checkpoint, checkpoint.config)
        named = NAMED.get(checkpoint.architecture)
        return cls(**vars(named) | checkpoint.model_args(layers="depths")) if named else None

    @classmethod
    def from_transformers(cls, checkpoint: HubCheckpoint, config: Mapping[str, Any]) -> Self:
        """`config` is the checkpoint's own, or the part of it that describes a larger model's backbone."""
        checkpoint.require(config, hidden_act="relu", downsample_in_first_stage=False)
        is_bottleneck = config["layer_type"] == "bottleneck"
        return cls(
            depths=tuple(config["depths"]),
            channels=tuple(config["hidden_sizes"]),
            bottleneck=4 if is_bottleneck else None,
            stem=(config["embedding_size"],),
            stride_first=is_bottleneck and config.get("downsample_in_bottleneck", False),
        )

    @property
    def early_layers(self) -> tuple[str, ...]:
        return "stem", "layer1"

    def rate_groups(self, pretrained: bool) -> dict[str, float]:
        """The deeper ones get the usual 0.0003 under AdamW."""
        return {"backbone": 0.1} if pretrained and self.bottleneck else {}

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        from framework.models.layers import MaxPool

        blocks = dataclasses.replace(blocks.as_in_pytorch(), pointwise=bool(self.bottleneck))
        kernel = 7 if len(self.stem) == 1 else 3
        x = blocks.conv(image, "stem", _widened(self.stem[0], width), kernel, 2)
        for number, channels in enumerate(self.stem[1:], 2):
            x = blocks.conv(x, f"stem{number}", _widened(channels, width))
        x, features = MaxPool(name="pool")(x), {}
        for block in self._blocks():
            y = self._residual(x, blocks, block, width)
            y = add(f"{block.name}_add", self._shortcut(x, blocks, block, y.shape[-1]), y)
            features[2 << block.stage] = x = keras.layers.Activation("relu", name=f"{block.name}_relu")(y)
        return features

    def convert_weights(self, weights: Conversion) -> None:
        weights.skip("fc.", "classifier.")
        if "resnet.embedder.embedder.convolution.weight" in weights:
            self._convert_transformers(weights.under("resnet."))
        elif "embedder.embedder.convolution.weight" in weights:
            self._convert_transformers(weights)
        else:
            self._convert_timm(weights)

    def _blocks(self) -> Iterator[Block]:
        arriving = self.stem[-1]
        for stage, (depth, channels) in enumerate(zip(self.depths, self.channels, strict=True), 1):
            for number in range(depth):
                step = 2 if stage > 1 and number == 0 else 1
                yield Block(stage, number, step, channels, has_projection=step == 2 or arriving != channels)
                arriving = channels

    def _residual(self, x: Tensor, blocks: Blocks, block: Block, width: float) -> Tensor:
        name, channels = block.name, _widened(block.channels, width)
        if not self.bottleneck:
            x = blocks.conv(x, f"{name}_conv1", channels, 3, block.step)
            return blocks.conv(x, f"{name}_conv2", channels, 3, activation=None)
        inner = _widened(block.channels // self.bottleneck, width)
        first, second = (block.step, 1) if self.stride_first else (1, block.step)
        x = blocks.conv(x, f"{name}_conv1", inner, 1, first)
        x = blocks.conv(x, f"{name}_conv2", inner, 3, second)
        return blocks.conv(x, f"{name}_conv3", channels, 1, activation=None)

    def _shortcut(self, x: Tensor, blocks: Blocks, block: Block, channels: int) -> Tensor:
        if not block.has_projection:
            return x
        step = block.step
        if self.pooled_shortcut and step == 2:
            x, step = keras.layers.AveragePooling2D(2, padding="same", name=f"{block.name}_pool")(x), 1
        return blocks.conv(x, f"{block.name}_downsample", channels, 1, step, None)

    @property
    def _layers_per_block(self) -> int:
        return 3 if self.bottleneck else 2

    def _convert_timm(self, weights: Conversion) -> None:
        if len(self.stem) == 1:
            weights.conv_and_norm("stem", "conv1", "bn1")
        else:
            weights.conv_and_norm("stem", "conv1.0", "conv1.1")
            weights.conv_and_norm("stem2", "conv1.3", "conv1.4")
            weights.conv_and_norm("stem3", "conv1.6", "bn1")
        for block in self._blocks():
            tensors = weights.under(f"layer{block.stage}.{block.number}.")
            for place in range(1, self._layers_per_block + 1):
                tensors.conv_and_norm(f"{block.name}_conv{place}", f"conv{place}", f"bn{place}")
            if block.has_projection:
                first = int(self.pooled_shortcut)
                tensors.conv_and_norm(f"{block.name}_downsample", f"downsample.{first}", f"downsample.{first + 1}")

    def _convert_transformers(self, weights: Conversion) -> None:
        units = {"stem": "embedder.embedder"}
        for block in self._blocks():
            theirs = f"encoder.stages.{block.stage - 1}.layers.{block.number}"
            for place in range(self._layers_per_block):
                units[f"{block.name}_conv{place + 1}"] = f"{theirs}.layer.{place}"
            if block.has_projection:
                units[f"{block.name}_downsample"] = f"{theirs}.shortcut"
        for ours, unit in units.items():
            weights.conv_and_norm(ours, f"{unit}.convolution", f"{unit}.normalization")


def _widened(channels: int, width: float) -> int:
    """A checkpoint's channels need not be multiples of 8."""
    return channels if width == 1 else scaled(channels, width)


def _with_bottlenecks(*depths: int, narrowing: int = 4) -> ResNet:
    return ResNet(depths=depths, channels=(256, 512, 1024, 2048), bottleneck=narrowing)


_BY_DEPTH = {
    10: ResNet(depths=(1, 1, 1, 1)),
    14: _with_bottlenecks(1, 1, 1, 1),
    18: ResNet(),
    26: _with_bottlenecks(2, 2, 2, 2),
    34: ResNet(depths=(3, 4, 6, 3)),
    50: _with_bottlenecks(3, 4, 6, 3),
    101: _with_bottlenecks(3, 4, 23, 3),
    152: _with_bottlenecks(3, 8, 36, 3),
    200: _with_bottlenecks(3, 24, 36, 3),
}
_BY_SUFFIX: dict[str, dict[str, Any]] = {
    "": {},
    "c": {"stem": (32, 32, 64)},
    "d": {"stem": (32, 32, 64), "pooled_shortcut": True},
    "s": {"stem": (64, 64, 128)},
    "t": {"stem": (24, 32, 64), "pooled_shortcut": True},
}
NAMED = {
    **{
        f"resnet{depth}{suffix}": dataclasses.replace(network, **changes)
        for depth, network in _BY_DEPTH.items()
        for suffix, changes in _BY_SUFFIX.items()
    },
    "wide_resnet50_2": _with_bottlenecks(3, 4, 6, 3, narrowing=2),
    "wide_resnet101_2": _with_bottlenecks(3, 4, 23, 3, narrowing=2),
}
