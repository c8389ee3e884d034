"""From the file names in a label file to files, whatever machine the names were written on."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from framework.io.outputs import users_entries
from framework.io.paths import IMAGE_SUFFIXES, fold

_PADDED = re.compile(rf"0+(\d+)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})", re.IGNORECASE)


class Finder:
    """Turns the file names in a label file into paths under the given folders."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._listing = functools.cache(self._list)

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
