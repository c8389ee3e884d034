"""Finding the file that goes with another by its name, wherever in the data it lies."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from framework.io.paths import IMAGE_SUFFIXES, fold, name_under, walk
from framework.sources.layout.file_kinds import is_image
from framework.sources.layout.split_words import split_named


def stem_of(path: Path | str) -> str:
    """`a` for `a.jpg`, `a.txt` and `a.jpg.json` alike."""
    stem = Path(path).stem
    return fold(Path(stem).stem if is_image(stem) else stem)


class Namesakes:
    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self._root, self._by_stem = root, defaultdict[str, list[Path]](list)
        for path in files:
            self._by_stem[stem_of(path)].append(path)

    @classmethod
    def images_under(cls, root: Path) -> "Namesakes":
        return cls(root, walk(root, IMAGE_SUFFIXES))

    def named(self, name: Path | str) -> list[Path]:
        return self._by_stem.get(stem_of(name), [])

    def closest(self, path: Path) -> list[Path]:
        """Those whose folders are most like the path's. A file of one split never goes with one of another."""
        split, folders = self._split_of(path), set(path.parent.parts)
        ranks = {
            other: (
                split == self._split_of(other),
                len(folders & set(other.parent.parts)),
                len(os.path.commonpath([path, other])),
            )
            for other in self.named(path)
            if len({split, self._split_of(other)} - {None}) < 2
        }
        best = max(ranks.values(), default=None)
        return [other for other, rank in ranks.items() if rank == best]

    def of(self, path: Path) -> Path | None:
        """None unless there is just one."""
        closest = self.closest(path)
        return closest[0] if len(closest) == 1 else None

    def _split_of(self, path: Path) -> str | None:
        return split_named(name_under(self._root, path.parent))
