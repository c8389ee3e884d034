"""Opening a config that an earlier release saved. A setting that it lacks means what that release did."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from framework.core.errors import ConfigError
from framework.core.moved_settings import MOVED_SETTINGS, MOVED_TO_POSTPROCESSOR
from framework.core.schema import REMOVED_SETTINGS, dump, locate, settings_of
from framework.runs.trust import is_trusted

# New settings whose default is `auto`, or is not what the release before them did. The key starts with a section of
# the config, or with a `_target_`: "optimizer.name", "framework.models.Ssd.matcher.top_k".
# Any other gets its default.
OLD_VALUES: dict[str, Any] = {
    "data.mask_coding": "stored",
    "data.labels_by_position": True,
    "data.flip_idx": [],
    "framework.transforms.Flip.swap": [],
    "framework.transforms.VerticalFlip.swap": [],
    "framework.models.Unet.backbone": None,
    "framework.models.Unet.width": 1.0,
    "framework.models.Unet.normalize": False,
    **{f"framework.models.{name}.fuse_layers": False for name in ("Classifier", "Ssd", "Unet")},
    "model.rate_groups": {},
    "input.round_pixels": False,
    "input.frame_side": None,
    "input.ignore_cut": False,
    "runtime.xla_on_cpu": False,
    "runtime.bfloat16_on_cpu": False,
}


def migrate(saved: dict[str, Any]) -> dict[str, Any]:
    """The config in today's shape, with every setting stated. It gains no check or stage, and runs no user's code."""
    config = copy.deepcopy(saved)
    _replace_old_values(config)
    for section, values, base in _parts(config):
        target = str(values.get("_target_", ""))
        _fill(values, _shipped_class(target) or base, (section, target))
    return config


def _fill(values: dict[str, Any], cls: type, owners: tuple[str, ...]) -> None:
    """`owners` are how keys of `OLD_VALUES` for these settings may start."""
    old = {key.rpartition(".")[2]: value for key, value in OLD_VALUES.items() if key.rpartition(".")[0] in owners}
    for name, field in settings_of(cls).items():
        if dataclasses.is_dataclass(field.default):  # a part with settings of its own, such as a matcher
            part = values.setdefault(name, {})
            if isinstance(part, dict):
                _fill(part, type(field.default), tuple(f"{owner}.{name}" for owner in owners))
    for name, value in (_defaults(cls) | old).items():
        values.setdefault(name, copy.deepcopy(value))


def _replace_old_values(config: dict[str, Any]) -> None:
    """Those that are gone, or that mean something else today."""
    data, task, evaluation = (config.get(section) for section in ("data", "task", "eval"))
    if isinstance(data, dict):
        copies = "near" if config.get("validate") else "exact"  # the run's splits are those of its records.jsonl
        data.setdefault("group_copies", copies)
        if isinstance(task, dict) and "centre" in task:
            data.setdefault("group_by", [])  # a column such as `case` may be among the numbers that it learnt
        for source in _with_its_sets(data):
            for name in REMOVED_SETTINGS:
                source.pop(name, None)
            if source.get("group_copies") == "none":
                source["group_copies"] = copies
    is_detector = isinstance(task, dict) and "nms_iou" in task
    if is_detector and isinstance(evaluation, dict) and evaluation.get("metric") is None:
        evaluation["metric"] = "map50"
    if is_detector:
        has_anchors = "anchors_per_level" in config.get("model", {})
        move_settings(config, MOVED_SETTINGS if has_anchors else MOVED_TO_POSTPROCESSOR)


def move_settings(config: dict[str, Any], new_keys: Mapping[str, str] = MOVED_SETTINGS) -> None:
    """In place. A moved setting without a new key is dropped, since this model never used it."""
    for old_key in MOVED_SETTINGS:
        section, name = old_key.split(".")
        if name not in config.get(section, {}):
            continue
        value = config[section].pop(name)
        if old_key in new_keys:
            *sections, new_name = new_keys[old_key].split(".")
            parent = functools.reduce(lambda outer, inner: outer.setdefault(inner, {}), sections, config)
            parent.setdefault(new_name, value)


def _parts(config: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], type]]:
    """Each mapping that builds a dataclass, with its section and the class that it is at least."""
    for section, hint in typing.get_type_hints(locate("framework.plan.plan.Plan", "the plan")).items():
        values = config.get(section)
        if not isinstance(values, dict):
            continue
        is_chain = typing.get_origin(hint) is dict
        base = typing.get_args(hint)[1] if is_chain else hint
        if isinstance(base, type) and dataclasses.is_dataclass(base):
            entries = list(values.values()) if is_chain else [values]
            if section == "data":
                entries = _with_its_sets(values)
            yield from ((section, entry, base) for entry in entries if isinstance(entry, dict))


def _with_its_sets(data: dict[str, Any]) -> list[dict[str, Any]]:
    """A mixture's sets are sources too."""
    sets = data["sources"].values() if isinstance(data.get("sources"), dict) else ()
    return [source for source in (data, *sets) if isinstance(source, dict)]


def _shipped_class(target: str) -> type | None:
    try:
        found = locate(target, "_target_") if target.startswith("framework.") and is_trusted(target) else None
    except ConfigError:  # building the plan will say so, with the key
        return None
    return found if isinstance(found, type) and dataclasses.is_dataclass(found) else None


def _defaults(cls: type) -> dict[str, Any]:
    defaults = {
        name: field.default_factory() if callable(field.default_factory) else field.default
        for name, field in settings_of(cls).items()
    }
    return {name: dump(value) for name, value in defaults.items() if value is not dataclasses.MISSING}
