"""The code that a config names. In a saved config it runs only on the user's word."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError, join_truncated

_TRUSTED = ("framework.", "keras.")
_PATHS = ("filename", "filepath", "log_dir", "directory", "embeddings_metadata")  # of Keras's callbacks
RUN_FOLDER = "{run}"  # stands for it, in a callback's settings
_SENDS_DATA = "RemoteMonitor"  # Keras's own, but it posts to any address that the config gives


def code_names(config: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every class and function that a config names, with its key."""
    if isinstance(config, list | tuple):
        config = dict(enumerate(config))
    if not isinstance(config, Mapping):
        return
    for key, value in config.items():
        where = f"{prefix}{key}"
        if isinstance(value, str) and (key == "_target_" or names_a_function(where) or _is_own_loss(where, value)):
            yield where, value
        elif where != "model.arguments":
            yield from code_names(value, f"{where}.")


def names_a_function(where: str) -> bool:
    """Whether the text at this dotted key is a function's name: any `fn`, and the hooks of a `LambdaCallback`."""
    return bool(re.fullmatch(r"(.*\.)?fn|callbacks\..*\.on_\w+_(begin|end)", where))


def _is_own_loss(where: str, name: str) -> bool:
    return where == "task.loss" and "." in name


def is_trusted(name: str) -> bool:
    return name.startswith(_TRUSTED) and _SENDS_DATA not in name


def foreign_code(config: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(key, name) for key, name in code_names(config) if not is_trusted(name)]


def needs_trust(config: Mapping[str, Any]) -> bool:
    return bool(foreign_code(config) or _paths_elsewhere(config.get("callbacks")))


def refuse_untrusted(saved: Mapping[str, Any], trust: bool) -> None:
    """For a saved config that is about to be trained as it is."""
    refuse_foreign_code(saved, trust)
    refuse_writing_elsewhere(saved, saved.get("callbacks", {}), trust)


def refuse_writing_elsewhere(saved: Mapping[str, Any], callbacks: Mapping[str, Any], trust: bool) -> None:
    """Keras's own callbacks need no trust, but they write wherever the config says."""
    paths = [path for path in _paths_elsewhere(callbacks) if path in _paths_elsewhere(saved.get("callbacks"))]
    if paths and not trust:
        raise ConfigError(
            f"the saved config's callbacks write to hidden files or outside this folder: {join_truncated(paths)}.",
            "If you trust this run, add --trust.",
        )


def _paths_elsewhere(callbacks: Any) -> list[str]:
    entries = callbacks.values() if isinstance(callbacks, Mapping) else ()
    paths = [str(entry[key]) for entry in entries if isinstance(entry, Mapping) for key in _PATHS if entry.get(key)]
    return [path for path in paths if "://" in path or any(part[0] in "./" for part in _from_here(path))]


def _from_here(path: str) -> tuple[str, ...]:
    return Path(path if RUN_FOLDER in path else os.path.relpath(os.path.realpath(path))).parts


def refuse_foreign_code(config: Mapping[str, Any], trust: bool, typed: Collection[tuple[str, str]] = ()) -> None:
    """What the user has just `typed` in overrides needs no trust."""
    foreign = [f"{key}={name}" for key, name in foreign_code(config) if (key, name) not in typed]
    if foreign and not trust:
        raise ConfigError(
            f"the saved config names code outside Interlock, which opening it would run: {join_truncated(foreign)}.",
            "If you trust this run, add --trust.",
        )
