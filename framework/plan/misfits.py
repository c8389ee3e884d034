"""Settings that do not suit the data."""

import math

from framework.core.console import count, warn
from framework.core.errors import ConfigError
from framework.index.dataset import DatasetIndex
from framework.plan.mirroring import check_flips
from framework.plan.plan import Plan
from framework.tasks import RECIPE_FOR
from framework.tasks.detection.task import box_counts
from framework.transforms import MixingTransform


def refuse_misfits(plan: Plan, index: DatasetIndex) -> None:
    kind, task = index.contents.task, plan.task
    if kind not in task.kinds or not {kind, task.model_kind} & set(plan.model.kinds):
        raise ConfigError(
            f"{plan.data_name} holds {kind} data, but this recipe's task is {' or '.join(task.kinds)}.",
            f"Use +recipe={RECIPE_FOR[kind]}" if kind in RECIPE_FOR else "Set task._target_ to a task of that kind.",
        )
    if plan.input.fit == "crop" and getattr(plan.model, "needs_whole_images", False):
        raise ConfigError(
            f"a {type(plan.model).__name__} that is trained on crops cannot predict for whole images.",
            "Set input.fit=letterbox. For small objects, use +recipe=ssd_mobilenet",
        )
    if plan.input.fit == "crop" and not task.framing.can_crop:
        raise ConfigError(f"input.fit=crop would cut away what a {kind} label describes.", "Use resize or letterbox.")
    for name, stage in plan.augment.items():
        is_asked_for = stage.probability not in (0, "auto")
        if isinstance(stage, MixingTransform) and is_asked_for and not stage.can_mix(task.fields(index)):
            raise ConfigError(f"augment.{name} cannot mix {kind} labels.", f"Remove it with '~augment.{name}'")
    check_flips(plan, index)


def refuse_crowds(plan: Plan, index: DatasetIndex) -> None:
    """A detector with `queries` can be taught no more objects in one image than it has of them."""
    queries = getattr(plan.model, "queries", None)
    if not isinstance(queries, int):
        return
    counts = box_counts(index) * index.in_split("train")
    most = int(counts.max(initial=0))
    if most > queries:
        raise ConfigError(
            f"model.queries={queries} is too few for {count(int((counts > queries).sum()), 'training image')}: "
            f"{index.names[int(counts.argmax())]} has {most:,} objects.",
            f"Set model.queries={most + most // 4}, or use +recipe=ssd_mobilenet, which has no such limit.",
        )
    mixing = [stage for stage in plan.ungrouped().augment.values() if isinstance(stage, MixingTransform)]
    mixed = most * math.prod(1 + stage.partners for stage in mixing if stage.probability)
    if mixed > queries:
        warn(
            f"augmentation may mix up to {mixed:,} objects into one image, and only {queries:,} of them are taught. "
            f"To teach all, set model.queries={mixed}"
        )
