"""Overrides as people type them, put in the form that Hydra wants."""

import glob
import os
import re
from collections.abc import Collection, Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from framework.core.errors import ConfigError
from framework.core.secrets import keep_out_of_messages, may_be_secret
from framework.io.paths import expanded
from framework.runs.references import Reference

_PATH_KEYS = ("data.root", "hydra.run.dir", "hydra.sweep.dir", "model.weights")
ENV_SET = "hydra.job.env_set"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_hydras(override: str) -> bool:
    """Whether it sets how a job is launched, rather than what it trains."""
    return key_of(override).startswith(("hydra.", "hydra/"))


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        key, equals, value = override.partition("=")
        advice = f"If the value is text, quote it: \"{key}='{value}'\"" if equals else "An override is KEY=VALUE."
        raise ConfigError(f"cannot read the override {override}.", advice) from None


def variables_set_by(overrides: Iterable[str]) -> dict[str, str]:
    """The environment variables that `hydra.job.env_set` is given on the command line."""
    variables: dict[str, object] = {}
    for override in overrides:
        if (key := key_of(override)).startswith(ENV_SET) and not override.startswith("~"):
            value = parse(override).value()
            variables |= value if isinstance(value, dict) else {key.rpartition(".")[2]: value}
    return {name: _value_of(name, str(value)) for name, value in variables.items()}


def _value_of(name: str, text: str) -> str:
    """Any other interpolation is Hydra's to resolve."""
    if "${oc.env:" in text and "${" not in text.replace("${oc.env:", ""):
        return str(Reference(text).value(f"{ENV_SET}.{name}"))
    if may_be_secret(name, text):
        keep_out_of_messages(name, text)
    return text


def quoted(text: str) -> str:
    """Text as an override's value."""
    if re.fullmatch(r"[\w/.+-]*/[\w/.+-]*|[A-Za-z_.][\w.-]*", text, re.ASCII):
        return text
    return "'" + re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + ("\\'" if match[2] else ""), text) + "'"


def normalised(overrides: Iterable[str], groups: Collection[str]) -> list[str]:
    """Any key may be set, with or without a plus. The plan refuses the unknown ones, and knows the nearest name."""
    return [_normalised(override, groups) for override in overrides]


def _normalised(override: str, groups: Collection[str]) -> str:
    key, (head, _, value) = key_of(override), override.partition("=")
    if not head.startswith("~") and _is_bare_path(key, value):
        value = quoted(value)  # paths hold brackets, accents and signs that mean something in Hydra's grammar
    elif parse(override).is_delete():
        return override
    if key == "recipe":
        return f"+recipe={value}"
    if key in groups and not value.startswith("{"):
        return f"{key}={value}"
    return f"{head}={value}" if re.match(r"hydra[./]|.*[/@]", key) else f"++{key}={value}"


def _is_bare_path(key: str, value: str) -> bool:
    """Whether Hydra would take this path for something else. With a comma it is a sweep, unless it exists."""
    if key not in _PATH_KEYS and not key.startswith("data."):
        return False
    path = str(expanded(value))
    exists = os.path.exists(path) or ("*" in path and any(glob.iglob(path)))  # noqa: PTH110, PTH207
    try:
        parsed = parse(f"{key}={value}")
    except ConfigError:
        return exists or key in _PATH_KEYS
    if parsed.is_sweep_override():
        return exists or key.startswith("hydra.")
    return key in _PATH_KEYS and not isinstance(parsed.value(), str | None)
