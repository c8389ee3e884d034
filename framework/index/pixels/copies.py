"""Which records show the same image. Thumbnails propose a few neighbours each, and the pixels decide."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from framework.core.components import joined
from framework.core.console import progress
from framework.core.errors import RecordError
from framework.core.parallel import thread_map
from framework.index.catalog.catalog import Flag
from framework.index.pixels.likeness import are_copies, thumbnail, turned
from framework.index.pixels.reading import ImageReader
from framework.index.pixels.thumbnails import Thumbnails
from framework.io import images
from framework.io.cache import cached_folder, digest


def originals(reader: ImageReader, near: bool) -> np.ndarray:
    """For each record, the first that shows the same image. `near` takes in re-saved and augmented copies."""
    hashes, readable = reader.catalog.pixel_hashes, np.flatnonzero(~reader.catalog.flagged(Flag.UNREADABLE))
    _, first, inverse = np.unique(hashes[readable], return_index=True, return_inverse=True)
    exact = np.arange(len(hashes), dtype=np.int32)
    exact[readable] = readable[first[inverse]]
    if not near:
        return exact

    def fill(folder: Path) -> None:
        np.save(folder / "pairs.npy", _near_copies(reader, readable[first]))

    pairs = np.load(cached_folder("scan", digest("copies", reader.key), fill) / "pairs.npy")
    return np.asarray(joined(len(exact), pairs)[exact])


def copies_of_earlier(reader: ImageReader, earlier: Thumbnails, files: Sequence[str]) -> np.ndarray:
    """Rows of (record, earlier image). A fixed camera's thumbnails are all alike, so a file that is left decides."""
    field = reader.fields[0]

    def is_copy(row: list[int]) -> bool:
        record, other, turn = row
        if not Path(files[other]).is_file():
            return True
        try:
            pixels = images.decode(Path(files[other]).read_bytes(), channels=field.channels)
            pixels, here = images.conform(pixels, field.channels, field.dtype), reader(record)[0]
        except (RecordError, OSError):
            return True
        has_changed = abs(np.array(thumbnail(pixels)[1]) - earlier.cells[other]).max() > 1
        return has_changed or are_copies(here, turned(pixels, turn))

    rows = np.unique(Thumbnails.of(reader).copies_in(earlier), axis=0)
    return np.asarray(rows[np.fromiter(thread_map(is_copy, rows.tolist()), bool), :2])


def _near_copies(reader: ImageReader, records: np.ndarray) -> np.ndarray:
    def inputs(record: int) -> list[np.ndarray]:
        return [pixels for pixels, field in zip(reader(record), reader.fields, strict=True) if field.role == "input"]

    def confirmed(rows: list[list[int]]) -> list[tuple[int, int]]:
        try:
            first = inputs(rows[0][0])
            return [
                (record, other)
                for record, other, turn in rows
                if all(are_copies(a, turned(b, turn)) for a, b in zip(first, inputs(other), strict=True))
            ]
        except (RecordError, OSError):  # it went since the scan, and the step that meets it will say so
            return []

    candidates = map(np.ndarray.tolist, Thumbnails.of(reader).candidates(records))
    by_record = (list(rows) for _, rows in itertools.groupby(candidates, lambda row: row[0]))
    found = itertools.chain.from_iterable(progress("copies", thread_map(confirmed, by_record)))
    return np.array(list(found), np.int32).reshape(-1, 2)
