"""A resolved config as YAML that Hydra can run again, and in which users' text stays text."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.core.errors import ConfigError, DataError, first_line
from framework.core.schema import Config
from framework.core.text import read_text, read_yaml
from framework.runs.migration import migrate

_MARKS = "??${oc.select:no_such_key,'?'}"  # OmegaConf has no escape for three question marks


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def escaped(config: Any) -> Any:
    """A class called `${oc.env:HOME}` must not become an interpolation, nor one called `???` a missing value."""
    return _map_strings(config, lambda text: _MARKS if text == "???" else re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def _unescaped(text: str) -> str:
    return "???" if text == _MARKS else re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


class _Dumper(yaml.SafeDumper):
    """Lists on one line, and quotes around text that OmegaConf would take for a number."""


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "'" if re.match(r"[-+.]?\d", text) else None)


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, not any(isinstance(item, dict) for item in items))


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(list, _represent_list)


def to_yaml(config: Config) -> str:
    return dump_yaml(escaped(config))


def dump_yaml(config: Config) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def load(path: Path) -> Config:
    """In today's shape. Nothing is resolved, so opening a run reads no environment variable."""
    try:
        if not isinstance(read_yaml(path), dict):  # which also holds it to the limits on aliases and nesting
            raise ConfigError(f"{path} is not a saved config.")
        config = OmegaConf.to_container(OmegaConf.create(read_text(path)))
    except (DataError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(first_line(error), f"Restore {path.name} from a copy of the run.") from None
    return migrate(_map_strings(config, _unescaped))


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def is_data_root(key: str) -> bool:
    """Whether a dotted key says only where the data lies."""
    return bool(re.fullmatch(r"data(\.sources\.[^.]+)?\.root", key))


def data_roots(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten(config).items() if is_data_root(key) and value}


def amend(config: Config, values: Mapping[str, Any]) -> None:
    """Set dotted keys in place, where their sections exist."""
    for key, value in values.items():
        *sections, name = key.split(".")
        functools.reduce(lambda inner, section: inner.get(section, {}), sections, config)[name] = value


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Dotted keys with their old and new values. The order of stages counts too."""
    before, after = flatten(old), flatten(new)
    changed = {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}
    for section in ("augment", "validate"):
        orders = list(old[section]), list(new[section])
        if orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]):
            changed[section] = orders
    return changed
