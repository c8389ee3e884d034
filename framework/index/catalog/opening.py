"""What a source settles by reading its labels, remembered until a file changes, so that a warm start parses none."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from framework.core.console import noting, say, silenced
from framework.core.errors import DataError
from framework.core.schema import build, build_target, dump, dump_target
from framework.index.catalog.building import cached_catalog, catalog_key, catalog_of, stamp_of_all
from framework.index.catalog.catalog import Catalog
from framework.io.cache import cached_folder, code_version, digest
from framework.io.paths import children, expanded, walk
from framework.sources import Contents, Source
from framework.sources.base import NativeLoader, file_loader
from framework.sources.formats.painted import Painted


@dataclasses.dataclass(frozen=True)
class OpenedSource:
    declared: Source  # with its `auto` settings decided
    reader: Source  # what loads the pixels
    contents: Contents
    key: str | None = None  # of its catalog, where that is known already

    @classmethod
    def afresh(cls, source: Source) -> "OpenedSource":
        declared = source.resolve()
        reader = declared.underlying()
        return cls(declared, reader, reader.contents())

    def catalog(self) -> Catalog:
        catalog = self._catalog()
        for remark in catalog.notes["groups"]:
            say(remark)
        return catalog

    def _catalog(self) -> Catalog:
        if not self.key:
            return catalog_of(self.reader)
        only_loads = type(self.reader) is Source
        return cached_catalog(self.key, self.declared.underlying if only_loads else lambda: self.reader)

    def native_loader(self) -> NativeLoader | None:
        """As the reader's, which for plain files would read the labels just to name its fields."""
        return file_loader(self.contents.fields) if self.reader.loads_plain_files() else self.reader.native_loader()


def open_source(source: Source) -> OpenedSource:
    """A user's own source is always asked afresh, since it may look at anything."""
    if not (key := _key(source)):
        return OpenedSource.afresh(source)
    made: list[OpenedSource] = []
    for _ in range(2):
        folder = cached_folder("index", key, lambda draft: made.append(_open_and_remember(source, draft)))
        if opened := made[0] if made else _recalled(folder):
            return opened
        shutil.rmtree(folder, ignore_errors=True)
    return OpenedSource.afresh(source)


def _key(source: Source) -> str | None:
    """Of the settings and of every file that could sway an `auto`: all under a folder, or all beside a file."""
    if source.root and type(source).__module__.startswith("framework."):
        with contextlib.suppress(DataError):  # `resolve` will say what is missing
            beside = () if _has_own_folder(source) else filter(Path.is_file, children(source.folder))
            files = beside or walk(source.path, empty_folders=True)  # an empty one may name a class
            settings = dump_target(source), getattr(source, "kinds", ()), source.path
            return digest("opened", code_version(), settings, stamp_of_all(files))
    return None


def _has_own_folder(source: Source) -> bool:
    return expanded(source.root).is_dir()


def _stamp_elsewhere(declared: Source) -> str:
    """Of the watched files that the key does not cover."""
    roots: Iterable[Path] = declared.watched()
    if _has_own_folder(declared):
        home = declared.path
        roots = (root for root in roots if not root.is_relative_to(home) or _is_unlisted(root.relative_to(home)))
    return stamp_of_all(path for root in roots for path in walk(root))


def _is_unlisted(relative: Path) -> bool:
    return any(part.startswith(".") for part in relative.parts)  # hidden, or `..`


def _open_and_remember(source: Source, folder: Path) -> OpenedSource:
    with noting() as said:
        declared = source.resolve()
        elsewhere = _stamp_elsewhere(declared)  # before the labels are read, so that no change can slip between
        reader = declared.underlying()
        contents = reader.contents()
    # Painted masks are plain files to all that comes later. Any other handing over is cheap, and is done again.
    is_known = reader is declared or isinstance(reader, Painted)
    key = catalog_key(reader) if is_known else None
    memory = {
        "declared": dump_target(declared),
        "painted": dump(Source(**reader.shared_settings())) if isinstance(reader, Painted) else None,
        "contents": vars(contents) | {"class_ids": list(contents.class_ids.items())},
        "catalog": key,
        "elsewhere": elsewhere,
        "said": [text for text in said if not text.startswith("data: unpacking")],
    }
    (folder / "opened.json").write_text(json.dumps(memory))
    return OpenedSource(declared, reader, contents, key)


def _recalled(folder: Path) -> OpenedSource | None:
    try:
        memory: dict[str, Any] = json.loads((folder / "opened.json").read_text())
        declared = build_target(Source, memory["declared"], "data")
        if _stamp_elsewhere(declared) != memory["elsewhere"]:
            return None
    except (OSError, DataError):
        return None
    for text in memory["said"]:
        say(text)
    own, reader = memory["contents"], declared
    contents = Contents(own["task"], tuple(own["inputs"]), tuple(own["classes"]), dict(own["class_ids"]), own["block"])
    if memory["painted"]:
        reader = build(Source, memory["painted"], "data")
    elif not memory["catalog"]:
        with silenced():
            reader = declared.underlying()
    return OpenedSource(declared, reader, contents, memory["catalog"])
