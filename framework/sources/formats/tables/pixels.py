"""A table with an image in each row, as MNIST is often shared. It is parsed once, into the cache."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import DataError
from framework.core.schema import NOT_CONFIG
from framework.io.cache import cached_folder, digest, file_stamp
from framework.io.mapping import mapped_npy
from framework.io.storage import read_json, write_json
from framework.io.text import number
from framework.sources.base import Contents, Payload, Record
from framework.sources.formats.arrays.shapes import image_shape
from framework.sources.formats.tables.base import TableSource
from framework.sources.formats.tables.columns import ColumnMap
from framework.sources.formats.tables.sheet import label_in
from framework.sources.layout.groups import Groups, groups_of
from framework.sources.layout.guesses import guess, question
from framework.sources.layout.split_words import split_named


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelRows(TableSource):
    tables: dict[Path, str] = dataclasses.field(metadata=NOT_CONFIG)

    def files(self) -> dict[Path, str]:
        return self.tables

    def watched(self) -> list[Path]:
        return [*self.tables, *filter(None, [self.accountable_folder()])]

    def contents(self) -> Contents:
        return Contents("classification")

    def records(self) -> Iterator[Record]:
        self.ledger.use(*self.tables)
        for path, split in self.tables.items():
            key = digest(*file_stamp(path), self.columns, self.shape, self.group_by)
            folder = cached_folder("unpacked", key, lambda folder, path=path: self._convert(path, folder))  # type: ignore[misc]
            label_column, shape = read_json(folder / "layout.json")
            if self.shape == "auto":
                guess("data.shape", shape, "the rows make that square")
            if "label" not in self.sheet(path).columns.places:
                guess("data.columns.label", str(label_column), "only that end of the rows holds a few values")
            for row, (label, own_split, problem, groups) in enumerate(read_json(folder / "rows.json")):
                name, files = f"{self.name_of(path)}#{row}", (str(folder / "pixels.npy"),)
                known: dict[str, Any] = {"label": label_in(label), "problem": problem, "related": groups_of(groups)}
                yield Record(name, split_named(own_split) or split, files, row, **known)

    def load(self, record: Record) -> Sequence[Payload]:
        opened = self.__dict__.setdefault("_opened", {})
        if record.files not in opened:
            opened[record.files] = mapped_npy(record.files[0])
        return [opened[record.files][record.row]]

    def _convert(self, path: Path, folder: Path) -> None:
        table, layout = self.sheet(path).table, self.sheet(path).columns

        def rows() -> Iterator[tuple[int, list[str]]]:
            return ((line, cells) for line, cells in table.rows() if line >= layout.first_line)

        ends = [(cells[0], cells[-1]) for _, cells in rows()]
        label, split = _label_column(path, layout, ends), layout.places.get("split")
        places = [place for place in range(layout.width) if place not in (label, split, *layout.groups)]
        shape = image_shape(len(places)) if self.shape == "auto" else self.shape
        if not shape or math.prod(shape) != len(places):
            raise DataError(
                f"besides a label, the rows of {path} hold {len(places):,} values.",
                "Set data.shape=[HEIGHT,WIDTH,CHANNELS] to fit that.",
            )
        write_json(folder / "layout.json", [label, shape])
        pixels = np.lib.format.open_memmap(folder / "pixels.npy", "w+", np.float32, (len(ends), *shape))
        notes: list[tuple[str, str, str | None, Groups]] = []
        for row, (line, cells) in enumerate(rows()):
            try:
                if len(cells) != layout.width:
                    raise ValueError(f"it has {len(cells)} cells, not {layout.width}")
                pixels[row] = _numbers([cells[place] for place in places]).reshape(shape)
                groups = [(layout.header[place], cells[place]) for place in layout.groups]
                notes.append((cells[label], "" if split is None else cells[split], None, groups))
            except ValueError as error:
                notes.append(("", "", f"line {line}: {error}", []))
        pixels.flush()
        write_json(folder / "rows.json", notes)


def _numbers(cells: list[str]) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        return np.array([number(cell or "nan") for cell in cells], np.float32)


def _label_column(path: Path, layout: ColumnMap, ends: list[tuple[str, str]]) -> int:
    """A corner pixel is constant or takes many values. A label takes a few, and none of them nearly always."""
    if "label" in layout.places:
        return layout.places["label"]
    candidates = []
    for place, cells in zip((0, layout.width - 1), np.array(ends).reshape(-1, 2).T, strict=True):
        uses = np.unique(cells, return_counts=True)[1]
        if 1 < len(uses) <= min(max(len(ends) // 10, 10), 128) and uses.max() < 0.9 * len(ends):
            candidates.append(place)
    if len(candidates) != 1:
        raise question("data.columns.label", [0, layout.width - 1], f"which end of the rows of {path} is the label")
    return candidates[0]
