"""Whether the stages with `probability=auto` run."""

import dataclasses

import numpy as np

from framework.core.schema import decided
from framework.index.dataset import DatasetIndex
from framework.plan.auto import training_boxes
from framework.plan.plan import Plan
from framework.transforms import Mosaic, Scenery

_SMALL_SIDE = 12  # pixels, as the model sees it: such an object is little more than its colour
_MANY_SCENES = 3000  # training images. They bring colours of their own, and a GPU would wait for this stage
_VARIED_SIZES = 4  # times, from the smallest tenth of the objects to the largest. A fixed camera gives less


def settle_chances(plan: Plan, index: DatasetIndex) -> Plan:
    """After the framing is decided."""
    rules = (Scenery, _needs_scenery, 0.5), (Mosaic, _needs_mosaic, 0.6)
    stages = {
        name: dataclasses.replace(stage, probability=chance if is_needed(plan, index) else 0.0)
        for name, stage in plan.augment.items()
        for kind, is_needed, chance in rules
        if isinstance(stage, kind) and stage.probability == "auto"
    }
    return dataclasses.replace(plan, augment=plan.augment | stages)


def _needs_mosaic(plan: Plan, index: DatasetIndex) -> bool:
    """Where an object's size and place say little, a model should not learn those of the training images."""
    if plan.input.fit == "crop" or not Mosaic().can_mix(plan.task.fields(index)):
        return False
    shapes, records = training_boxes(index)
    if not len(shapes):
        return False
    small, large = np.percentile(np.sqrt((shapes / index.sizes[records, ::-1]).prod(1)), [10, 90])
    return bool(large >= _VARIED_SIZES * small)


def _needs_scenery(plan: Plan, index: DatasetIndex) -> bool:
    """In a crowd, which `ignore_cut` marks, there is little scenery and it may hold unlabelled objects."""
    boxes = index.boxes[index.objects.kept & np.isfinite(index.boxes).all(1)]
    if plan.input.fit != "crop" or plan.input.ignore_cut or index.fields[0].channels != 3 or not len(boxes):
        return False
    if len(index.indices("train")) >= _MANY_SCENES:
        return False
    return bool(np.median((boxes[:, 2:] - boxes[:, :2]).min(1)) * decided(plan.input.scale) <= _SMALL_SIDE)
