"""From a name to the files that it stands for, whatever machine it was written on and wherever they lie."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from framework.io.outputs import users_entries
from framework.io.paths import IMAGE_SUFFIXES, fold, name_under, walk
from framework.sources.layout.file_kinds import is_image
from framework.sources.layout.split_words import split_named

_PADDED = re.compile(rf"0+(\d+)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})", re.IGNORECASE)


def stem_of(path: Path | str) -> str:
    """`a` for `a.jpg`, `a.txt` and `a.jpg.json` alike."""
    stem = Path(path).stem
    return fold(Path(stem).stem if is_image(stem) else stem)


class FilesByStem:
    """`find` follows a written path from the folders. The rest go by the stem alone, among `files`, which are
    by default the images under the first folder. Nothing is listed before it is needed."""

    def __init__(self, folders: Iterable[Path], files: Iterable[Path] | None = None) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._files = walk(self._folders[0], IMAGE_SUFFIXES) if files is None else files
        self._listing = functools.cache(self._list)

    def named(self, name: Path | str) -> list[Path]:
        return self._by_stem.get(stem_of(name), [])

    def sharing_folders(self, path: Path) -> list[Path]:
        """Those of the path's stem that share most of its folders' names."""
        shared = {other: _shared_folders(path, other) for other in self.named(path)}
        most = max(shared.values(), default=0)
        return [other for other, number in shared.items() if number == most]

    def closest(self, path: Path) -> list[Path]:
        """As `sharing_folders`, for a file that is here. A file of one split never goes with one of another."""
        split, ranks = self._split_of(path), {}
        for other in self.named(path):
            splits = {split, self._split_of(other)}
            if len(splits - {None}) < 2:
                ranks[other] = len(splits) == 1, _shared_folders(path, other), len(os.path.commonpath([path, other]))
        best = max(ranks.values(), default=None)
        return [other for other, rank in ranks.items() if rank == best]

    def of(self, path: Path) -> Path | None:
        """The closest, if there is just one."""
        closest = self.closest(path)
        return closest[0] if len(closest) == 1 else None

    def find(self, written: str, any_suffix: bool = False) -> Path:
        """The file, or where it should have been."""
        text = written.strip().replace("\\", "/").replace("\0", "")
        text = re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text)  # half a character can be in no file's name
        parts = [part for part in text.split("/") if part not in ("", ".")]
        absolute = bool(re.match(r"/|[A-Za-z]:/", text))
        # A path from another machine keeps its tail. A relative one may only lose folders that are not here,
        # or a missing train/7.png would be answered with some other 7.png.
        for start in range(len(parts)):
            for folder in self._folders:
                if found := self._descend(folder, parts[start:], any_suffix):
                    return found
            if start == 0 and absolute and os.path.isfile(text):  # noqa: PTH113 (Path raises on an overlong name)
                return Path(text)
            for folder in self._folders:
                if parts[start:-1] and ".." not in parts[start:] and self._descend(folder, parts[start:-1], False):
                    return folder.joinpath(*parts[start:])
        return Path(text) if absolute else self._folders[0].joinpath(*parts)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in self._files:
            by_stem[stem_of(path)].append(path)
        return by_stem

    def _split_of(self, path: Path) -> str | None:
        return split_named(name_under(self._folders[0], path.parent))

    def _descend(self, folder: Path, parts: list[str], any_suffix: bool) -> Path | None:
        for depth, part in enumerate(parts, 1):
            if part == "..":
                folder = folder.parent
                continue
            listing = self._listing(folder)
            spellings = [part, fold(part)]
            if any_suffix and depth == len(parts):
                spellings += [fold(part) + suffix for suffix in IMAGE_SUFFIXES] + [f"/{part}"]
            name = next((listing[spelling] for spelling in spellings if spelling in listing), None)
            if name is None:
                return None
            folder = folder / name
        return folder

    @staticmethod
    def _list(folder: Path) -> dict[str, str]:
        names = sorted(entry.name for entry in users_entries(folder))
        # A table's id 7 stands for 007.png. No name holds a slash, so these keys clash with none.
        padded = [(f"/{match[1]}", name) for name in names if (match := _PADDED.fullmatch(name))]
        uses = Counter(key for key, _ in padded)
        by_number = {key: name for key, name in padded if uses[key] == 1}
        return by_number | {fold(name): name for name in names} | {name: name for name in names}


def _shared_folders(one: Path, other: Path) -> int:
    return len(set(one.parent.parts) & set(other.parent.parts))
