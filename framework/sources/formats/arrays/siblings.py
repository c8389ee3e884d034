"""Formats with one array in a file. The files of one folder belong together, and the first stands for them all."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from framework.io.paths import children
from framework.sources.base import Record
from framework.sources.formats.arrays.base import ArraySource


@dataclasses.dataclass(frozen=True, kw_only=True)
class SiblingArrays(ArraySource):
    pattern: ClassVar[str]  # stands for a folder's files in the names of records

    def is_one_array(self, path: Path) -> bool:
        raise NotImplementedError

    def is_container(self, path: Path) -> bool:
        return self.is_one_array(path)

    def files(self) -> dict[Path, str]:
        files = super().files()
        firsts = {path.parent: path for path in reversed(files) if self.is_one_array(path)}
        kept = {
            path: split for path, split in files.items() if not self.is_one_array(path) or firsts[path.parent] == path
        }
        return kept if len(kept) > 1 else dict.fromkeys(kept, "train")

    def name_of(self, path: Path) -> str:
        return super().name_of(path.with_name(self.pattern) if self.is_one_array(path) else path)

    def records(self) -> Iterator[Record]:
        self.ledger.use(*self._siblings())
        return super().records()

    def watched(self) -> list[Path]:
        return [*super().watched(), *self._siblings()]

    def _siblings(self) -> list[Path]:
        folders = [path.parent for path in self.files() if self.is_one_array(path)]
        return [path for folder in folders for path in children(folder) if self.is_one_array(path)]
