"""One pass over a source that makes its catalog. It is repeated only when a file, a setting or the code changes."""

import contextlib
import functools
import inspect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import PIL
import xxhash

from framework.core.capabilities import Capability, has_capability
from framework.core.console import progress
from framework.core.parallel import thread_map
from framework.core.schema import dump_target
from framework.index.catalog.catalog import Catalog
from framework.index.catalog.columns import map_column
from framework.index.catalog.probing import in_chunks, probe_all
from framework.index.catalog.writing import CatalogWriter
from framework.io.cache import cached_folder, code_version, digest, stamp_of
from framework.io.paths import walk_as_text
from framework.sources import Source
from framework.sources.auto.reading import Reading
from framework.sources.layout.guesses import collecting

# A cacheable source leaves these to the index, so one catalog serves all their values.
_APPLIED_LATER = {"range", "channels", "classes", "rename", "mask_values", "mask_coding", "flip_idx"}
_APPLIED_LATER |= {"val_fraction", "split_seed", "folds", "fold", "group_copies", "exclude", "labels_by_position"}


def catalog_of(source: Source) -> Catalog:
    return cached_catalog(key, lambda: source) if (key := catalog_key(source)) else _index_afresh(source)


def catalog_key(source: Source) -> str | None:
    """None for a source that names no file to watch."""
    if not (watched := source.watched()):
        return None
    unread = _APPLIED_LATER if has_capability(source, Capability.CACHEABLE_SETTINGS) else ()
    settings = {key: value for key, value in dump_target(source).items() if key not in unread}
    files = stamp_of_all(path for root in [*watched, *code_files(source)] for path in walk_as_text(root))
    return digest(code_version(), PIL.__version__, settings, files)


def cached_catalog(key: str, reader: Callable[[], Source]) -> Catalog:
    catalog = Catalog(cached_folder("index", key, lambda folder: _write(reader(), folder)))
    # The labels may name files that are not watched, and a disk that failed may work again.
    if next(catalog.touched(), None) is not None or catalog.notes["passing"]:
        shutil.rmtree(catalog.folder, ignore_errors=True)
        catalog = Catalog(cached_folder("index", key, lambda folder: _write(reader(), folder)))
    return catalog


def _index_afresh(source: Source) -> Catalog:
    """No file would tell of a change. The catalog is filed by its content, so later runs share it and its scan."""
    with tempfile.TemporaryDirectory() as fresh:
        _write(source, Path(fresh))
        hashes = [xxhash.xxh3_64_hexdigest(map_column(path, "B").data) for path in sorted(Path(fresh).iterdir())]
        copy = functools.partial(shutil.copytree, fresh, dirs_exist_ok=True)
        return Catalog(cached_folder("index", digest(code_version(), PIL.__version__, hashes), copy))


def code_files(source: Source) -> Iterator[Path]:
    """The modules of a source and of its bases, and those beside them that they import from."""
    for cls in type(source).__mro__[:-1]:
        if home := _file_of(cls):
            imported = map(_file_of, vars(inspect.getmodule(cls) or cls).values())
            yield from sorted({home, *(path for path in imported if path and path.parent == home.parent)})


def _file_of(code: object) -> Path | None:
    with contextlib.suppress(TypeError, OSError):  # a plain value, or a class from a notebook
        return Path(inspect.getfile(code))  # type: ignore[arg-type]
    return None


def stamp_of_all(paths: Iterable[Path | str]) -> str:
    hasher = xxhash.xxh3_64()
    for path in map(str, paths):
        hasher.update(os.fsencode(f"{path} {stamp_of(path)}"))
    return hasher.hexdigest()


def _write(source: Source, folder: Path) -> None:
    with collecting() as guesses:
        contents = source.contents()
        writer, reading = CatalogWriter(folder, contents, source.common("group_by")), Reading(source)
        chunks = in_chunks(source, progress("index", reading.records()))
        for probes in thread_map(functools.partial(probe_all, source, contents), chunks, 1):
            writer.add(probes)
    writer.close(reading.account().remarks, guesses)
