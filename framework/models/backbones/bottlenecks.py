"""Networks of inverted bottlenecks as timm builds them. MobileNet and EfficientNet are tables over this."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from framework.core.lazy import Tensor, keras
from framework.core.schema import Positive
from framework.models.backbones.base import Backbone, Features, averaged
from framework.models.backbones.blocks import Blocks, add, scaled
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint

_EARLY_STRIDE = 4


class Stage(NamedTuple):
    stride: int  # of its first block
    kernel: int
    channels: int
    expansions: Sequence[float]  # one for each block
    squeezes: bool = False  # it has squeeze and excitation
    fused: bool = False  # one full convolution stands for the expansion and the depthwise step
    activation: str | None = None  # where it is not the network's


class Layout(NamedTuple):
    stem: int
    stages: Sequence[Stage]
    top: int  # channels of the last layer before pooling
    activation: str


class Block(NamedTuple):
    name: str
    timm_name: str
    stage: Stage
    step: int
    stride: int  # of its output, against the image
    arriving: int  # channels
    expanded: int  # 0 if it does not expand them


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bottlenecks(Backbone):
    multiplier: Positive = 1.0
    """Of the channels."""
    depth: Positive = 1.0
    """The multiplier of each stage's blocks."""
    same_padding: bool = False
    """Strided layers pad as TensorFlow does, as in timm's `tf_` variants."""
    epsilon: Positive = 1e-5
    """Batch norm's."""

    large_receptive_field = True
    gate: ClassVar[tuple[str, str]]  # the activations of squeeze and excitation

    @property
    def layout(self) -> Layout:
        raise NotImplementedError

    def squeezed(self, block: Block) -> int:
        """The channels between squeeze and excitation."""
        raise NotImplementedError

    def ported_from_tensorflow(self) -> Self:
        return dataclasses.replace(self, same_padding=True, epsilon=1e-3)

    @classmethod
    def from_timm(cls, checkpoint: HubCheckpoint, named: Mapping[str, "Bottlenecks"]) -> Self | None:
        """`named` is the family's table of timm's names."""
        if checkpoint.architecture not in named:
            return None
        changes = checkpoint.model_args(pad_type="same_padding", bn_eps="epsilon")
        if "same_padding" in changes:
            if changes["same_padding"] not in ("", "same"):
                raise checkpoint.unsupported("another pad_type")
            changes["same_padding"] = changes["same_padding"] == "same"
        return cls(**vars(named[checkpoint.architecture]) | changes)

    @property
    def early_layers(self) -> tuple[str, ...]:
        stages = (block.name.partition("_")[0] for block in self._blocks() if block.stride <= _EARLY_STRIDE)
        return "stem", *dict.fromkeys(stages)

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        blocks, layout = self._as_in_timm(blocks), self.layout
        x = blocks.conv(image, "stem", scaled(layout.stem, width), 3, 2, layout.activation)
        features = {2: x}
        for block in self._blocks():
            y = self._fused(x, blocks, block, width) if block.stage.fused else self._separable(x, blocks, block, width)
            is_residual = block.step == 1 and x.shape[-1] == y.shape[-1]
            features[block.stride] = x = add(f"{block.name}_add", x, y) if is_residual else y
        return features

    def pooled(self, image: Tensor, blocks: Blocks, width: float) -> Tensor:
        """With the last, wide layer. A pyramid goes without it, since it would only narrow its output again."""
        features, layout = self.features(image, blocks, width), self.layout
        top = scaled(layout.top, width)
        features[32] = self._as_in_timm(blocks).conv(features[32], "top", top, 1, activation=layout.activation)
        return averaged(features, image)

    def convert_weights(self, weights: Conversion) -> None:
        weights.conv_and_norm("stem", "conv_stem", "bn1")
        for block in self._blocks():
            tensors = weights.under(f"{block.timm_name}.")
            for place, (part, theirs) in enumerate(_timm_convolutions(block).items(), 1):
                convert = tensors.depthwise if part == "dw" else tensors.conv
                convert(f"{block.name}_{part}", theirs)
                tensors.batch_norm(f"{block.name}_{part}_bn", f"bn{place}")
            if block.stage.squeezes:
                tensors.conv(f"{block.name}_squeeze", "se.conv_reduce")
                tensors.conv(f"{block.name}_excite", "se.conv_expand")
        weights.skip("classifier.")
        self.convert_top(weights)

    def convert_top(self, weights: Conversion) -> None:
        if "conv_head.weight" in weights:  # the file of a feature extractor lacks it
            weights.conv_and_norm("top", "conv_head", "bn2")

    def _blocks(self) -> Iterator[Block]:
        layout = self.layout
        arriving, stride = layout.stem, 2
        for place, stage in enumerate(layout.stages):
            stride *= stage.stride
            stage = stage._replace(activation=stage.activation or layout.activation)
            for number, expansion in enumerate(stage.expansions):
                step = 1 if number else stage.stride
                expanded = scaled(arriving, expansion) if expansion > 1 else 0
                yield Block(
                    f"stage{place}_{number}", f"blocks.{place}.{number}", stage, step, stride, arriving, expanded
                )
                arriving = stage.channels

    def _as_in_timm(self, blocks: Blocks) -> Blocks:
        return dataclasses.replace(blocks, epsilon=self.epsilon, symmetric=not self.same_padding, pointwise=True)

    def _separable(self, x: Tensor, blocks: Blocks, block: Block, width: float) -> Tensor:
        name, stage = block.name, block.stage
        if block.expanded:
            x = blocks.conv(x, f"{name}_expand", scaled(block.expanded, width), 1, activation=stage.activation)
        x = blocks.depthwise(x, f"{name}_dw", block.step, stage.activation, stage.kernel)
        if stage.squeezes:
            gate = keras.layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_average")(x)
            gate = keras.layers.Conv2D(self.squeezed(block), 1, activation=self.gate[0], name=f"{name}_squeeze")(gate)
            gate = keras.layers.Conv2D(x.shape[-1], 1, activation=self.gate[1], name=f"{name}_excite")(gate)
            x = keras.layers.Multiply(name=f"{name}_gate")([x, gate])
        return blocks.conv(x, f"{name}_project", scaled(stage.channels, width), 1, activation=None)

    def _fused(self, x: Tensor, blocks: Blocks, block: Block, width: float) -> Tensor:
        name, stage = block.name, block.stage
        channels = scaled(block.expanded or stage.channels, width)
        x = blocks.conv(x, f"{name}_fused", channels, stage.kernel, block.step, stage.activation)
        if not block.expanded:
            return x
        return blocks.conv(x, f"{name}_project", scaled(stage.channels, width), 1, activation=None)


def _timm_convolutions(block: Block) -> dict[str, str]:
    """By the ends of our layers' names, in the order in which timm numbers their batch norms."""
    if block.stage.fused:
        return {"fused": "conv_exp", "project": "conv_pwl"} if block.expanded else {"fused": "conv"}
    if block.expanded:
        return {"expand": "conv_pw", "dw": "conv_dw", "project": "conv_pwl"}
    return {"dw": "conv_dw", "project": "conv_pw"}


def grown(stages: Sequence[Stage], widen: Callable[[int], int], depth: float, fixed_ends: bool = False) -> list[Stage]:
    """Wider and deeper. With `fixed_ends`, the first and last stages keep their number of blocks."""
    result = []
    for place, stage in enumerate(stages):
        expansions = list(stage.expansions)
        if not (fixed_ends and place in (0, len(stages) - 1)):
            blocks = math.ceil(len(expansions) * depth)
            expansions = (expansions + expansions[-1:] * blocks)[:blocks]
        result.append(stage._replace(channels=widen(stage.channels), expansions=expansions))
    return result
