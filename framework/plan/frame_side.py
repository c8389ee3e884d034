"""How much of a large photo training can use, and so how far it may be shrunk as it is read."""

import math

import numpy as np

from framework.core.capabilities import Capability, has_capability
from framework.core.errors import ConfigError
from framework.core.ranges import BYTE
from framework.core.schema import decided
from framework.fields import Boxes, Shapes
from framework.index.dataset import DatasetIndex
from framework.pipeline.framing import Framing
from framework.plan.plan import Plan
from framework.transforms import Transform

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
    stages = [stage for stage in plan.augment.values() if stage.probability]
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
    placed = [field for field in plan.task.fields(index) if field.spatial and type(field) not in (Boxes, Shapes)]
    if placed or len(index.slots("input")) < len(index.fields):
        return "only objects, and labels of the whole image, can follow"
    return None


def _magnification(stage: Transform) -> float:
    """A stage that may count in pixels needs the frame at full size."""
    return stage.magnification if has_capability(stage, Capability.SCALE_INVARIANT) else math.inf
