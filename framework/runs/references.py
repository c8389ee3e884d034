"""Settings that are stored as `${oc.env:NAME}`, since their values may be secrets."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.core.errors import ConfigError, first_line
from framework.core.secrets import keep_out_of_messages

_JSON_KEY = "_reference_"


class Reference(str):
    """An interpolation in OmegaConf's grammar. Any other text in a resolved config is only text."""

    __slots__ = ()

    @property
    def variables(self) -> list[str]:
        return re.findall(r"(?<!\\)(?:\\\\)*\$\{oc\.env:([^,${}]+)\}", self)

    @property
    def unset(self) -> list[str]:
        return [name for name in self.variables if name not in os.environ]

    def value(self, where: str) -> Any:
        if unset := self.unset:
            raise ConfigError(
                f"{where} takes its value from the environment variable {unset[0]}, which is not set.",
                f"Export {unset[0]}, and try again.",
            )
        for name in self.variables:
            keep_out_of_messages(name, os.environ[name])
        try:
            return OmegaConf.to_container(OmegaConf.create([str(self)]), resolve=True)[0]  # type: ignore[index]
        except OmegaConfBaseException as error:
            raise ConfigError(f"{where} cannot be resolved: {first_line(error)}") from None


def map_texts(config: Any, change: Callable[[str, str], Any], where: str = "") -> Any:
    """A copy, in which each text is replaced by `change(its dotted key, it)`."""
    prefix = f"{where}." if where else ""
    if isinstance(config, Mapping):
        return {key: map_texts(value, change, f"{prefix}{key}") for key, value in config.items()}
    if isinstance(config, list | tuple):
        return type(config)(map_texts(value, change, f"{prefix}{place}") for place, value in enumerate(config))
    return change(where, config) if isinstance(config, str) else config


def texts_in(config: Any, where: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with its dotted key."""
    found: list[tuple[str, str]] = []
    map_texts(config, lambda key, text: found.append((key, text)), where)
    return iter(found)


def references_in(config: Any, where: str = "") -> dict[str, Reference]:
    return {key: text for key, text in texts_in(config, where) if isinstance(text, Reference)}


def revealed(config: Any, where: str = "") -> Any:
    """With each reference's value, to be used and never stored."""
    return map_texts(config, lambda key, text: text.value(key) if isinstance(text, Reference) else text, where)


def concealed(config: Any, references: Mapping[str, Reference], where: str = "") -> Any:
    """The inverse of `revealed`. A library's stage has moved its own settings under `arguments` meanwhile."""
    if reference := references.get(where) or references.get(re.sub(r"^(augment\..+?)\.arguments\.", r"\1.", where)):
        return reference
    prefix = f"{where}." if where else ""
    if isinstance(config, Mapping):
        return {key: concealed(value, references, f"{prefix}{key}") for key, value in config.items()}
    if isinstance(config, list):
        return [concealed(value, references, f"{prefix}{place}") for place, value in enumerate(config)]
    return config


def encoded(document: Any) -> Any:
    """For JSON, in which a reference must stay apart from a user's text that looks like one."""
    return map_texts(document, lambda _, text: {_JSON_KEY: str(text)} if isinstance(text, Reference) else text)


def decoded(document: Any) -> Any:
    if isinstance(document, dict):
        if document.keys() == {_JSON_KEY} and isinstance(document[_JSON_KEY], str):
            return Reference(document[_JSON_KEY])
        return {key: decoded(value) for key, value in document.items()}
    return list(map(decoded, document)) if isinstance(document, list) else document
