"""The one reading that the index takes from a source. It is cached, so that a warm start parses no labels."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from framework.core.capabilities import Capability, has_capability
from framework.core.console import noting, say, silenced
from framework.core.errors import DataError
from framework.core.keypoints import KeypointLayout
from framework.core.schema import build, build_target, dump, dump_target
from framework.index.catalog.building import cached_catalog, catalog_key, catalog_of, code_files, stamp_of_all
from framework.index.catalog.catalog import Catalog
from framework.io.cache import cached_folder, code_version, digest
from framework.io.paths import children, expanded, walk_as_text
from framework.sources import Contents, Source
from framework.sources.base import NativeLoader, file_loader
from framework.sources.formats.painted import Painted
from framework.sources.layout.guesses import Guess, collecting


@dataclasses.dataclass(frozen=True)
class OpenedSource:
    declared: Source  # with its `auto` settings decided
    reader: Source  # what loads the pixels
    contents: Contents
    guesses: list[Guess]
    key: str | None = None  # of its catalog, where that is known already

    def native_loader(self) -> NativeLoader | None:
        """As the reader's, which for plain files would read the labels just to name its fields."""
        return file_loader(self.contents.fields) if self.reader.loads_plain_files() else self.reader.native_loader()


def read_source(source: Source) -> tuple[OpenedSource, Catalog]:
    """All that the index learns from a source, which it then calls only to load a record."""
    opened = open_source(source)
    only_loads = type(opened.reader) is Source
    reader = opened.declared.underlying if only_loads else lambda: opened.reader
    catalog = cached_catalog(opened.key, reader) if opened.key else catalog_of(opened.reader)
    later = [Guess(*entry) for entry in catalog.notes["guesses"]]
    guesses = opened.guesses + [guess for guess in later if guess not in opened.guesses]
    for line in [*(f"data: {guess}." for guess in guesses), *catalog.notes["groups"]]:
        say(line)
    return dataclasses.replace(opened, guesses=guesses), catalog


def open_source(source: Source) -> OpenedSource:
    """A source that is not declared cacheable is always asked afresh, since it may look at anything."""
    if not (key := _key(source)):
        return _open(source)[0]
    made: list[OpenedSource] = []
    for _ in range(2):
        folder = cached_folder("index", key, lambda draft: made.append(_open_and_remember(source, draft)))
        if opened := made[0] if made else _recalled(folder):
            return opened
        shutil.rmtree(folder, ignore_errors=True)
    return _open(source)[0]


def _key(source: Source) -> str | None:
    """Of the settings and of every file that could sway an `auto`: all under a folder, or all beside a file."""
    if source.root and has_capability(source, Capability.CACHEABLE_SETTINGS):
        with contextlib.suppress(DataError):  # `resolve` will say what is missing
            beside = () if _has_own_folder(source) else filter(Path.is_file, children(source.folder))
            files = beside or walk_as_text(source.path, empty_folders=True)  # an empty one may name a class
            settings = dump_target(source), getattr(source, "kinds", ()), source.path
            return digest("opened", code_version(), settings, stamp_of_all(files), stamp_of_all(code_files(source)))
    return None


def _has_own_folder(source: Source) -> bool:
    return expanded(source.root).is_dir()


def _stamp_elsewhere(declared: Source) -> str:
    """Of the watched files that the key does not cover."""
    roots: Iterable[Path] = declared.watched()
    if _has_own_folder(declared):
        home = declared.path
        roots = (root for root in roots if not root.is_relative_to(home) or _is_unlisted(root.relative_to(home)))
    return stamp_of_all(path for root in roots for path in walk_as_text(root))


def _is_unlisted(relative: Path) -> bool:
    return any(part.startswith(".") for part in relative.parts)  # hidden, or `..`


def _open(source: Source, stamp: Callable[[Source], str] = lambda _: "") -> tuple[OpenedSource, str]:
    with collecting() as guesses:
        declared = source.resolve()
        before = stamp(declared)  # before the labels are read, so that no change can slip between
        reader = declared.underlying()
        return OpenedSource(declared, reader, reader.contents(), guesses), before


def _open_and_remember(source: Source, folder: Path) -> OpenedSource:
    with noting() as said:
        opened, elsewhere = _open(source, _stamp_elsewhere)
    declared, reader, contents = opened.declared, opened.reader, opened.contents
    # Painted masks are plain files to all that comes later. Any other handing over is cheap, and is done again.
    is_known = reader is declared or isinstance(reader, Painted)
    key = catalog_key(reader) if is_known else None
    nested = {"class_ids": list(contents.class_ids.items()), "keypoints": vars(contents.keypoints)}
    memory = {
        "declared": dump_target(declared),
        "painted": dump(Source(**reader.shared_settings())) if isinstance(reader, Painted) else None,
        "contents": vars(contents) | nested,
        "guesses": list(map(dataclasses.astuple, opened.guesses)),
        "catalog": key,
        "elsewhere": elsewhere,
        "said": [text for text in said if not text.startswith("data: unpacking")],
    }
    (folder / "opened.json").write_text(json.dumps(memory))
    return dataclasses.replace(opened, key=key)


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
    (task, inputs, classes, class_ids, block, keypoints), reader = memory["contents"].values(), declared
    layout = KeypointLayout.named(keypoints.pop("names")).with_details(**keypoints)
    contents = Contents(task, tuple(inputs), tuple(classes), dict(class_ids), block, layout)
    if memory["painted"]:
        reader = build(Source, memory["painted"], "data")
    elif not memory["catalog"]:
        with silenced():
            reader = declared.underlying()
    return OpenedSource(declared, reader, contents, [Guess(*entry) for entry in memory["guesses"]], memory["catalog"])
