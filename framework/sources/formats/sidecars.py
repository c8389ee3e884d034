"""Formats with a label file for each image."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from framework.core.errors import DataError, first_line
from framework.io.paths import name_under, walk
from framework.sources.base import Record
from framework.sources.formats.outlines import OutlineSource
from framework.sources.layout.file_kinds import kind_of
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.split_words import split_of_image

MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError)


def why_malformed(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else f"it is malformed: {error}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SidecarSource(OutlineSource):
    kind: ClassVar[str]
    suffix: ClassVar[str]

    def labels(self, path: Path) -> tuple[str | None, Mapping[str, Any]]:
        """The image's name as the file has it, if it does, and the `Record` fields that it gives."""
        raise NotImplementedError

    def label_files(self) -> list[Path]:
        """Beside those of this format, an empty or damaged file counts too."""
        files = list(walk(self.folder, (self.suffix,)))
        known = {path for path in files if kind_of(path) == self.kind}
        homes = {path.parent for path in known}
        return [path for path in files if path in known or (path.parent in homes and self._images.named(path))]

    def records(self) -> Iterator[Record]:
        files = self.label_files()
        if not files:
            raise self.not_found(f"{self.kind} label files ({self.suffix})")
        self.ledger.use(*files)
        records = list(map(self._record, files))
        lone = len({record.split for record in records}) == 1
        return (dataclasses.replace(record, split="train") if lone else record for record in records)

    def _record(self, path: Path) -> Record:
        image, split = self._images.of(path), split_of_image(self.folder, path)
        try:
            written, labels = self.labels(path)
        except (DataError, *MALFORMED) as error:
            reason = first_line(error).rstrip(".") if isinstance(error, DataError) else why_malformed(error)
            return Record(name_under(self.folder, image or path), split, problem=f"{path.name}: {reason}")
        # The stem is trusted first, since renaming files leaves the name inside them stale.
        image = image or FilesByStem([path.parent]).find(written or f"{path.stem}.png", any_suffix=True)
        image = image if image.exists() else self._images.of(path.with_name(image.name)) or image
        split = split if split != "train" else split_of_image(self.folder, image)
        return Record(name_under(self.folder, image), split, (str(image),), **labels)

    def watched(self) -> list[Path]:
        return [self.folder]

    @functools.cached_property
    def _images(self) -> FilesByStem:
        return FilesByStem([self.folder])
