"""Finding users' files, whatever machine their names were written on."""

import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from framework.core.outputs import users_entries

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_PADDED = re.compile(rf"0+(\d+)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})", re.IGNORECASE)
_SPLIT_WORDS = {"train": "train", "training": "train", "trainval": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val")
_RUN_TOGETHER = ("set", "data", "dataset", "images", "imgs")  # as in `testset`
_SPLIT_WORDS = {word + noun: split for word, split in _SPLIT_WORDS.items() for noun in ("", *_RUN_TOGETHER)}
_SPLIT_WORDS |= dict.fromkeys(("validate", "evaluation"), "val")


def fold(name: str) -> str:
    """A name without the differences that people do not mean: case, outer spaces, how accents are encoded."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def natural_order(name: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", fold(name))]


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    return sorted(users_entries(folder), key=lambda entry: entry.name)


def children(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder)]


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that is in the folder, in any letter case."""
    present = {fold(entry.name): entry.path for entry in _entries(folder)}
    return next((Path(present[fold(name)]) for name in names if fold(name) in present), None)


def walk(root: Path, suffixes: tuple[str, ...] = ("",), empty_folders: bool = False) -> Iterator[Path]:
    """Files under a folder in a stable order, without operating-system litter or Interlock's own outputs."""
    if root.is_file():
        if root.name.lower().endswith(suffixes):
            yield root
    else:
        yield from _walk(str(root), suffixes, (os.path.realpath(root),), empty_folders)


def _walk(folder: str, suffixes: tuple[str, ...], above: tuple[str, ...], empty_folders: bool) -> Iterator[Path]:
    entries = _entries(folder)
    if empty_folders and not entries:
        yield Path(folder)
    for entry in entries:
        if not entry.is_dir():
            if entry.name.lower().endswith(suffixes):
                yield Path(entry.path)
        elif (real := os.path.realpath(entry.path)) not in above:  # a link may point back up
            yield from _walk(entry.path, suffixes, (*above, real), empty_folders)


def name_under(root: Path, path: Path) -> str:
    base = root if root.is_dir() else root.parent
    return os.path.relpath(path, base).replace(os.sep, "/")


def split_named(text: str) -> str | None:
    """The split that a file or folder name speaks of, as in `instances_val2017.json`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def without_split_words(name: str) -> str:
    """`images` for `train_images`. A name without any is left as it is."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    kept = [word for word in words if not split_named(word)]
    return name if kept == words else "_".join(filter(None, kept))


def split_of(root: Path, path: Path) -> str:
    """A lone file is training data whatever its name; in a folder, the path says."""
    return "train" if root.is_file() else split_named(name_under(root, path)) or "train"


def split_of_image(root: Path, path: Path) -> str:
    """The folders say, and not a word in the name, as in `test_tube_1.jpg`."""
    return split_of(root, path.parent)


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
        names = [entry.name for entry in _entries(folder)]
        # A table's id 7 stands for 007.png. No name holds a slash, so these keys clash with none.
        padded = [(f"/{match[1]}", name) for name in names if (match := _PADDED.fullmatch(name))]
        uses = Counter(key for key, _ in padded)
        by_number = {key: name for key, name in padded if uses[key] == 1}
        return by_number | {fold(name): name for name in names} | {name: name for name in names}


def expanded(path: object) -> Path:
    """With `~` as the home folder. Unlike `Path.expanduser`, it leaves an unknown `~user` as it is."""
    return Path(os.path.expanduser(str(path)))  # noqa: PTH111
