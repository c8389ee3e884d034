"""Settings that do not suit the data."""

from framework.core.errors import ConfigError
from framework.index.dataset import DatasetIndex
from framework.plan.mirroring import check_flips
from framework.plan.plan import Plan
from framework.tasks import RECIPE_FOR
from framework.transforms import MixingTransform


def refuse_misfits(plan: Plan, index: DatasetIndex) -> None:
    kind, task = index.contents.task, plan.task
    if kind not in task.kinds or not {kind, task.model_kind} & set(plan.model.kinds):
        raise ConfigError(
            f"{plan.data_name} holds {kind} data, but this recipe's task is {' or '.join(task.kinds)}.",
            f"Use +recipe={RECIPE_FOR[kind]}" if kind in RECIPE_FOR else "Set task._target_ to a task of that kind.",
        )
    if plan.input.fit == "crop" and not task.framing.can_crop:
        raise ConfigError(f"input.fit=crop would cut away what a {kind} label describes.", "Use resize or letterbox.")
    for name, stage in plan.augment.items():
        if isinstance(stage, MixingTransform) and not stage.can_mix(task.fields(index)):
            raise ConfigError(f"augment.{name} cannot mix {kind} labels.", f"Remove it with '~augment.{name}'")
    check_flips(plan, index)
