"""The object table: a row for each labelled object, in the order of the records."""

import dataclasses
import enum
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

POINT_COLUMNS = {"outlines": 3, "keypoints": 3, "corners": 2}  # and the numbers of one point
RAGGED_COLUMNS = (*POINT_COLUMNS, "run_lengths")


class Ignored(enum.IntFlag):
    """The kinds of region that are ignored in training and evaluation."""

    CROWD = 1  # set along with the next two
    DIFFICULT = 2  # a single object, which excuses only a detection that matches it
    DONT_CARE = 4  # excuses detections of every class
    BY_NAME = 8  # labelled `__ignore__`, which is `DONT_CARE` unless the config makes it a class


@dataclasses.dataclass(frozen=True)
class Ragged:
    """A column with any number of values in a row. Empty rows take no space."""

    values: np.ndarray  # end to end
    rows: np.ndarray  # those that are not empty, ascending
    starts: np.ndarray  # of each of those in `values`, and where the last ends

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[slice(*self.bounds(row))]

    def bounds(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Where each of these rows starts and ends in `values`."""
        return self.starts[self.rows.searchsorted(rows)], self.starts[self.rows.searchsorted(rows, "right")]

    def value_rows(self) -> np.ndarray:
        return self.rows.repeat(np.diff(self.starts))

    def between(self, start: int, stop: int) -> "Ragged":
        first, last = self.rows.searchsorted([start, stop])
        starts = self.starts[first : last + 1]
        return Ragged(self.values[starts[0] : starts[-1]], self.rows[first:last] - start, starts - starts[0])

    @staticmethod
    def joined(parts: Sequence["Ragged"], first_rows: Sequence[int]) -> "Ragged":
        rows = np.concatenate([part.rows + first for part, first in zip(parts, first_rows, strict=False)])
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        return Ragged(np.concatenate([part.values for part in parts]), rows, starts)


@dataclasses.dataclass(frozen=True)
class Objects:
    """In an index, places are in the file's pixels. In a catalog, they and the classes are as the labels give them."""

    records: np.ndarray
    kept: np.ndarray  # a check drops an object, with all its columns, by clearing this
    boxes: np.ndarray  # [objects, 4]
    classes: np.ndarray  # in a catalog, places in its notes["labels"]
    ignored: np.ndarray  # `Ignored` flags
    areas: np.ndarray  # NaN where the labels state none
    outlines: Ragged  # x, y, and the number of the point's polygon, from 1
    run_lengths: Ragged  # an outline that is a COCO mask, as the bytes of its JSON
    keypoints: Ragged  # x, y, and 0 for not labelled, 1 for hidden or 2 for visible
    corners: Ragged  # the four x and y of a rotated box

    def __len__(self) -> int:
        return len(self.records)

    def flagged(self, kind: Ignored) -> np.ndarray:
        return np.asarray(self.ignored & kind.value > 0)

    @property
    def crowds(self) -> np.ndarray:
        return self.flagged(Ignored.CROWD)

    def replace(self, **columns: Any) -> Self:
        return dataclasses.replace(self, **columns)

    def of_records(self, start: int, stop: int) -> Self:
        """The rows of these records, kept or not, as if there were no others."""
        first, last = self.records.searchsorted(np.array([start, stop], np.int32))
        columns = {name: column[first:last] for name, column in vars(self).items() if name not in RAGGED_COLUMNS}
        columns |= {name: getattr(self, name).between(first, last) for name in RAGGED_COLUMNS}
        return self.replace(**columns | {"records": columns["records"] - start})

    def with_points_scaled(self, extents: np.ndarray) -> Self:
        """From fractions to pixels, by the width and height of each object's image."""
        scaled = {}
        for name in POINT_COLUMNS:
            column = getattr(self, name)
            values = column.values.copy()
            values[:, :2] *= extents[column.value_rows()]
            scaled[name] = dataclasses.replace(column, values=values)
        return self.replace(**scaled)

    def shape_counts(self, among: np.ndarray) -> dict[str, int]:
        """How many of the marked objects have outlines, keypoints and corners."""
        counts = {name: int(among[getattr(self, name).rows].sum()) for name in RAGGED_COLUMNS}
        counts["outlines"] += counts.pop("run_lengths")
        return counts

    @staticmethod
    def joined(parts: Sequence["Objects"], first_records: Sequence[int]) -> "Objects":
        parts = [part.replace(records=part.records + first) for part, first in zip(parts, first_records, strict=False)]
        first_rows = [0, *itertools.accumulate(map(len, parts))]
        columns: dict[str, Any] = {}
        for name in vars(parts[0]):
            pieces = [getattr(part, name) for part in parts]
            columns[name] = Ragged.joined(pieces, first_rows) if name in RAGGED_COLUMNS else np.concatenate(pieces)
        return Objects(**columns)
