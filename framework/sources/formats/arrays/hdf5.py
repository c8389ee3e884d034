"""HDF5."""

import contextlib
import dataclasses
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.sources.formats.arrays.base import ArraySource
from framework.sources.formats.arrays.layout import Arrays

_MOST_SEARCHED = 64  # files, for links between them


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Hdf5(ArraySource):
    """One file, a file per split, or a folder with a batch per file. Compressed files are read along their chunks."""

    def is_container(self, path: Path) -> bool:
        return path.suffix.lower() in (".h5", ".hdf5", ".hdf", ".he5")

    def open(self, path: Path) -> Arrays:
        import h5py

        try:
            file = h5py.File(path, "r", locking=False)  # network file systems often have no locks
        except OSError:  # HDF5 refuses that if this process, a notebook say, already has the file open with one
            file = h5py.File(path, "r")
        # The file closes with its last dataset.
        found = list(_datasets(file))
        # A link within the file gives an array a second name, and the shorter one is meant for readers.
        names = {array.id: name for name, array in sorted(found, key=lambda item: -item[0].count("/"))}
        arrays = {name: array for name, array in found if names[array.id] == name}
        for name, array in arrays.items():
            _refuse_missing_sources(name, array)
        return arrays

    def watched(self) -> list[Path]:
        """Links and virtual datasets lead to other files."""
        linked = [file for path in self.files() for file in self._linked_from(path)]
        return [*super().watched(), *dict.fromkeys(linked)]

    def files(self) -> dict[Path, str]:
        """A file that another one links to is a part of that one."""
        files = super().files()
        if self.splits or not 1 < len(files) <= _MOST_SEARCHED:
            return files
        parts = {file for path in files for file in set(self._linked_from(path)) - {path.resolve()}}
        self.ledger.use(*(path for path in files if path.resolve() in parts))
        kept = {path: split for path, split in files.items() if path.resolve() not in parts} or files
        return kept if len(set(kept.values())) > 1 else dict.fromkeys(kept, "train")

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

    def _linked_from(self, path: Path) -> list[Path]:
        """The files that hold its arrays, which may include itself."""
        try:
            return [file for array in self.open(path).values() for file in _files_of(array)]
        except (OSError, ValueError, KeyError, RuntimeError):  # the scan names the file
            return []


def _datasets(group: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """h5py's `visititems` would pass over links."""
    import h5py

    for name in sorted(group):
        link = group.get(name, getlink=True)
        if (item := group.get(name)) is None:
            raise ValueError(f"{name} is a link to {getattr(link, 'filename', '')}:{link.path}, which is not there")
        if isinstance(item, h5py.Group) and item not in (*above, group):
            yield from ((f"{name}/{inner}", array) for inner, array in _datasets(item, (*above, group)))
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            yield name, item


def _files_of(array: Any) -> list[Path]:
    home = Path(array.file.filename).resolve()
    sources = array.virtual_sources() if array.is_virtual else ()
    return [home, *(_source_file(home, source.file_name) for source in sources)]


def _source_file(home: Path, name: str) -> Path:
    """HDF5 looks where the name says, and then beside the file."""
    options = [home] if name == "." else [home.parent / name, Path(name), home.with_name(Path(name).name)]
    return next(filter(Path.is_file, options), options[0]).resolve()


def _refuse_missing_sources(name: str, array: Any) -> None:
    """HDF5 would read their rows as zeros."""
    import h5py

    if not array.is_virtual:
        return
    for source in array.virtual_sources():
        path = _source_file(Path(array.file.filename).resolve(), source.file_name)
        with contextlib.ExitStack() as stack:
            file = (
                array.file
                if source.file_name == "."
                else path.is_file() and stack.enter_context(h5py.File(path, "r", locking=False))
            )
            if not file or source.dset_name not in file:
                raise ValueError(
                    f"the virtual dataset {name} takes rows from {path}:{source.dset_name}, which is not there"
                )
