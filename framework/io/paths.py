"""Listing users' files, and comparing their names."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from framework.io.outputs import users_entries

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_NUMBER = re.compile(r"(\d{1,18})")


def fold(name: str) -> str:
    """A name without the differences that people do not mean: case, outer spaces, how accents are encoded."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def natural_order(name: str) -> list[str | int]:
    """Text and numbers by turns, so two such lists always compare."""
    parts: list[str | int] = list(_NUMBER.split(fold(name)))
    parts[1::2] = map(int, parts[1::2])
    return parts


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
    return map(Path, walk_as_text(root, suffixes, empty_folders))


def walk_as_text(root: Path, suffixes: tuple[str, ...] = ("",), empty_folders: bool = False) -> Iterator[str]:
    """A `Path` costs more to make than its file does to list."""
    if root.is_file():
        if root.name.lower().endswith(suffixes):
            yield str(root)
    else:
        yield from _walk(str(root), suffixes, (os.path.realpath(root),), empty_folders)


def _walk(folder: str, suffixes: tuple[str, ...], above: tuple[str, ...], empty_folders: bool) -> Iterator[str]:
    entries = _entries(folder)
    if empty_folders and not entries:
        yield folder
    for entry in entries:
        if not entry.is_dir():
            if entry.name.lower().endswith(suffixes):
                yield entry.path
        elif (real := os.path.realpath(entry.path)) not in above:  # a link may point back up
            yield from _walk(entry.path, suffixes, (*above, real), empty_folders)


def name_under(root: Path, path: Path) -> str:
    base = root if root.is_dir() else root.parent
    return os.path.relpath(path, base).replace(os.sep, "/")


def expanded(path: object) -> Path:
    """With `~` as the home folder. Unlike `Path.expanduser`, it leaves an unknown `~user` as it is."""
    return Path(os.path.expanduser(str(path)))  # noqa: PTH111
