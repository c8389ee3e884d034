"""Tables: a row per box, a row per file, or a row of pixels."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from framework.core.console import say
from framework.core.errors import DataError, join_truncated
from framework.core.paths import split_named
from framework.core.schema import Auto, Count, settings_of
from framework.core.tables import Table
from framework.core.text import number, whole_number
from framework.sources.base import Contents, Label, Record, Source
from framework.sources.containers import ContainerSource
from framework.sources.csv_columns import ColumnMap, Role, layout_of
from framework.sources.image_search import finder_for

Row = tuple[int, dict[Role, str]]  # its line, and its cells


@dataclasses.dataclass(frozen=True, kw_only=True)
class Csv(ContainerSource):
    """Columns are found by their names, in any order."""

    columns: dict[Role, str] = dataclasses.field(default_factory=dict)
    """For names that are not the usual ones: `file`, `label`, `x0`, `y0`, `x1`, `y1`, `split`, `group` and more."""
    images: str = "auto"
    """The folder that file names start from, under the root or absolute."""
    shape: tuple[Count, ...] | Auto = "auto"
    """Of one image, for rows of pixels. `auto` looks for a square."""

    def is_container(self, path: Path) -> bool:
        return bool(re.search(r"\.[ct]sv(\.gz)?$", path.name, re.IGNORECASE)) and "submission" not in path.name.lower()

    def resolve(self) -> Self:
        layout = self.layout()
        if layout.box and self.box_format == "xyxy":
            return dataclasses.replace(super().resolve(), box_format=layout.box[0])
        return super().resolve()

    def underlying(self) -> Source:
        from framework.sources.csv_pixels import PixelRows

        layout = self.layout()
        if layout.holds_pixels:
            return PixelRows(**{name: getattr(self, name) for name in settings_of(Csv)})
        say(
            f"data: columns {join_truncated((f'{role}={place}' for role, place in layout.places.items()), 12)}, "
            "counted from 0."
        )
        return self

    def watched(self) -> list[Path]:
        return [self.path]

    def layout(self) -> ColumnMap:
        first = min(self.files().items(), key=lambda item: item[1] != "train")[0]
        return layout_of(Table.read(first), self.columns)

    def contents(self) -> Contents:
        return Contents("detection" if self.layout().box else "classification")

    def records(self) -> Iterator[Record]:
        for path, split in self.files().items():
            table = Table.read(path)
            layout = layout_of(table, self.columns)
            if not layout.box and "label" not in layout.places:
                if split == "train":
                    raise DataError(
                        f"{path} has no column of labels or boxes.", "Name it, as in data.columns.label=NAME"
                    )
                say(f"data: {path.name} has no labels, so it is not used.")
                continue
            rows = [(line, cells) for line, cells in table.rows() if line >= layout.first_line]
            named = [(line, _by_role(layout, cells)) for line, cells in rows]
            overlong = {line for line, cells in rows if any(cells[layout.width :])}
            finder = finder_for(
                path, self.folder, list(dict.fromkeys(cells["file"] for _, cells in named)), self.images
            )
            by_image: dict[tuple[Path, int], list[Row]] = {}
            for line, cells in named:
                if cells["file"] and line not in overlong:
                    by_image.setdefault(
                        (finder.find(cells["file"], any_suffix=True), 0 if layout.box else line), []
                    ).append((line, cells))
                else:
                    problem = (
                        f"line {line} has more cells than the header"
                        if line in overlong
                        else f"line {line} names no file"
                    )
                    yield Record(f"{self.name_of(path)}#{line - layout.first_line}", split, problem=problem)
            for (image, _), own in by_image.items():
                first = own[0][1]
                own_split = split_named(first.get("split", "")) or first.get("split") or split
                yield Record(
                    self.name_of(image),
                    own_split,
                    (str(image),),
                    group=first.get("group") or None,
                    **_labels(table, layout, own),
                )


def _by_role(layout: ColumnMap, cells: list[str]) -> dict[Role, str]:
    return {role: cells[place] if place < len(cells) else "" for role, place in layout.places.items()}


def label_in(cell: str) -> Label:
    return whole_number(cell) if re.fullmatch(r"-?(0|[1-9]\d{0,8})([.,]0+)?", cell) else cell


def _coordinate(table: Table, cell: str) -> float:
    if table.delimiter == "," and re.fullmatch(r"-?[1-9]\d?,\d{3}", cell):
        raise ValueError(f"the comma in {cell!r} could mark thousands or decimals")
    return number(cell or "nan")


def _labels(table: Table, layout: ColumnMap, rows: list[Row]) -> dict[str, Any]:
    if not layout.box:
        return {"label": label_in(rows[0][1]["label"])}
    known: dict[str, Any] = {"boxes": [], "box_labels": []}
    for line, cells in rows:
        try:
            if layout.box[0] == "xyxy" and cells.get("width") and cells.get("height"):
                known["size"] = whole_number(cells["height"]), whole_number(cells["width"])
            if any(cells[role] for role in layout.box[1]):  # a row without numbers is an image without boxes
                known["boxes"].append([_coordinate(table, cells[role]) for role in layout.box[1]])
                known["box_labels"].append(label_in(cells.get("label", "object")))
        except ValueError as error:
            return {"problem": f"{table.path.name}, line {line}: {error}"}
    return known
