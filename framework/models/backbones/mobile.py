"""MobileNet v2 and v3 and EfficientNet-B0 as timm builds them, so that its weights fit."""

import dataclasses
from typing import NamedTuple

from framework.core.lazy import Tensor, keras
from framework.models.backbones.blocks import Blocks, add, scaled


class Block(NamedTuple):
    """An inverted bottleneck."""

    kernel: int
    expanded: int
    channels: int
    activation: str
    squeezed: int = 0  # channels of its squeeze and excitation, if it has one


@dataclasses.dataclass(frozen=True)
class MobileNetwork:
    stem: int
    stages: list[tuple[int, list[Block]]]  # each with the stride of its first block
    top: int
    activation: str  # of the stem and the top
    gate: tuple[str, str] = ("relu", "hard_sigmoid")  # the activations of squeeze and excitation

    def __call__(self, x: Tensor, blocks: Blocks, width: float) -> dict[int, Tensor]:
        blocks = _as_in_timm(blocks)
        x, stride = blocks.conv(x, "stem", scaled(self.stem, width), 3, 2, self.activation), 2
        features = {stride: x}
        for stage, (step, layout) in enumerate(self.stages):
            stride *= step
            for number, block in enumerate(layout):
                x = self._block(x, blocks, f"stage{stage}_{number}", block, 1 if number else step, width)
            features[stride] = x
        return features

    def widened(self, x: Tensor, blocks: Blocks, width: float) -> Tensor:
        """The last layer before pooling. A pyramid would only narrow its output again."""
        return _as_in_timm(blocks).conv(x, "top", scaled(self.top, width), 1, activation=self.activation)

    def _block(self, x: Tensor, blocks: Blocks, name: str, block: Block, step: int, width: float) -> Tensor:
        y = x
        if block.expanded:
            y = blocks.conv(y, f"{name}_expand", scaled(block.expanded, width), 1, activation=block.activation)
        y = blocks.depthwise(y, f"{name}_dw", step, block.activation, block.kernel)
        if block.squeezed:
            gate = keras.layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_average")(y)
            gate = keras.layers.Conv2D(block.squeezed, 1, activation=self.gate[0], name=f"{name}_squeeze")(gate)
            gate = keras.layers.Conv2D(y.shape[-1], 1, activation=self.gate[1], name=f"{name}_excite")(gate)
            y = keras.layers.Multiply(name=f"{name}_gate")([y, gate])
        y = blocks.conv(y, f"{name}_project", scaled(block.channels, width), 1, activation=None)
        return add(f"{name}_add", x, y) if step == 1 and x.shape[-1] == y.shape[-1] else y


def _as_in_timm(blocks: Blocks) -> Blocks:
    return dataclasses.replace(blocks.as_in_pytorch(), pointwise=True)


def _sixfold(layout: list[tuple[int, int, int, int]], activation: str, squeezes: bool) -> list[tuple[int, list[Block]]]:
    """From each stage's stride, kernel, channels and repeats. Every block but the first expands its input six times."""
    stages, arriving = list[tuple[int, list[Block]]](), 32
    for step, kernel, channels, repeats in layout:
        inputs, arriving = [arriving, *[channels] * (repeats - 1)], channels
        stage_blocks = [Block(kernel, 6 * n * bool(stages), channels, activation, n // 4 * squeezes) for n in inputs]
        stages.append((step, stage_blocks))
    return stages


_V2 = [(1, 3, 16, 1), (2, 3, 24, 2), (2, 3, 32, 3), (2, 3, 64, 4), (1, 3, 96, 3), (2, 3, 160, 3), (1, 3, 320, 1)]
_B0 = [(1, 3, 16, 1), (2, 3, 24, 2), (2, 5, 40, 2), (2, 3, 80, 3), (1, 5, 112, 3), (2, 5, 192, 4), (1, 3, 320, 1)]
_HARD = "hard_silu"

mobilenetv2_100 = MobileNetwork(32, _sixfold(_V2, "relu6", squeezes=False), 1280, "relu6")
efficientnet_b0 = MobileNetwork(32, _sixfold(_B0, "silu", squeezes=True), 1280, "silu", ("silu", "sigmoid"))
mobilenetv3_small_100 = MobileNetwork(
    16,
    [
        (2, [Block(3, 0, 16, "relu", 8)]),
        (2, [Block(3, 72, 24, "relu"), Block(3, 88, 24, "relu")]),
        (2, [Block(5, 96, 40, _HARD, 24), *[Block(5, 240, 40, _HARD, 64)] * 2]),
        (1, [Block(5, 120, 48, _HARD, 32), Block(5, 144, 48, _HARD, 40)]),
        (2, [Block(5, 288, 96, _HARD, 72), *[Block(5, 576, 96, _HARD, 144)] * 2]),
    ],
    576,
    _HARD,
)
mobilenetv3_large_100 = MobileNetwork(
    16,
    [
        (1, [Block(3, 0, 16, "relu")]),
        (2, [Block(3, 64, 24, "relu"), Block(3, 72, 24, "relu")]),
        (2, [Block(5, 72, 40, "relu", 24), *[Block(5, 120, 40, "relu", 32)] * 2]),
        (2, [Block(3, expanded, 80, _HARD) for expanded in (240, 200, 184, 184)]),
        (1, [Block(3, 480, 112, _HARD, 120), Block(3, 672, 112, _HARD, 168)]),
        (2, [Block(5, 672, 160, _HARD, 168), *[Block(5, 960, 160, _HARD, 240)] * 2]),
    ],
    960,
    _HARD,
)
