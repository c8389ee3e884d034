"""Sources whose records lie inside files, any number to a file."""

import dataclasses
import glob
import re
from pathlib import Path
from typing import Self

from framework.core.console import say
from framework.core.errors import DataError
from framework.core.paths import name_under, split_of, walk
from framework.sources.base import Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContainerSource(Source):
    """`root` is a file, a folder, or a pattern such as `shards/train-*`."""

    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    """Each split's file or pattern under the root, as in `{train: a-*, val: b-*}`. By default the names say."""

    def is_container(self, path: Path) -> bool:
        raise NotImplementedError

    def resolve(self) -> Self:
        if not self.splits and any(split_of(self.path, path) != split for path, split in self.files().items()):
            say("data: there is only one split, so it is the training data, whatever its name.")
        return dataclasses.replace(self, root=str(self.path / self._pattern))

    def files(self) -> dict[Path, str]:
        """Each container with its split."""
        if self.splits:
            return {
                path: split
                for split, pattern in self.splits.items()
                for path in _matches(self.folder, pattern, f"data.splits.{split}")
            }
        candidates = _matches(self.folder, self._pattern, "data.root") if self._pattern else list(walk(self.path))
        found = {path: split_of(self.path, path) for path in candidates if path == self.path or self.is_container(path)}
        if not found:
            raise self.not_found(f"{type(self).__name__} files")
        return found if len(set(found.values())) > 1 else dict.fromkeys(found, "train")

    def watched(self) -> list[Path]:
        return list(self.files())

    def name_of(self, path: Path) -> str:
        return name_under(self.folder, path)

    def unreadable(self, path: Path, reason: str) -> DataError:
        """For when nothing at all can be read, so that there is no scan to report it."""
        finding = {
            "code": "record_corrupt",
            "action": "error",
            "split": None,
            "record": self.name_of(path),
            "message": reason,
        }
        return DataError(
            f"record_corrupt: {path}: {reason}.",
            "Copy or export the file again.",
            document={"splits": {}, "findings": [finding]},
        )

    @property
    def path(self) -> Path:
        base = str(self.root).removesuffix(self._pattern) or "."
        return Source(root=base if self._pattern else self.root).path

    @property
    def _pattern(self) -> str:
        """The part of the root from its first wildcard on."""
        wild = re.search(r"[^/]*[*?].*", self.root or "")
        return wild[0] if wild and not Path(str(self.root)).exists() else ""


def _matches(folder: Path, pattern: str, setting: str) -> list[Path]:
    names = [pattern] if (folder / pattern).exists() else sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if files := [path for name in names for path in walk(folder / name)]:
        return files
    raise DataError(
        f"{setting}: nothing in {folder} matches {pattern}.", "Correct the pattern, or give the folder itself."
    )
