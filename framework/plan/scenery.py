"""Whether a `Scenery` stage runs."""

import dataclasses

import numpy as np

from framework.core.schema import decided
from framework.index.dataset import DatasetIndex
from framework.plan.plan import Plan
from framework.transforms import Scenery

_SMALL_SIDE = 12  # pixels, as the model sees it: such an object is little more than its colour
_MANY_SCENES = 3000  # training images. They bring colours of their own, and a GPU would wait for this stage


def settle_scenery(plan: Plan, index: DatasetIndex) -> Plan:
    """After the framing is decided."""
    stages = {
        name: dataclasses.replace(stage, probability=0.5 if _is_needed(plan, index) else 0.0)
        for name, stage in plan.augment.items()
        if isinstance(stage, Scenery) and stage.probability == "auto"
    }
    return dataclasses.replace(plan, augment=plan.augment | stages)


def _is_needed(plan: Plan, index: DatasetIndex) -> bool:
    """In a crowd, which `ignore_cut` marks, there is little scenery and it may hold unlabelled objects."""
    boxes = index.boxes[index.objects.kept & np.isfinite(index.boxes).all(1)]
    if plan.input.fit != "crop" or plan.input.ignore_cut or index.fields[0].channels != 3 or not len(boxes):
        return False
    if len(index.indices("train")) >= _MANY_SCENES:
        return False
    return bool(np.median((boxes[:, 2:] - boxes[:, :2]).min(1)) * decided(plan.input.scale) <= _SMALL_SIDE)
