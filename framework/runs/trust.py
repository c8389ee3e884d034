"""The code that a config names. In a saved config it runs only on the user's word."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from framework.core.errors import ConfigError, join_truncated

_TRUSTED = ("framework.", "keras.")
_SENDS_DATA = "RemoteMonitor"  # Keras's own, but it posts to any address that the config gives


def code_names(config: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every class and function that a config names, with its key."""
    if isinstance(config, list | tuple):
        config = dict(enumerate(config))
    for key, value in config.items() if isinstance(config, Mapping) else ():
        where = f"{prefix}{key}"
        if isinstance(value, str) and (key in ("_target_", "fn") or (where == "task.loss" and "." in value)):
            yield where, value
        elif where != "model.arguments":
            yield from code_names(value, f"{where}.")


def is_trusted(name: str) -> bool:
    return name.startswith(_TRUSTED) and _SENDS_DATA not in name


def foreign_code(config: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(key, name) for key, name in code_names(config) if not is_trusted(name)]


def refuse_foreign_code(config: Mapping[str, Any], trust: bool, typed: Collection[tuple[str, str]] = ()) -> None:
    """What the user has just `typed` in overrides needs no trust."""
    foreign = [f"{key}={name}" for key, name in foreign_code(config) if (key, name) not in typed]
    if foreign and not trust:
        raise ConfigError(
            f"the saved config names code outside Interlock, which opening it would run: {join_truncated(foreign)}.",
            "If you trust this run, add --trust.",
        )
