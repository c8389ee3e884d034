"""A pass over many records' pixels, on every core. Small records come in stacks, so that NumPy takes them together."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from framework.core.console import progress
from framework.core.parallel import thread_map
from framework.index.catalog.probing import MOST_TOGETHER, VALUES_TOGETHER
from framework.index.pixels.reading import ImageReader, Stacks

Keep = Callable[[np.ndarray, Stacks], None]  # takes records of one size, ascending, and their pixels
Fail = Callable[[int, Exception], None]


def read_all(label: str, reader: ImageReader, records: np.ndarray, keep: Keep, fail: Fail) -> None:
    """Each record goes to `keep` or to `fail`, in some thread."""

    def read(chunk: np.ndarray) -> int:
        if stacks := reader.stacked(chunk):
            keep(chunk, stacks)
            return len(chunk)
        by_size = defaultdict[tuple[object, ...], dict[int, list[np.ndarray]]](dict)
        for record in chunk.tolist():
            try:
                arrays = reader(record)
            except Exception as error:
                fail(record, error)
            else:
                by_size[tuple(pixels.shape for pixels in arrays)][record] = arrays
        for alike in by_size.values():
            keep(np.array(list(alike)), list(map(_stacked, zip(*alike.values(), strict=True))))
        return len(chunk)

    values = reader.catalog.shapes[records].prod(2, np.int64).sum(1).clip(VALUES_TOGETHER // MOST_TOGETHER)
    chunks = np.split(records, np.flatnonzero(np.diff(values.cumsum() // VALUES_TOGETHER)) + 1)
    with progress(label, total=len(records)) as bar:
        for done in thread_map(read, filter(len, chunks), 1):
            bar.update(done)


def _stacked(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)  # a large frame is not copied
