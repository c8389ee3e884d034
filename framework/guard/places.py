"""Whose code is running: the layer, loss or optimizer, and the user's own line, read from the Python stack."""

import dataclasses
import functools
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from framework.core.lazy import keras

Frames = Iterable[tuple[FrameType, int]]  # innermost first, each with its line number
_ENTRIES = ("__call__", "apply", "update_state")
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + "/",
    "<frozen",
)


@dataclasses.dataclass(frozen=True)
class Place:
    kind: Literal["layer", "loss", "optimizer", "metric"] = "loss"  # a train step's own arithmetic is its loss
    names: tuple[str, ...] = ()  # outermost first
    line: str | None = None

    @property
    def name(self) -> str | None:
        return self.names[-1] if self.names else None

    def is_inside(self, other: "Place") -> bool:
        return self.kind == other.kind and self.names[: len(other.names)] == other.names

    def __str__(self) -> str:
        if not self.name:
            return f"the {self.kind}"
        within = f" (in {'/'.join(self.names[1:-1])})" if len(self.names) > 2 else ""
        return f"{self.kind} {self.name}{within}"


def place_of(frames: Frames) -> Place:
    """The frames end where the replay began, so that the line which called the guard is never blamed."""
    owners: list[tuple[Any, Any]] = []
    line = None
    for frame, number in frames:
        code = frame.f_code
        if frame.f_globals.get("__name__") == "framework.guard.blame":
            break
        if line is None and _is_users(code.co_filename):
            line = f"{code.co_filename}:{number}"
        owner = frame.f_locals.get("self") if code.co_name in _ENTRIES else None
        if (kind := _kind_of(owner)) and not (owners and owners[-1][1] is owner):
            owners.append((kind, owner))
    if not owners:
        return Place(line=line)
    kind = owners[-1][0]  # a network inside a perceptual loss belongs to the loss
    names = tuple(owner.name for _, owner in reversed(owners))
    users_names = tuple(
        name for name in names if not name.startswith("compile_")
    )  # Keras's wrappers of losses and metrics
    return Place(kind, names if kind == "layer" else users_names[-1:], line)


def _kind_of(owner: Any) -> str | None:
    if owner is None:
        return None
    if isinstance(owner, keras.Operation):  # layers, and the ops between them in a functional model
        return "layer"
    kinds = {keras.Loss: "loss", keras.Optimizer: "optimizer", keras.Metric: "metric"}
    return next((kind for base, kind in kinds.items() if isinstance(owner, base)), None)


@functools.cache
def _is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES) and "__autograph_generated" not in filename


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_tb(error.__traceback__))[::-1]


@dataclasses.dataclass(frozen=True)
class Raised:
    """An exception, as a verdict tells of it."""

    type: str
    message: str
    line: str | None
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        text = str(getattr(error, "message", error))
        # What a Python function raised inside a graph comes back as text, with its traceback in it.
        quoted = re.findall(r'File "([^"]+)", line (\d+)', text)
        users_lines = [f"{name}:{number}" for name, number in quoted if _is_users(name)]
        inner = re.search(r"(\w+(?:Error|Exception)): ?(.*)\n+Traceback", text)
        kind, message = inner.groups() if inner else (type(error).__name__, _gist(text))
        line = users_lines[-1] if inner and users_lines else place_of(frames_of(error)).line
        return cls(kind, message, line, "".join(traceback.format_exception(error)))

    def details(self) -> dict[str, Any]:
        return {"exception": self.type, "line": self.line}

    def __str__(self) -> str:
        return self.type + (f" at {self.line}" if self.line else "") + (f": {self.message}" if self.message else "")


def _gist(text: str) -> str:
    """Without what Keras and TensorFlow wrap a message in."""
    if bold := re.findall(r"\x1b\[1m([^\x1b]*)", text):
        text = bold[-1]
    text = re.sub(r"\{\{.*?\}\} ?|\[Op:.*|Error in user-defined function .*? iterator: \S+ ", "", text)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return lines[0][:300].rstrip(" .") if lines else ""
