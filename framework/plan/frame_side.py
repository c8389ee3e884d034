"""How much of a large photo training can use, and so how far it may be shrunk as it is read."""

import math

import numpy as np

from framework.core.errors import ConfigError
from framework.core.ranges import BYTE
from framework.core.schema import decided
from framework.fields import Boxes
from framework.index.dataset import DatasetIndex
from framework.pipeline.framing import Framing
from framework.plan.plan import Plan
from framework.transforms import Affine, Flip, Mosaic, QuarterTurn, RandomCrop, SsdCrop, Transform, Zoom
from framework.transforms.colour import ColourTransform

_LARGE = 1_000_000  # pixels: a smaller frame is cheap enough to keep whole


def frame_side(plan: Plan, index: DatasetIndex, framing: Framing) -> int | None:
    """`framing` has its fit and size decided."""
    if framing.frame_side is None:
        return None
    if obstacle := _obstacle(plan, index, framing):
        if framing.frame_side == "auto":
            return None
        raise ConfigError(f"input.frame_side cannot shrink frames, since {obstacle}.", "Set input.frame_side=null")
    if framing.frame_side != "auto":
        return framing.frame_side
    stages = list(plan.augment.values())
    last_move = max((place + 1 for place, stage in enumerate(stages) if stage.geometric), default=0)
    needed = max(decided(framing.size)) * math.prod(map(_magnification, stages[:last_move]))
    sizes = index.sizes[index.readable].astype(np.int64)
    worth_it = (sizes.prod(1) >= _LARGE) & (sizes.min(1) >= 2 * needed)
    return math.ceil(needed) if worth_it.sum() > len(sizes) / 10 else None


def _obstacle(plan: Plan, index: DatasetIndex, framing: Framing) -> str | None:
    if framing.fit == "crop":
        return "input.fit=crop works in the files' own pixels (input.scale is for that)"
    if index.range != BYTE or any(spec.dtype != "uint8" for spec in index.fields):
        return "they are not 8-bit images in [0, 255]"
    placed = [field for field in plan.task.fields(index) if field.spatial and type(field) is not Boxes]
    if placed or len(index.slots("input")) < len(index.fields):
        return "only boxes, and labels of the whole image, can follow"
    return None


def _magnification(stage: Transform) -> float:
    """The most that it enlarges any part. It is endless for one that counts in pixels, as a user's own may."""
    if not type(stage).__module__.startswith("framework."):
        return math.inf
    match stage:
        case Flip() | QuarterTurn() | Mosaic() | ColourTransform():
            return 1
        case Zoom():
            return max(stage.scale[1] * (1 + stage.stretch / 2), 1)
        case Affine():
            return max(stage.scale[1], 1)
        case RandomCrop() | SsdCrop():
            rules = stage.rules if isinstance(stage, SsdCrop) else [stage]
            return max(math.sqrt(max(rule.aspect[1], 1 / rule.aspect[0]) / rule.area[0]) for rule in rules)
    return math.inf
