"""A tracker copies a run's folder to a service. It never sees the training itself, and so cannot slow or steer it."""

import contextlib
import dataclasses
import importlib.util
import json
import math
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

from framework.core.console import warn
from framework.core.errors import ConfigError, first_line, missing_extra
from framework.core.schema import Positive, build_target
from framework.io.storage import read_json, write_json
from framework.runs.references import revealed
from framework.runs.run import Run
from framework.runs.saved_config import flatten

Point = tuple[int, dict[str, float]]  # a step, and its numbers


class TrackedRun(Protocol):
    id: str

    def log(self, points: list[Point]) -> None: ...

    def close(self, scores: dict[str, float]) -> None:
        """With the best checkpoint's scores, the report and the status."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tracker:
    """Its address and keys come from the service's own environment variables, so no run's folder holds them."""

    project: str = "interlock"
    """The project, or experiment, that runs are filed under."""
    every: Positive = 30
    """Seconds between two copies."""

    package: ClassVar[str]  # and the extra that brings it

    def __post_init__(self) -> None:
        if not importlib.util.find_spec(self.package):
            raise missing_extra(f"callbacks={self.package}", self.package)

    def open(self, run: Run, known_as: str | None) -> TrackedRun:
        raise NotImplementedError


def is_tracker(values: Any) -> bool:
    return isinstance(values, Mapping) and str(values.get("_target_")).startswith(f"{__package__}.")


def trackers_in(callbacks: Mapping[str, Any]) -> list[Tracker]:
    entries = {f"callbacks.{name}": values for name, values in callbacks.items() if is_tracker(values)}
    return [build_target(Tracker, revealed(values, where), where) for where, values in entries.items()]


@contextlib.contextmanager
def tracking(run: Run, tracker: Tracker) -> Iterator[None]:
    """A resumed run carries on in the same tracked one. Once that is open, a failure costs only a warning."""
    copier, ended = _Copier(run, tracker), threading.Event()

    def follow() -> None:
        while not ended.wait(tracker.every):
            copier.copy()

    thread = threading.Thread(target=follow, name=tracker.package, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        copier.copy(close=True)


class _Copier:
    def __init__(self, run: Run, tracker: Tracker) -> None:
        self._run, self._name, self._has_warned = run, tracker.package, False
        self._path = run.folder / f"{tracker.package}.json"
        self._notes: dict[str, Any] = {"id": None, "steps": 0, "evaluations": 0}
        self._offsets: dict[str, tuple[int, bytes]] = {}  # of the last line copied from each file, and that line
        self._notes |= read_json(self._path) if self._path.exists() else {}
        try:
            self._tracked = tracker.open(run, self._notes["id"])
        except Exception as error:  # each client has its own ways to fail
            without = run.command("resume", f"~callbacks.{self._name}")
            raise ConfigError(
                f"cannot reach {self._name}: {first_line(error)}",
                f"Check its environment variables, or go on without it: {without}",
            ) from None
        self._note(id=self._tracked.id)

    def copy(self, close: bool = False) -> None:
        try:
            self._copy_new_lines("steps", self._run.steps.path, "")
            self._copy_new_lines("evaluations", self._run.evaluations.path, "val_")
            if close:
                self._tracked.close(_numbers(self._run.metrics, "best_"))
        except Exception as error:
            if close or not self._has_warned:
                warn(f"{self._name} is behind the run, whose folder has everything: {first_line(error)}")
            self._has_warned = True

    def _copy_new_lines(self, name: str, path: Path, prefix: str) -> None:
        if not path.exists():
            return
        offset, last = self._offsets.get(name, (0, b""))
        with path.open("rb") as file:
            file.seek(offset)
            if file.readline() != last:  # a resume has cut the file back to its checkpoint
                file.seek(0)
            *lines, unfinished = file.read().split(b"\n")
            end = file.tell() - len(unfinished)
        # Steps that a kill undid come out the same again, so they are sent once.
        new = (one for one in map(json.loads, lines) if one["step"] > self._notes[name])
        if points := [(one["step"], _numbers(one, prefix)) for one in new]:
            self._tracked.log(points)
            self._note(**{name: points[-1][0]})
        if lines:
            self._offsets[name] = end - len(lines[-1]) - 1, lines[-1] + b"\n"

    def _note(self, **facts: object) -> None:
        self._notes |= facts
        write_json(self._path, self._notes)


def _numbers(line: Mapping[str, Any], prefix: str) -> dict[str, float]:
    scalars = flatten({name: value for name, value in line.items() if name != "per_class"})
    return {
        prefix + name: value for name, value in scalars.items() if isinstance(value, float) and math.isfinite(value)
    }
