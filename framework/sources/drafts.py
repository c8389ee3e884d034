"""The mark on labels that a model drafted: a list of their images, in a folder above those."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from framework.io.paths import fold
from framework.io.text import read_lines
from framework.sources.base import Record
from framework.sources.layout.file_kinds import is_image
from framework.sources.ledger import Ledger

MARK = "model-labelled"
DRAFT_LIST = f"{MARK}.txt"
_HEADING = f"# These images are {MARK}. Delete an image's line once a person has checked its labels."
_DEPTH = 4  # folders above an image in which the list may lie


def write_draft_list(folder: Path, file_names: Iterable[str]) -> None:
    (folder / DRAFT_LIST).write_bytes("".join(f"{line}\n" for line in (_HEADING, *file_names)).encode())


def with_marks(records: Iterable[Record], ledger: Ledger) -> Iterator[Record]:
    """A list decides for the images under it. Without one, the mark is what the label files themselves say."""

    @functools.cache
    def listed_for(folder: str) -> set[str] | None:
        for above in Path(folder, "image").parents[:_DEPTH]:
            if (above / DRAFT_LIST).is_file():
                ledger.use(above / DRAFT_LIST)
                return set(map(_stem, read_lines(above / DRAFT_LIST)))
        return None

    for record in records:
        file = record.files[0] if record.files else ""
        listed = listed_for(file.rpartition(os.sep)[0]) if is_image(file) else None
        yield record if listed is None else dataclasses.replace(record, model_labelled=_stem(file) in listed)


def _stem(file: str) -> str:
    return fold(Path(file).stem)
