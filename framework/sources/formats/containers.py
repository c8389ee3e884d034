"""Sources whose records, or whose labels, lie inside files, any number to a file."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from framework.core.console import say
from framework.core.errors import DataError
from framework.io.paths import name_under, walk
from framework.sources.base import Record, Source
from framework.sources.layout.file_kinds import is_image
from framework.sources.layout.split_words import split_named, split_of
from framework.sources.layout.splitting import LIST_SUFFIXES, UNLISTED, matching


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContainerSource(Source):
    """`root` is a file, a folder, or a pattern such as `shards/train-*`."""

    keeps_ledger = True

    def is_container(self, path: Path) -> bool:
        raise NotImplementedError

    def resolve(self) -> Self:
        if not self.splits and any(self._split_of(path) != split for path, split in self.files().items()):
            say("data: there is only one split, so it is the training data, whatever its name.")
        return dataclasses.replace(self, root=str(self.path / self._pattern))

    def files(self) -> dict[Path, str]:
        """Each container with its split."""
        if self.splits and not self.record_splits():
            return self._chosen
        root = self.path  # each look at it asks the disk
        candidates = matching(self.folder, self._pattern, "data.root") if self._pattern else list(walk(root))
        found = {path: self._split_of(path) for path in candidates if path == root or self.is_container(path)}
        if not found:
            raise self.not_found(f"{type(self).__name__} files")
        return found if len(set(found.values())) > 1 else dict.fromkeys(found, "train")

    def first_files(self) -> list[Path]:
        """The containers, those of train first."""
        files = self.files()
        return sorted(files, key=lambda path: files[path] != "train")

    def record_splits(self) -> dict[str, str]:
        """`splits` names containers, unless it names images or lists of them."""
        picks = any(map(is_image, self._chosen)) or all(path.suffix in LIST_SUFFIXES for path in self._chosen)
        return self.splits if picks and not any(map(self.is_container, self._chosen)) else {}

    def accountable_folder(self) -> Path | None:
        return None if self._pattern or self.splits else super().accountable_folder()

    def watched(self) -> list[Path]:
        return [*self.files(), *self._chosen, *filter(None, [self.accountable_folder()])]

    def name_of(self, path: Path) -> str:
        return name_under(self.folder, path)

    def records_by_file(
        self, read: Callable[[Path, str], Iterator[Record]], files: dict[Path, str]
    ) -> Iterator[Record]:
        """For label files, of which people keep copies, and one of all labels beside those of each split."""
        self.ledger.use(*files)
        if self.splits or len(files) == 1:
            return (record for path, split in files.items() for record in read(path, split))
        named = [path for path in files if split_named(self.name_of(path).lower().replace("trainval", ""))]
        if len(named) in (0, len(files)):
            return self._without_copies((path, read(path, split)) for path, split in files.items())
        parts = {path: list(read(path, self._split_of(path))) for path in named}
        taken = {record.name for records in parts.values() for record in records}
        has_train = any(self._split_of(path) == "train" for path in named)
        for path in (path for path in files if path not in named):
            parts[path] = records = list(read(path, files[path]))
            if repeated := sum(record.name in taken for record in records):
                say(f"data: {path.name} repeats {repeated:,} records of the splits' own files, which decide.")
                rest = UNLISTED if has_train and 2 * repeated > len(records) else files[path]
                parts[path] = [
                    dataclasses.replace(record, split=rest) for record in records if record.name not in taken
                ]
        return self._without_copies((path, parts[path]) for path in files)

    def _split_of(self, path: Path) -> str:
        return split_of(self.path, path)

    def _without_copies(self, by_file: Iterable[tuple[Path, Iterable[Record]]]) -> Iterator[Record]:
        origins: dict[int, Path] = {}
        for path, records in by_file:
            copies = 0
            for record in records:
                if origins.setdefault(hash((record.name, record.split, record.labels_as_text())), path) == path:
                    yield record
                else:
                    copies += 1
            if copies:
                say(f"data: {path.name} repeats {copies:,} records of another file, which are read once.")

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

    @functools.cached_property
    def _chosen(self) -> dict[Path, str]:
        return {
            path: split
            for split, pattern in self.splits.items()
            for path in matching(self.folder, pattern, f"data.splits.{split}")
        }

    @property
    def _pattern(self) -> str:
        """The part of the root from its first wildcard on."""
        wild = re.search(r"[^/]*[*?].*", self.root or "")
        return wild[0] if wild and not Path(str(self.root)).exists() else ""
