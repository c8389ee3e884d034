"""A file of JSON lines, each with a `step`, that a kill can tear only at its very end."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from framework.io.storage import replacing, to_json

Line = TypeVar("Line", bound=Mapping[str, Any])


class Journal(Generic[Line]):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[Line]:
        return (entry for entry, _ in self._whole_lines())

    def at(self, step: int) -> Line | None:
        return next((entry for entry in self if entry["step"] == step), None)

    def last_step(self) -> int:
        return max((entry["step"] for entry in self), default=0)

    def append(self, entry: Line) -> None:
        with self.path.open("ab") as file:
            file.write(to_json(entry).encode() + b"\n")

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def keep_until(self, step: int) -> None:
        """Drop what a killed run wrote after its last checkpoint. It is about to be written again."""
        length = sum(len(line) for entry, line in self._whole_lines() if entry["step"] <= step)
        with self.path.open("ab") as file:
            file.truncate(length)

    def copy_until(self, step: int, path: Path) -> None:
        with replacing(path) as file:
            file.writelines(line for entry, line in self._whole_lines() if entry["step"] <= step)

    def _whole_lines(self) -> Iterator[tuple[Line, bytes]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:
                    return
                if line.endswith(b"\n"):
                    yield entry, line
