"""Settings that do not suit the data."""

from framework.core.console import warn
from framework.core.errors import ConfigError, suggest
from framework.core.paths import fold
from framework.index.dataset import DatasetIndex
from framework.plan.plan import Plan
from framework.tasks import RECIPE_FOR
from framework.transforms import Flip, MixingTransform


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
        if isinstance(stage, MixingTransform) and not stage.can_mix(kind, task.fields(index)):
            raise ConfigError(f"augment.{name} cannot mix {kind} labels.", f"Remove it with '~augment.{name}'")
        if isinstance(stage, Flip):
            _check_swaps(name, stage, index.classes.names)


def _check_swaps(name: str, flip: Flip, classes: tuple[str, ...]) -> None:
    swapped = [label for pair in flip.swap for label in pair]
    for label in swapped:
        if label not in classes or swapped.count(label) > 1:
            raise ConfigError(
                f"augment.{name}.swap must name classes, each once, but has {label!r}.", suggest(label, classes)
            )
    one, other = flip.directions
    by_folded = {fold(label): label for label in classes if label not in swapped}
    pairs = [(label, by_folded.get(key.replace(one, other))) for key, label in by_folded.items() if one in key]
    listed = ",".join(f"[{first},{second}]" for first, second in pairs if second)
    if listed and flip.probability:
        warn(
            f"augment.{name} mirrors classes that have a direction, so their labels go wrong. "
            f"Set 'augment.{name}.swap=[{listed}]'"
        )
