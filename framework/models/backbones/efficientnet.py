"""timm's EfficientNet: B0 to B8 and L2, the lite ones, and V2."""

import dataclasses
from typing import Literal, Self

from framework.models.backbones.blocks import scaled
from framework.models.backbones.bottlenecks import Block, Bottlenecks, Layout, Stage, grown
from framework.models.backbones.hub import HubCheckpoint

_TOP = 1280
_V1 = [
    Stage(1, 3, 16, [1]),
    Stage(2, 3, 24, [6] * 2),
    Stage(2, 5, 40, [6] * 2),
    Stage(2, 3, 80, [6] * 3),
    Stage(1, 5, 112, [6] * 3),
    Stage(2, 5, 192, [6] * 4),
    Stage(1, 3, 320, [6]),
]
_V2_STRIDES, _V2_EXPANSIONS, _V2_FUSED_STAGES = (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6), 3
_V2 = {  # the stem's channels, and each stage's channels and blocks
    "v2_b": (32, [(16, 1), (32, 2), (48, 2), (96, 3), (112, 5), (192, 8)]),
    "v2_s": (24, [(24, 2), (48, 4), (64, 4), (128, 6), (160, 9), (256, 15)]),
    "v2_m": (24, [(24, 3), (48, 5), (80, 5), (160, 7), (176, 14), (304, 18), (512, 5)]),
    "v2_l": (32, [(32, 4), (64, 7), (96, 7), (192, 10), (224, 19), (384, 25), (640, 7)]),
}
_COMPOUND_SCALES = [  # of channels and of blocks, from B0 on
    *[(1.0, 1.0), (1.0, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8)],
    *[(1.6, 2.2), (1.8, 2.6), (2.0, 3.1), (2.2, 3.6)],
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EfficientNet(Bottlenecks):
    """EfficientNet, as timm builds it."""

    version: Literal["v1", "lite", "v2_b", "v2_s", "v2_m", "v2_l"] = "v1"
    """The table of stages."""

    gate = ("silu", "sigmoid")

    @classmethod
    def from_checkpoint(cls, checkpoint: HubCheckpoint) -> Self | None:
        return cls.from_timm(checkpoint, NAMED)

    @property
    def layout(self) -> Layout:
        if self.version == "lite":
            return Layout(32, grown(_V1, self._widen, self.depth, fixed_ends=True), _TOP, "relu6")
        if self.version == "v1":
            stem, stages = 32, _V1
        else:
            stem, table = _V2[self.version]
            stages = [
                Stage(_V2_STRIDES[place], 3, channels, [_V2_EXPANSIONS[place]] * blocks, fused=place < _V2_FUSED_STAGES)
                for place, (channels, blocks) in enumerate(table)
            ]
        stages = [stage._replace(squeezes=not stage.fused) for stage in stages]
        return Layout(self._widen(stem), grown(stages, self._widen, self.depth), self._widen(_TOP), "silu")

    def squeezed(self, block: Block) -> int:
        return block.arriving // 4

    def _widen(self, channels: int) -> int:
        if self.version == "v2_b":  # to the nearest 8, however much that loses
            return max(8, int(channels * self.multiplier + 4) // 8 * 8)
        return scaled(channels, self.multiplier)


def _series(name: str, version: Literal["v1", "lite", "v2_b"], members: int) -> dict[str, EfficientNet]:
    return {
        f"{name}{number}": EfficientNet(version=version, multiplier=multiplier, depth=depth)
        for number, (multiplier, depth) in enumerate(_COMPOUND_SCALES[:members])
    }


_PLAIN = {
    **_series("efficientnet_b", "v1", 9),
    **_series("efficientnet_lite", "lite", 5),
    **_series("efficientnetv2_b", "v2_b", 4),
    "efficientnet_l2": EfficientNet(multiplier=4.3, depth=5.3),
    "efficientnetv2_s": EfficientNet(version="v2_s"),
    "efficientnetv2_m": EfficientNet(version="v2_m"),
    "efficientnetv2_l": EfficientNet(version="v2_l"),
}
NAMED = _PLAIN | {f"tf_{name}": network.ported_from_tensorflow() for name, network in _PLAIN.items()}
