"""The whole config as typed objects, checked without TensorFlow and without touching the data."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from framework.checks import Check
from framework.core.errors import ConfigError, suggest
from framework.core.schema import (
    NOT_CONFIG,
    Config,
    Whole,
    as_mapping,
    build,
    build_target,
    convert,
    dump,
    dump_target,
    function_named,
    settings_of,
)
from framework.models import Model
from framework.pipeline.chain import check_ranges
from framework.pipeline.frame_cache import CacheSettings
from framework.pipeline.framing import Framing
from framework.plan.criterion import Criterion, check_metrics, criterion_of
from framework.plan.inheritance import refuse_misfit_weights
from framework.plan.inherited_code import refuse_inherited_code
from framework.plan.keras_parts import check_keras_parts, with_files_in_run
from framework.plan.ordering import build_augment, build_stages
from framework.plan.settings import (
    EvalSettings,
    GuardSettings,
    OptimizerSettings,
    RuntimeSettings,
    SnapshotSettings,
    TrainSettings,
)
from framework.runs.references import Reference, concealed, map_texts, references_in, revealed
from framework.runs.trust import code_names, foreign_code, refuse_marked
from framework.sources import Source
from framework.tasks import RECIPE_FOR, Task
from framework.trackers.base import is_tracker, trackers_in
from framework.transforms import Rescale, Transform
from framework.transforms.groups import leaves

SECTIONS: dict[str, type] = {
    "input": Framing,
    "train": TrainSettings,
    "optimizer": OptimizerSettings,
    "eval": EvalSettings,
    "guard": GuardSettings,
    "snapshots": SnapshotSettings,
    "cache": CacheSettings,
    "runtime": RuntimeSettings,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    seed: int
    data: Source
    validate: dict[str, Check]
    augment: dict[str, Transform]
    input: Framing
    model: Model
    task: Task
    train: TrainSettings
    optimizer: OptimizerSettings
    eval: EvalSettings
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    callbacks: dict[str, Any] = dataclasses.field(default_factory=dict)
    guard: GuardSettings
    snapshots: SnapshotSettings
    cache: CacheSettings
    runtime: RuntimeSettings
    references: dict[str, Reference] = dataclasses.field(default_factory=dict, metadata=NOT_CONFIG)
    """The settings that may be secrets, by their dotted keys. `config` gives these in place of the values."""

    @classmethod
    def of(cls, config: Mapping[str, Any], unused: Collection[str] = ()) -> "Plan":
        """The environment variables of the `unused` sections need not be set."""
        refuse_marked(config)
        references, config = references_in(config), _with_values(config, unused)
        for key in config:
            if key not in KEYS:
                raise ConfigError(f"{key} is not a setting.", suggest(key, [*KEYS, "recipe"]))
        sections: dict[str, Any] = {name: build(kind, config.get(name, {}), name) for name, kind in SECTIONS.items()}
        model = build_target(Model, config.get("model"), "model")
        task = dataclasses.replace(build_target(Task, config.get("task"), "task"), model=model)
        plan = cls(
            seed=convert(Whole, config.get("seed", 0), "seed"),
            data=build_target(Source, config.get("data"), "data").for_task((*task.kinds, *task.shapes)),
            validate=build_stages(Check, config.get("validate"), "validate"),
            augment=build_augment(config.get("augment")),
            model=model,
            task=task,
            metrics=_named(config, "metrics"),
            callbacks=_named(config, "callbacks"),
            references=references,
            **sections,
        )
        plan.check()
        for where, name in code_names(config):
            if not where.endswith("_target_"):
                function_named(name, where)
        trackers_in({name: values for name, values in plan.callbacks.items() if not references_in(values)})
        check_metrics(plan.eval, task, plan.metrics)  # these two last, as they may import Keras
        check_keras_parts(plan.optimizer.keras, plan._keras_callbacks)
        return plan

    def check(self) -> None:
        self._check_ranges()
        if not self.task.accepts(self.model):
            recipe = RECIPE_FOR.get(self.model.kinds[0])
            raise ConfigError(
                f"the model {type(self.model).__name__} does {' or '.join(self.model.kinds)}, "
                f"not {self.task.kinds[0]}.",
                f"Choose both together, as in +recipe={recipe}" if recipe else "Choose a task that the model suits.",
            )
        refuse_misfit_weights(self.model)
        refuse_inherited_code(self.model, self.input)
        batch, parts = self.train.batch_size, self.train.accumulate
        if batch != "auto" and batch % parts:
            raise ConfigError(f"train.batch_size={batch} cannot be divided into train.accumulate={parts} equal parts.")

    @property
    def has_foreign_task(self) -> bool:
        """Whether the task, or its loss, is a user's own code."""
        return bool(foreign_code({"task": dump_target(self.task)}))

    def ungrouped(self) -> "Plan":
        """With the stages of `OneOf` and `SomeOf` in their place, to be checked and settled like any others."""
        return dataclasses.replace(self, augment=leaves(self.augment))

    def _check_ranges(self) -> None:
        """Until the data's range is known, the stages' is known from the first `Rescale` on."""
        model_range = None if self.model.input_range == "auto" else self.model.input_range
        stages = list(leaves(self.augment).items())
        if self.data.range != "auto":
            check_ranges(self.data_name, self.data.range, dict(stages), model_range)
            return
        for place, (name, stage) in enumerate(stages):
            if isinstance(stage, Rescale):
                origin = f"{self.data_name}, through augment.{name},"
                check_ranges(origin, stage.output_range, dict(stages[place + 1 :]), model_range)
                return

    def anchored(self) -> "Plan":
        """With its paths made absolute, to be used from another working folder."""
        data, weights = self.data.anchored(), self.model.weights
        if weights and Path(weights).exists():
            path = Path(weights)  # a link to a file keeps its name, which tells its format, and its neighbours
            weights = str(path.parent.resolve() / path.name if path.is_file() else path.resolve())
        return dataclasses.replace(self, data=data, model=dataclasses.replace(self.model, weights=weights))

    def with_files_in_run(self) -> "Plan":
        """Callbacks write into the run's folder, so that the jobs of a sweep do not share their files."""
        callbacks = {name: with_files_in_run(values) for name, values in self.callbacks.items()}
        return dataclasses.replace(self, callbacks=callbacks)

    def require_variables(self, *sections: str) -> None:
        """For the sections whose variables may be unset until they are used."""
        for key, reference in self.references.items():
            if key.partition(".")[0] in sections:
                reference.value(key)

    @property
    def keras_callbacks(self) -> dict[str, Any]:
        """With the values of their secrets."""
        return dict(revealed(self._keras_callbacks, "callbacks"))

    @property
    def _keras_callbacks(self) -> dict[str, Any]:
        return {name: values for name, values in self.callbacks.items() if not is_tracker(values)}

    @property
    def criterion(self) -> Criterion:
        return criterion_of(self.eval, self.task, self.metrics)

    @property
    def data_name(self) -> str:
        return "data." + re.sub(r"(?<!^)(?=[A-Z])", "_", type(self.data).__name__).lower()

    def config(self) -> Config:
        """Plain values, with every default spelt out."""
        config = {name: dump(getattr(self, name)) for name in KEYS}
        config |= {name: dump_target(getattr(self, name)) for name in ("data", "model", "task")}
        for name in ("validate", "augment"):
            config[name] = {key: dump_target(stage) for key, stage in getattr(self, name).items()}
        return dict(concealed(config, self.references))


KEYS = tuple(settings_of(Plan))


def _with_values(config: Mapping[str, Any], unused: Collection[str]) -> Config:
    """Callbacks read their secrets as training starts, so that nothing else needs them."""

    def value(key: str, text: str) -> Any:
        section = key.partition(".")[0]
        if not isinstance(text, Reference) or section == "callbacks" or (section in unused and text.unset):
            return text
        return text.value(key)

    return dict(map_texts(config, value))


def _named(config: Mapping[str, Any], section: str) -> dict[str, Any]:
    """An entry that is null is switched off."""
    entries = as_mapping(config.get(section) or {}, section)
    return {str(name): values for name, values in entries.items() if values is not None}
