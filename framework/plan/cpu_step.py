"""Two ways to speed up a CPU's step. Each slows or harms some runs, so it is chosen only where it was measured."""

import dataclasses
import math

from framework.core.ranges import BYTE
from framework.core.schema import decided, dump_target
from framework.models import Classifier, Ssd, Unet
from framework.models.backbones.plain import ConvNet, FusedMobileNet
from framework.plan.plan import Plan
from framework.plan.settings import RuntimeSettings
from framework.runs.trust import foreign_code
from framework.tasks import Detection, ImageToImage

# Pixels. So small a step is all hand-overs between threads, which XLA does without. At 25,000 it only draws level.
_TINY_BATCH = 8192
_MANY_STEPS = 1000  # to earn back the two seconds of compiling
_MANY_PIXELS = 3e7  # in a whole run. A shorter one would save only seconds


def settled_runtime(plan: Plan, steps: int) -> RuntimeSettings:
    """It depends on the plan alone. Whether the machine can do as it says is for `Devices`."""
    runtime, pixels = plan.runtime.resolve(), decided(plan.train.batch_size) * math.prod(decided(plan.input.size))
    is_ours = not foreign_code({"task": dump_target(plan.task)}) and not plan.optimizer.keras
    rules = {
        "xla_on_cpu": pixels <= _TINY_BATCH and steps >= _MANY_STEPS and _is_a_convnet(plan),
        "bfloat16_on_cpu": pixels * steps >= _MANY_PIXELS and _suits_bfloat16(plan),
    }
    chosen = {name: is_ours and gains for name, gains in rules.items() if getattr(runtime, name) == "auto"}
    return dataclasses.replace(runtime, **chosen)  # type: ignore[arg-type]


def _is_a_convnet(plan: Plan) -> bool:
    """It has no depthwise layers, whose gradients are slow under XLA."""
    return type(plan.model) is Classifier and type(plan.model.extractor) is ConvNet


def _suits_bfloat16(plan: Plan) -> bool:
    """Its 8 bits are too few for deeper images or for a target image, and its depthwise gradients are slow."""
    model, task = plan.model, plan.task
    if plan.data.range != BYTE or model.weights or model.freeze:
        return False
    if type(model) is Ssd:
        return type(task) is Detection and type(model.extractor) is FusedMobileNet and not model.separable
    is_segmentation = type(task) is ImageToImage and not task.problem.outputs_image
    return type(model) is Unet and not model.extractor and is_segmentation
