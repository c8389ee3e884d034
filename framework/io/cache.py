"""Derived data under the user's cache folder. Whatever is deleted or altered there is made again."""

import functools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

from framework.core.console import say
from framework.core.errors import DataError
from framework.io.outputs import SEAL
from framework.io.paths import expanded
from framework.io.storage import NO_ROOM, to_json

VARIABLE = "INTERLOCK_CACHE"
KINDS = ("index", "scan", "frames", "unpacked", "demo", "remote")
_ENTRY = re.compile(r"[0-9a-f]{16}\b")


def cache_root() -> Path:
    return expanded(os.environ.get(VARIABLE) or platformdirs.user_cache_dir("interlock")).resolve()


def digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(to_json(parts).encode())


@functools.cache
def code_version(packages: tuple[str, ...] = ("core", "io", "sources", "index")) -> str:
    """By default, of the packages that read data. An entry that other code made is not used."""
    home = Path(__file__).parents[1]
    files = sorted(path for package in packages for path in (home / package).rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in files))


def file_stamp(path: Path) -> tuple[Path, int, int, int]:
    """What a file's unpacked copy is keyed on. Copying can keep the time of writing, but not that of the change."""
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamp_of(path: str) -> int:
    """A number that any writing to the file changes. It is 0 for a file that is not there."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path per file doubles the time)
    except (OSError, ValueError):
        return 0
    return xxhash.xxh3_64_intdigest(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` writes, made once however many processes ask, and just as `fill` left it."""
    folder = cache_root() / kind / key
    if _is_intact(folder):
        return folder
    draft = folder.with_name(f".{key}.draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{key}.lock")):
            if not _is_intact(folder):
                if (folder / SEAL).exists():
                    say(f"cache: {folder} is damaged, so it is made again.")
                _build(folder, draft, fill)
    except OSError as error:
        full = error.errno in NO_ROOM
        if not full and os.access(folder.parent, os.W_OK):
            raise
        raise DataError(
            f"{'there is no room in' if full else 'cannot write to'} the cache folder {cache_root()}.",
            f"Run `interlock cache --clear`, or set {VARIABLE} to a writable folder with more room.",
        ) from None
    return folder


def _build(folder: Path, draft: Path, fill: Callable[[Path], None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        _flush(draft)
        (draft / SEAL).write_bytes(_seal(draft))
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / SEAL).read_bytes() == _seal(folder)
    except OSError:
        return False


def _seal(folder: Path) -> bytes:
    """Of every file's name and stamp. No program can write to a file and keep its stamp."""
    home = str(folder)
    paths = sorted(f"{parent}/{name}" for parent, _, names in os.walk(home) for name in names if name != SEAL)
    return digest([(path.removeprefix(home), stamp_of(path)) for path in paths]).encode()


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def entries_in(shelf: Path) -> list[Path]:
    """Only what is named by a digest is ever removed, since the user may have pointed the cache at a folder in use."""
    return [path for path in shelf.glob("*") if _ENTRY.match(path.name) and path.is_dir()]


def clear(shelf: Path) -> None:
    for path in shelf.glob("*"):
        if _ENTRY.match(path.name.removeprefix(".")) and path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.name.startswith(".") and _ENTRY.match(path.name[1:]):  # a lock
            path.unlink(missing_ok=True)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
