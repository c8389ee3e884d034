"""Memory-mapped files, read-only. Deleting one does not affect a process that has it mapped."""

import threading
from pathlib import Path

import numpy as np

_PARSING = threading.Lock()


def mapped_npy(path: Path | str) -> np.memmap:
    """NumPy parses the header as Python, which before 3.11.8 can raise SystemError when two threads do so at once."""
    with _PARSING:
        array: np.memmap = np.load(path, "r", allow_pickle=False)
    return array


def mapped(path: Path, dtype: str) -> np.ndarray:
    """The file's values, read-only. It must not be empty."""
    return np.asarray(np.memmap(path, dtype, "r"))
