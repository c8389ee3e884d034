"""What a stored config may do only on the user's word: run code, read the environment, and write elsewhere.

A config is `marked` as it is read from a run or a sweep. No plan is made of one that still has a mark, and only
`vetted` takes them off. So a route that forgets to ask for trust is refused.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError, join_truncated
from framework.core.schema import Config
from framework.runs.references import Reference, decoded, map_texts, references_in, texts_in

# A prefix is not enough: Keras has loaders and downloaders, and our modules hold all that they import.
_TRUSTED = re.compile(
    r"framework\.(checks|models|sources|tasks|trackers|transforms)\.[A-Z]\w*"
    r"|keras\.(callbacks|layers|optimizers|optimizers\.schedules|applications|applications\.[a-z]\w*)\.[A-Z]\w*"
    r"|keras\.(losses|metrics)\.[A-Za-z]\w*"
)
_REACH_FURTHER = (
    *("get", "deserialize", "Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"),
    "RemoteMonitor",  # posts to any address that the config gives
)
_PATHS = ("filename", "filepath", "log_dir", "directory", "embeddings_metadata")  # of Keras's callbacks
RUN_FOLDER = "{run}"  # stands for it, in a callback's settings
ADVICE = "If you trust this run, add --trust. From Python, give trust=True."
Setting = tuple[str, str]  # a dotted key, and its text


class _Marked(str):
    __slots__ = ()


class _MarkedReference(_Marked, Reference):
    __slots__ = ()


def code_names(config: Any, prefix: str = "") -> Iterator[Setting]:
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
    return bool(re.fullmatch(r"(.*\.)?fn|callbacks\..*\.on_\w+_(begin|end)", where, re.DOTALL))


def _is_own_loss(where: str, name: str) -> bool:
    return where == "task.loss" and "." in name


def is_trusted(name: str) -> bool:
    return bool(_TRUSTED.fullmatch(name)) and name.rpartition(".")[2] not in _REACH_FURTHER


def foreign_code(config: Mapping[str, Any]) -> list[Setting]:
    return [(key, name) for key, name in code_names(config) if not is_trusted(name)]


def unsafe_to_open(config: Mapping[str, Any]) -> list[Setting]:
    """Keras builds whatever a mapping with a `class_name` and a `config` names, in most of its arguments."""
    serialized = [
        (key, text)
        for key, text in texts_in(config)
        if key.endswith((".class_name", ".registered_name")) and not key.startswith("data.")
    ]
    return [*foreign_code(config), *serialized, *references_in(config).items()]


def _unsafe_to_train(config: Mapping[str, Any]) -> list[Setting]:
    """A `.keras` file names the classes to build, and only a new training loads it."""
    models = [(key, text) for key, text in texts_in(config) if key == "model.weights" and text.endswith(".keras")]
    return [*unsafe_to_open(config), *_paths_elsewhere(config.get("callbacks")), *models]


def needs_trust(config: Mapping[str, Any]) -> bool:
    return bool(_unsafe_to_train(decoded(config)))


def marked(stored: Config) -> Config:
    unsafe = set(_unsafe_to_train(stored))

    def mark(key: str, text: str) -> str:
        if (key, text) not in unsafe:
            return text
        return _MarkedReference(text) if isinstance(text, Reference) else _Marked(text)

    return dict(map_texts(stored, mark))


def refuse_marked(config: Mapping[str, Any]) -> None:
    _refuse([(key, text) for key, text in texts_in(config) if isinstance(text, _Marked)])


def vetted(config: Mapping[str, Any], trust: bool, saved: Mapping[str, Any] | None = None) -> Config:
    """Without its marks, if it may be opened. What the user has changed since it was `saved` needs no trust."""
    if not trust:
        stored = set(texts_in(config if saved is None else saved))
        _refuse([setting for setting in unsafe_to_open(config) if setting in stored])
    return dict(map_texts(config, lambda _, text: Reference(text) if isinstance(text, Reference) else str(text)))


def vetted_for_training(stored: Mapping[str, Any], trust: bool, typed: Collection[Setting] = ()) -> Config:
    """For a stored config that is about to be trained as it is."""
    if not trust:
        _refuse([setting for setting in _unsafe_to_train(stored) if setting not in typed])
    return vetted(stored, trust=True)


def _refuse(settings: list[Setting]) -> None:
    if settings:
        named = join_truncated(f"{key}={text}" for key, text in settings)
        raise ConfigError(
            f"the saved config would run code outside Interlock, read the environment or write elsewhere: {named}.",
            ADVICE,
        )


def refuse_writing_elsewhere(saved: Mapping[str, Any], callbacks: Mapping[str, Any], trust: bool) -> None:
    """Keras's own callbacks need no trust, but they write wherever the config says."""
    stored = _paths_elsewhere(saved.get("callbacks"))
    paths = [path for key, path in _paths_elsewhere(callbacks) if (key, path) in stored]
    if paths and not trust:
        raise ConfigError(
            f"the saved config's callbacks write to hidden files or outside this folder: {join_truncated(paths)}.",
            ADVICE,
        )


def _paths_elsewhere(callbacks: Any) -> list[Setting]:
    paths = [(key, text) for key, text in texts_in(callbacks, "callbacks") if key.rpartition(".")[2] in _PATHS and text]
    return [(key, path) for key, path in paths if "://" in path or any(part[0] in "./" for part in _from_here(path))]


def _from_here(path: str) -> tuple[str, ...]:
    return Path(path if RUN_FOLDER in path else os.path.relpath(os.path.realpath(path))).parts
