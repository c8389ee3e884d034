"""A resolved config as YAML that Hydra can run again, and in which users' text stays text."""

import copy
import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import Container, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.core.errors import ConfigError, DataError, first_line
from framework.core.schema import Config
from framework.io.text import read_text, read_yaml
from framework.runs.migration import migrate
from framework.runs.references import Reference, decoded, map_texts
from framework.runs.trust import marked

_MARKS = "??${oc.select:no_such_key,'?'}"  # OmegaConf has no escape for three question marks
_INTERPOLATION = r"(?<!\\)(?:\\\\)*\$\{"  # its start, unless that is escaped


def escaped(config: Any) -> Any:
    """A class called `${oc.env:HOME}` must not become an interpolation, nor one called `???` a missing value."""
    return map_texts(config, lambda _, text: _escaped(text))


def _escaped(text: str) -> str:
    if isinstance(text, Reference):
        return str(text)
    return _MARKS if text == "???" else re.sub(r"(\\*)\$\{", r"\1\1\\${", str(text))


def _unescaped(text: str) -> str:
    if re.search(rf"{_INTERPOLATION}oc\.env:", text):
        return Reference(text)
    return "???" if text == _MARKS else re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


def is_interpolation(saved: str) -> bool:
    """Whether OmegaConf would take this text of a file for more than text."""
    return saved != _MARKS and bool(re.search(_INTERPOLATION, saved))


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
    """In today's shape, and marked where it needs trust. No environment variable is read."""
    try:
        if not isinstance(read_yaml(path), dict):  # which also holds it to the limits on aliases and nesting
            raise ConfigError(f"{path} is not a saved config.")
        config = copy.deepcopy(_parsed(read_text(path), path))
    except (DataError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(first_line(error), f"Restore {path.name} from a copy of the run.") from None
    return marked(migrate(map_texts(config, lambda _, text: _unescaped(text))))


@functools.lru_cache(16)
def _parsed(text: str, path: Path) -> Any:
    """A command asks for a run's config several times, and OmegaConf takes a tenth of a second over it."""
    return plain_values(OmegaConf.create(text), path)


def plain_values(config: Container, path: Path) -> Any:
    """OmegaConf reads YAML's tags for bytes and paths, in which a name could pass unchecked."""
    values = OmegaConf.to_container(config)
    try:
        json.dumps(values)
    except TypeError:
        raise ConfigError(f"{path} holds a tagged value, which Interlock never saves.", "Remove the !!tag.") from None
    return values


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
    """Set dotted keys in place, where their sections exist. The values are stored ones too, and are marked."""
    for key, value in values.items():
        *sections, name = key.split(".")
        functools.reduce(lambda inner, section: inner.get(section, {}), sections, config)[name] = decoded(value)
    config.update(marked(config))


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Dotted keys with their old and new values. The order of stages counts too."""
    before, after = flatten(old), flatten(new)
    changed = {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}
    for section in ("augment", "validate"):
        orders = list(old[section]), list(new[section])
        if orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]):
            changed[section] = orders
    return changed
