"""Config as constructor calls: a mapping is checked against the real dataclass, then builds it."""

import dataclasses
import functools
import importlib
import re
import sys
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError

from framework.core.errors import ConfigError, first_line, suggest
from framework.core.lazy import import_quietly
from framework.core.moved_settings import MOVED_SETTINGS
from framework.core.shell import override

T = TypeVar("T")


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("the lower limit comes first")
    return pair


Auto = Literal["auto"]
Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Size = tuple[Count, Count]  # height, width
Interval = Annotated[tuple[NonNegative, NonNegative], AfterValidator(_ascending)]
PositiveInterval = Annotated[tuple[Positive, Positive], AfterValidator(_ascending)]

Config = dict[str, Any]  # the whole config as plain values, before `build` gives it types

NOT_CONFIG = {"config": False}
# For a mapping whose values are each saved with their `_target_`.
TARGETS = {"dump": lambda parts: {name: dump_target(part) for name, part in parts.items()}}

REMOVED_SETTINGS = {  # of a source, each with its upgrade step
    "layout_version": "Remove it. There is one reading of each layout, and a stored run keeps its splits by itself.",
    "full_tiff": "Remove it. A TIFF keeps all its bands and bits; data.channels=3 takes only the first three.",
}


class SettingError(ValueError):
    """Raised by a constructor for settings that are wrong together. The config path is added to it."""


def decided(value: T | Auto) -> T:
    """A setting that the index has filled in by now."""
    if isinstance(value, str) and value == "auto":
        raise RuntimeError("an `auto` setting was read before the index decided it")
    return value


def settings_of(cls: type) -> dict[str, dataclasses.Field[Any]]:
    """A base class may hold a setting that is `only_for` some of its subclasses."""
    fields = [field for field in dataclasses.fields(cls) if field.metadata.get("config", True)]
    return {field.name: field for field in fields if issubclass(cls, field.metadata.get("only_for", object))}


def build(cls: type[T], values: Any, where: str) -> T:
    values, fields = as_mapping(values, where), settings_of(cls)
    prefix = f"{where}." if where else ""
    _refuse_moved({f"{prefix}{key}": value for key, value in values.items() if key not in fields})
    for key in values:
        if key not in fields:
            advice = REMOVED_SETTINGS.get(key) or suggest(key, fields, prefix)
            raise ConfigError(f"{prefix}{key} is not a setting.", advice)
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            example = "[0,255]" if name.endswith("_range") else "..."
            raise ConfigError(f"{where} must state {name}.", f"Set {prefix}{name}={example}")
    hints = typing.get_type_hints(cls, include_extras=True)
    arguments = {key: convert(hints[key], value, prefix + key) for key, value in values.items()}
    try:
        return cls(**arguments)
    except SettingError as error:
        raise ConfigError(f"{where}: {error}") from None


def _refuse_moved(unknown: Mapping[str, Any]) -> None:
    if moved := [key for key in unknown if key in MOVED_SETTINGS]:
        overrides = " ".join(override(MOVED_SETTINGS[key], unknown[key]) for key in moved)
        raise ConfigError(
            f"{', '.join(moved)}: a detector's matching, losses and suppression are settings of the model.",
            f"Set {overrides}",
        )


def build_target(base: type[T], values: Any, where: str) -> T:
    """Build the subclass of `base` that the mapping's `_target_` names."""
    values = as_mapping(values, where)
    if "_target_" not in values:
        raise ConfigError(f"{where} has no _target_.", f"Set {where}._target_ to a {base.__name__} class.")
    cls = locate(values["_target_"], f"{where}._target_")
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ConfigError(f"{where}._target_: {values['_target_']} is not a subclass of {public_name(base)}.")
    return build(cls, {key: value for key, value in values.items() if key != "_target_"}, where)


def as_mapping(values: Any, where: str) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        raise ConfigError(f"{where} must be a mapping of settings, but is {values!r}.", f"Set {where}.NAME=VALUE")
    return values


def locate(name: Any, where: str) -> Any:
    """Import `module.attribute`. The working folder is searched too, so users' own files need no installing."""
    module_name, _, attribute = str(name).rpartition(".")
    is_text = isinstance(name, str) and not re.fullmatch(r"[-+.\de]+", name)  # a number may have been made text
    if not (is_text and module_name) or module_name.startswith("."):
        raise ConfigError(f"{where} must be a dotted name such as my_module.thing, but is {name!r}.")
    # The working folder may be a stranger's run, and libraries try to import modules that are not installed.
    if not module_name.startswith(("framework.", "keras.")) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = (importlib.import_module if module_name.startswith("framework.") else import_quietly)(module_name)
    except Exception as error:
        raise ConfigError(
            f"{where}: cannot import {module_name} ({type(error).__name__}: {first_line(error)}).",
            "Run from the folder that holds the module, or add that folder to PYTHONPATH.",
        ) from None
    if not hasattr(module, attribute):
        names = getattr(module, "__all__", None) or [key for key in vars(module) if not key.startswith("_")]
        raise ConfigError(f"{where}: {module_name} has no {attribute}.", suggest(attribute, names, f"{module_name}."))
    return getattr(module, attribute)


def function_named(name: str, where: str) -> Callable[..., Any]:
    function = locate(name, where)
    if not callable(function):
        raise ConfigError(f"{where}: {name} is not a function.")
    return typing.cast(Callable[..., Any], function)


def public_name(cls: type) -> str:
    parts = cls.__module__.split(".")
    return ".".join([*(parts[:2] if parts[0] == "framework" else parts), cls.__name__])


def dump(value: Any) -> Any:
    """The inverse of `build`, with every default spelt out."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {name: _dump_field(field, getattr(value, name)) for name, field in settings_of(type(value)).items()}
    if isinstance(value, Mapping):
        return {key: dump(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [dump(item) for item in value]
    return value


def _dump_field(field: dataclasses.Field[Any], value: Any) -> Any:
    return field.metadata.get("dump", dump)(value)


def dump_target(value: Any) -> dict[str, Any]:
    return {"_target_": public_name(type(value)), **dump(value)}


def convert(hint: Any, value: Any, where: str) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, where)
    types = _leaves(hint)
    if _holds_bool(value) and bool not in types and Any not in types:
        advice = "YAML reads a bare off, on, yes or no as true or false: put it in quotes." if str in types else ""
        raise ConfigError(f"{where} cannot be {value!r}.", advice or f"Set {where} to a number or a name.")
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as error:
        reasons = dict.fromkeys(_reason(problem) for problem in error.errors())
        words = [leaf for leaf in types if isinstance(leaf, str)]
        advice = suggest(value, words) if len(words) > 1 and isinstance(value, str) else ""
        raise ConfigError(f"{where} cannot be {value!r}: {', or '.join(reasons)}.", advice) from None


def _reason(problem: Any) -> str:
    if problem["type"] == "missing":
        return "it has too few values"
    if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"{problem['loc'][-1]} is not one of its settings"
    text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").split(", unable")[0]
    return str(text.replace("valid tuple", "list such as [1,2]"))


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True, extra="forbid"))


def _leaves(hint: Any) -> list[Any]:
    """The plain types and literal words that a type is made of."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        arguments: Any = typing.get_type_hints(hint).values()
    else:
        arguments = typing.get_args(hint)[: 1 if typing.get_origin(hint) is Annotated else None]
    return [leaf for argument in arguments for leaf in _leaves(argument)] or [hint]


def _holds_bool(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    return isinstance(value, bool) or (isinstance(value, list | tuple) and any(map(_holds_bool, value)))
