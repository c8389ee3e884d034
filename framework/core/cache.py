"""Derived data under the user's cache folder. Any of it can be deleted, and is then made again."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

from framework.core.errors import DataError
from framework.core.storage import NO_ROOM, to_json

VARIABLE = "INTERLOCK_CACHE"
KINDS = ("index", "scan", "frames", "unpacked", "demo")


def cache_root() -> Path:
    return Path(os.environ.get(VARIABLE) or platformdirs.user_cache_dir("interlock")).absolute()


def digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(to_json(parts).encode())


def file_stamp(path: Path) -> tuple[Path, int, int, int]:
    """What a file's unpacked copy is keyed on. Copying can keep the time of writing, but not that of the change."""
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` writes, made once however many processes ask, and whole or absent."""
    folder = cache_root() / kind / key
    if folder.is_dir():
        return folder
    draft = folder.with_name(f".{key}.draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{key}.lock")):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    fill(draft)
                    _flush(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        full = error.errno in NO_ROOM
        if not full and os.access(folder.parent, os.W_OK):
            raise
        raise DataError(
            f"{'there is no room in' if full else 'cannot write to'} the cache folder {cache_root()}.",
            f"Run `interlock cache --clear`, or set {VARIABLE} to a writable folder with more room.",
        ) from None
    return folder


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
