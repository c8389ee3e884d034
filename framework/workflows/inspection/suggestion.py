"""The recipe and the weights to begin with, on this machine."""

import importlib.util
from collections.abc import Sequence

from framework.core.console import count
from framework.core.parallel import cpu_count
from framework.engine.devices.devices import expects_gpu

USUAL_WEIGHTS = "timm/mobilenetv2_100.ra_in1k"
_ON_A_CPU = {"ssd_mobilenet": "ssd_mobilenet_small"}


def recipe_here(recipe: str) -> str:
    return recipe if expects_gpu() else _ON_A_CPU.get(recipe, recipe)


def suggested(overrides: Sequence[str], pretrained: bool) -> list[str]:
    """`overrides` are a recipe, and then those that read the data."""
    recipe, *reading = overrides
    chosen = [f"+recipe={recipe_here(recipe.removeprefix('+recipe='))}", *reading]
    return [*chosen, f"model.weights={USUAL_WEIGHTS}"] if pretrained else chosen


def this_machine() -> str:
    return "a GPU" if expects_gpu() else f"{count(cpu_count(), 'core')} and no GPU"


def has_pretrained_extra() -> bool:
    return all(map(importlib.util.find_spec, ("huggingface_hub", "safetensors")))
