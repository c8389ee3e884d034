"""Every setting that the shipped configs have, for completion and for advice."""

import dataclasses
import functools
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from framework.config.registration import CONF, RECIPES
from framework.core.schema import locate, settings_of
from framework.io.text import read_yaml
from framework.plan.plan import SECTIONS

Settings = Iterator[tuple[str, list[str]]]


@functools.cache
def known_settings() -> dict[str, list[str]]:
    """Each dotted key, with the words that it takes."""
    found: list[tuple[str, list[str]]] = [("seed", [])]
    for section, kind in SECTIONS.items():
        found += _of_class(kind, section)
    for path in sorted(CONF.glob("*/*.yaml")):
        found += _of_targets(read_yaml(path), path.parent.name)
    for path in sorted(RECIPES.glob("*.yaml")):
        for section, values in read_yaml(path).items():
            found += _of_targets(values, section)
    settings: dict[str, list[str]] = {}
    for key, words in found:
        settings[key] = sorted({*settings.get(key, ()), *words})
    return settings


def _of_targets(values: Any, where: str) -> Settings:
    if not isinstance(values, Mapping):
        return
    if "_target_" in values:
        yield from _of_class(locate(values["_target_"], where), where)
        return
    for name, inner in values.items():
        yield from _of_targets(inner, f"{where}.{name}")


def _of_class(kind: type, where: str) -> Settings:
    hints = typing.get_type_hints(kind)
    for name in settings_of(kind):
        if isinstance(hints[name], type) and dataclasses.is_dataclass(hints[name]):
            yield from _of_class(hints[name], f"{where}.{name}")
        else:
            yield f"{where}.{name}", _words_of(hints[name])


def _words_of(hint: Any) -> list[str]:
    if hint is bool:
        return ["true", "false"]
    if typing.get_origin(hint) is Literal:
        return [word for word in typing.get_args(hint) if isinstance(word, str)]
    return [word for part in typing.get_args(hint) for word in _words_of(part)]
