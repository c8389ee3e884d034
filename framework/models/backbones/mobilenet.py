"""timm's MobileNet v2 and v3."""

import dataclasses
from typing import Literal, Self

from framework.models.backbones.blocks import scaled
from framework.models.backbones.bottlenecks import Block, Bottlenecks, Layout, Stage, grown
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint

_V2 = [
    Stage(1, 3, 16, [1]),
    Stage(2, 3, 24, [6] * 2),
    Stage(2, 3, 32, [6] * 3),
    Stage(2, 3, 64, [6] * 4),
    Stage(1, 3, 96, [6] * 3),
    Stage(2, 3, 160, [6] * 3),
    Stage(1, 3, 320, [6]),
]
_V3_SMALL = [
    Stage(2, 3, 16, [1], squeezes=True, activation="relu"),
    Stage(2, 3, 24, [4.5, 3.67], activation="relu"),
    Stage(2, 5, 40, [4, 6, 6], squeezes=True),
    Stage(1, 5, 48, [3, 3], squeezes=True),
    Stage(2, 5, 96, [6, 6, 6], squeezes=True),
]
_V3_LARGE = [
    Stage(1, 3, 16, [1], activation="relu"),
    Stage(2, 3, 24, [4, 3], activation="relu"),
    Stage(2, 5, 40, [3, 3, 3], squeezes=True, activation="relu"),
    Stage(2, 3, 80, [6, 2.5, 2.3, 2.3]),
    Stage(1, 3, 112, [6, 6], squeezes=True),
    Stage(2, 5, 160, [6, 6, 6], squeezes=True),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MobileNet(Bottlenecks):
    """MobileNet v2 or v3, as timm builds it."""

    version: Literal["v2", "v3_small", "v3_large"] = "v2"
    """The table of stages."""
    minimal: bool = False
    """v3 with only ReLU and 3x3 kernels, and no squeeze and excitation."""

    gate = ("relu", "hard_sigmoid")

    @classmethod
    def from_checkpoint(cls, checkpoint: HubCheckpoint) -> Self | None:
        return cls.from_timm(checkpoint, NAMED)

    @property
    def layout(self) -> Layout:
        def widen(channels: int) -> int:
            return scaled(channels, self.multiplier)

        if self.version == "v2":
            stages = grown(_V2, widen, self.depth, fixed_ends=True)
            if self.depth > 1:  # timm's deeper ones keep the stem and the top
                return Layout(32, stages, 1280, "relu6")
            return Layout(widen(32), stages, max(1280, widen(1280)), "relu6")
        stages = grown(_V3_SMALL if self.version == "v3_small" else _V3_LARGE, widen, self.depth)
        stem = 16 if self.multiplier < 0.75 else widen(16)
        top = widen(576 if self.version == "v3_small" else 960)
        if self.minimal:
            return Layout(stem, [stage._replace(kernel=3, squeezes=False) for stage in stages], top, "relu")
        return Layout(stem, stages, top, "hard_silu")

    def squeezed(self, block: Block) -> int:
        return scaled(block.expanded or block.arriving, 0.25)

    def convert_top(self, weights: Conversion) -> None:
        if self.version == "v2":
            super().convert_top(weights)
            return
        weights.skip("conv_head.")  # v3's comes after pooling, and belongs to ImageNet's classifier
        last = f"blocks.{len(self.layout.stages)}.0"
        if f"{last}.conv.weight" in weights:
            weights.conv_and_norm("top", f"{last}.conv", f"{last}.bn1")


_V3 = {
    "mobilenetv3_small_050": MobileNet(version="v3_small", multiplier=0.5),
    "mobilenetv3_small_075": MobileNet(version="v3_small", multiplier=0.75),
    "mobilenetv3_small_100": MobileNet(version="v3_small"),
    "mobilenetv3_small_minimal_100": MobileNet(version="v3_small", minimal=True),
    "mobilenetv3_large_075": MobileNet(version="v3_large", multiplier=0.75),
    "mobilenetv3_large_100": MobileNet(version="v3_large"),
    "mobilenetv3_large_minimal_100": MobileNet(version="v3_large", minimal=True),
}
NAMED = {
    **{f"mobilenetv2_{percent:03}": MobileNet(multiplier=percent / 100) for percent in (35, 50, 75, 100, 140)},
    "mobilenetv2_110d": MobileNet(multiplier=1.1, depth=1.2),
    "mobilenetv2_120d": MobileNet(multiplier=1.2, depth=1.4),
    **_V3,
    **{f"tf_{name}": network.ported_from_tensorflow() for name, network in _V3.items()},
}
