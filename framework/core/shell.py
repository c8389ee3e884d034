"""Overrides as they must be typed: quoted for Hydra, and then for the shell."""

import re
import shlex
from collections.abc import Mapping

_BARE = re.compile(r"[A-Za-z_/][\w./@+-]*", re.ASCII)
_KEYWORDS = ("true", "false", "null", "nan", "inf")


def override(key: str, value: object) -> str:
    return shlex.quote(f"{key}={hydra_value(value)}")


def hydra_value(value: object) -> str:
    """Hydra reads it back as this value: text stays text, whatever it holds."""
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(hydra_value, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_key(str(key))}:{hydra_value(item)}" for key, item in value.items()) + "}"
    text = str(value)
    if _BARE.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # or it would be an interpolation
    text = re.sub(r'(\\*)("|\Z)', lambda match: match[1] * 2 + match[2].replace('"', r"\""), text)
    return f'"{text}"'


def _key(text: str) -> str:
    """A mapping's keys cannot be quoted."""
    return re.sub(r"[\\()\[\]{}:=,\s]", r"\\\g<0>", text)
