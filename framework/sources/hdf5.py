"""HDF5."""

import contextlib
import dataclasses
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from framework.sources.array_layout import Arrays
from framework.sources.arrays import ArraySource


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hdf5(ArraySource):
    """One file, a file per split, or a folder with a batch per file. Compressed files are read along their chunks."""

    def is_container(self, path: Path) -> bool:
        return path.suffix.lower() in (".h5", ".hdf5", ".hdf", ".he5")

    def open(self, path: Path) -> Arrays:
        import h5py

        arrays: Arrays = {}

        def note(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                arrays[name] = item

        try:
            file = h5py.File(path, "r", locking=False)  # network file systems often have no locks
        except OSError:  # HDF5 refuses that if this process, a notebook say, already has the file open with one
            file = h5py.File(path, "r")
        file.visititems(note)  # it closes with its last dataset
        return arrays

    def read_block(self, array: Any, start: int) -> np.ndarray:
        """h5py inflates under one global lock. A chunk of whole rows is inflated here instead, on every core."""
        from h5py._objects import phil

        if array.chunks != (self.block, *array.shape[1:]) or array.dtype.kind not in "uif":
            return super().read_block(array, start)
        if array.compression == "gzip" and array.id.get_create_plist().get_nfilters() == 1:
            with contextlib.suppress(OSError, RuntimeError, ValueError, zlib.error):  # then h5py says what is wrong
                with phil:  # HDF5 is not thread-safe, and this call alone does not take h5py's lock by itself
                    skipped_filters, packed = array.id.read_direct_chunk((start,) + (0,) * (array.ndim - 1))
                if not skipped_filters:
                    content = zlib.decompress(packed, bufsize=math.prod(array.chunks) * array.dtype.itemsize)
                    return np.frombuffer(content, array.dtype).reshape(array.chunks)
        return super().read_block(array, start)
