"""Formats in which one label file speaks of many images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from framework.io.paths import IMAGE_SUFFIXES, expanded, walk
from framework.sources.drafts import DRAFT_LIST
from framework.sources.formats.containers import ContainerSource
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.image_search import finder_for, search_area


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelFileSource(ContainerSource):
    images: str = "auto"
    """The folder that file names start from, under the root or absolute."""

    path_settings = ("root", "images")

    def finder(self, label_file: Path, names: Sequence[str], usual: Path | None = None) -> FilesByStem:
        """`usual` is where the format's own tool puts the images. If they are there, no other place is tried."""
        if usual and self.images == "auto" and names:
            finder = FilesByStem([usual])
            if finder.find(names[0], any_suffix=True).is_file():
                return finder
        return finder_for(label_file, self.folder, names, self.images)

    def watched(self) -> list[Path]:
        """Images that arrive later change which folder the names start from."""
        area = search_area(self.folder) if self.images == "auto" else self.folder / expanded(self.images)
        covered = area == self.accountable_folder()
        return [*super().watched(), *([] if covered else [*walk(area, IMAGE_SUFFIXES), *walk(area / DRAFT_LIST)])]
