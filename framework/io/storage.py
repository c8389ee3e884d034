"""The one writer of outputs. Its files survive a kill, and its JSON suits every parser."""

import contextlib
import errno
import json
import math
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np

from framework.io import outputs

DRAFTS = ".interlock-*.tmp"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Where to make a file or folder that then becomes `path`. Readers see the old one or the whole new one."""
    outputs.refuse_foreign(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        yield draft
        outputs.note_written(path, draft)
        if path.is_dir():
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    with drafting(path) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def shared_writer(path: Path) -> Iterator[Callable[[int, memoryview], None]]:
    """Any thread may write at any offset. The disk takes it meanwhile, which leaves a last `fsync` little to do."""
    with path.open("wb") as file, ThreadPoolExecutor(1) as disk:
        turn, flushes = threading.Lock(), [disk.submit(os.fsync, file.fileno())]

        def write(offset: int, content: memoryview) -> None:
            with turn:
                file.seek(offset)
                file.write(content)
                if flushes[0].done():
                    flushes[0].result()
                    flushes[0] = disk.submit(os.fsync, file.fileno())

        yield write
        flushes[0].result()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def copy_file(source: Path, path: Path) -> None:
    with drafting(path) as draft:
        shutil.copyfile(source, draft)


def write_json(path: Path, document: Any) -> None:
    write_text(path, to_json(document, indent=2) + "\n")


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def to_json(document: Any, indent: int | None = None) -> str:
    separators = None if indent else (",", ":")
    return json.dumps(plain(document), indent=indent, separators=separators, allow_nan=False)


def plain(value: Any) -> Any:
    """Built-in types only. JSON has no NaN or infinity, so those become the strings "nan" and "inf"."""
    if type(value) in (int, str) or (type(value) is float and math.isfinite(value)):  # most of each step's line
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Path) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
