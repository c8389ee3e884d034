from collections.abc import Iterable
from pathlib import Path

from framework.sources.layout.files_by_stem import FilesByStem


class Namesakes(FilesByStem):
    def __init__(self, root: Path, files: Iterable[Path] | None = None) -> None:
        super().__init__([root], files)

    @classmethod
    def images_under(cls, root: Path) -> "Namesakes":
        return cls(root)
