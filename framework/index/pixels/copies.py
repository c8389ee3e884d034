"""Which records show the same image. Thumbnails propose a few neighbours each, and the pixels decide."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from framework.core.components import joined
from framework.core.console import progress
from framework.core.errors import RecordError
from framework.core.parallel import thread_map
from framework.index.catalog.catalog import Flag
from framework.index.pixels.likeness import Picture, are_copies, thumbnails_of
from framework.index.pixels.reading import ImageReader
from framework.index.pixels.thumbnails import Thumbnails
from framework.io import images
from framework.io.cache import cached_folder, digest

_KEPT_VALUES, _MOST_KEPT = 64 << 20, 256  # of the pictures that stay decoded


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
        has_changed = abs(thumbnails_of(pixels[None])[1].astype(int) - earlier.cells[other]).max() > 1
        return has_changed or are_copies(Picture.of(here), Picture.of(pixels).turned(turn))

    rows = np.unique(Thumbnails.of(reader).copies_in(earlier), axis=0)
    return np.asarray(rows[np.fromiter(thread_map(is_copy, rows.tolist()), bool), :2])


def _near_copies(reader: ImageReader, records: np.ndarray) -> np.ndarray:
    largest = int(reader.catalog.shapes.prod(2, np.int64).sum(1).max())

    # A frame is held against several others, which mostly lie near it.
    @functools.lru_cache(min(_KEPT_VALUES // max(largest, 1), _MOST_KEPT))
    def inputs(record: int) -> list[Picture]:
        fields = zip(reader(record), reader.fields, strict=True)
        return [Picture.of(pixels) for pixels, field in fields if field.role == "input"]

    def confirmed(rows: list[list[int]]) -> list[tuple[int, int]]:
        try:
            first = inputs(rows[0][0])
            return [
                (record, other)
                for record, other, turn in rows
                if all(are_copies(a, b.turned(turn)) for a, b in zip(first, inputs(other), strict=True))
            ]
        except (RecordError, OSError):  # it went since the scan, and the step that meets it will say so
            return []

    candidates = map(np.ndarray.tolist, Thumbnails.of(reader).candidates(records))
    by_record = (list(rows) for _, rows in itertools.groupby(candidates, lambda row: row[0]))
    with threadpool_limits(1, "blas"):  # every core has a pair of its own
        found = list(itertools.chain.from_iterable(progress("copies", thread_map(confirmed, by_record))))
    return np.array(found, np.int32).reshape(-1, 2)
