"""Memory-mapped cache files that stay as they were, whatever another program does to them during a run.

A plain mapping shows every later write, and kills the process when the file is cut short. Linux lets a reader hold a
lease, which makes any writer wait until the reader has moved to a copy of its own.
"""

import ctypes
import mmap
import os
import signal
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import numpy as np

_POLL_SECONDS = 0.25
_MAP_FIXED = 0x10
_PARSING = threading.Lock()


def mapped_npy(path: Path | str) -> np.memmap:
    """NumPy parses the header as Python, which before 3.11.8 can raise SystemError when two threads do so at once."""
    with _PARSING:
        array: np.memmap = np.load(path, "r", allow_pickle=False)
    return array


def mapped(path: Path, dtype: str) -> np.ndarray:
    """The file's values, read-only. It must not be empty."""
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if _take_lease(file.fileno()):
            arguments = os.dup(file.fileno()), weakref.ref(memory)
            threading.Thread(target=_watch, args=arguments, name="lease", daemon=True).start()
    return np.frombuffer(memory, dtype)


if sys.platform == "linux":
    import fcntl

    def _take_lease(descriptor: int) -> bool:
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, where the usual one kills
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:  # another user's file, or a network's
            return False
        return True

    def _watch(descriptor: int, reference: "weakref.ref[mmap.mmap]") -> None:
        try:
            while reference() is not None and fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
                time.sleep(_POLL_SECONDS)
            if (memory := reference()) is not None:
                _move_to_a_copy(memory)
        finally:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            os.close(descriptor)

else:

    def _take_lease(descriptor: int) -> bool:
        return False


def _move_to_a_copy(memory: mmap.mmap) -> None:
    """At the same address, so that every array and tensor over it stays valid."""
    address, length = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data), ctypes.c_size_t(len(memory))
    with tempfile.TemporaryFile() as copy:
        copy.write(memory)
        copy.flush()
        ctypes.CDLL(None).mmap(
            address, length, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, copy.fileno(), ctypes.c_long(0)
        )
