"""Two ways to speed up a CPU's step. Each slows or harms some runs, so it is chosen only where it was measured."""

import dataclasses
import math

from framework.core.ranges import BYTE
from framework.core.schema import decided
from framework.models import Classifier, Ssd, Unet
from framework.models.backbones.plain import ConvNet, FusedMobileNet
from framework.plan.plan import Plan
from framework.plan.settings import RuntimeSettings
from framework.tasks import Detection, ImageToImage

# Pixels. So small a step is all hand-overs between threads, which XLA does without. At 25,000 it only draws level.
_TINY_BATCH = 8192
_MANY_STEPS = 1000  # to earn back the two seconds of compiling
_MANY_PIXELS = 3e7  # in a whole run. A shorter one would save only seconds


def settled_runtime(plan: Plan, steps: int) -> RuntimeSettings:
    """It depends on the plan alone. Whether the machine can do as it says is for `Devices`."""
    runtime, pixels = plan.runtime.resolve(), decided(plan.train.batch_size) * math.prod(decided(plan.input.size))
    is_ours = not plan.has_foreign_task and not plan.optimizer.keras
    xla, bfloat16 = runtime.xla_on_cpu, runtime.bfloat16_on_cpu
    if xla == "auto":
        xla = is_ours and pixels <= _TINY_BATCH and steps >= _MANY_STEPS and _is_a_convnet(plan)
    if bfloat16 == "auto":
        bfloat16 = is_ours and pixels * steps >= _MANY_PIXELS and _suits_bfloat16(plan)
    return dataclasses.replace(runtime, xla_on_cpu=xla, bfloat16_on_cpu=bfloat16)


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
