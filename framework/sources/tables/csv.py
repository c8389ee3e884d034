"""Tables whose rows name image files."""

import dataclasses
import functools
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from framework.core.boxes import BoxFormat
from framework.core.console import say
from framework.core.errors import join_truncated
from framework.core.paths import Finder, fold
from framework.core.schema import Auto, settings_of
from framework.sources.base import Contents, Record, Source
from framework.sources.image_search import finder_for
from framework.sources.painted import with_masks
from framework.sources.run_lengths import RunOrder
from framework.sources.tables import conventions
from framework.sources.tables.base import TableSource, TableTask
from framework.sources.tables.columns import Role
from framework.sources.tables.nested import ExtractedTable
from framework.sources.tables.pixels import PixelRows
from framework.sources.tables.sheet import OBJECT, Row, Sheet, label_in
from framework.sources.tables.unread import note_unread_columns


@dataclasses.dataclass(frozen=True, kw_only=True)
class Csv(TableSource):
    """A row per box, per file, per mask, or of pixels. Columns are found by their names and cells, in any order."""

    box_format: BoxFormat | Auto = "auto"  # type: ignore[assignment]
    """`auto` follows the columns' names, or for a box in one cell, its numbers."""
    targets: tuple[str, ...] | Auto = "auto"
    """The columns to learn: of numbers, or of 0 and 1 for each class. `auto` takes all that there are."""
    run_order: RunOrder | Auto = "auto"
    """The direction in which run lengths count pixels."""

    usual_box_format: ClassVar[BoxFormat | None] = None

    def for_task(self, kinds: tuple[str, ...]) -> Self:
        wanted = [kind for kind in typing.get_args(TableTask) if kind in kinds]
        return (
            dataclasses.replace(self, task=wanted[0])
            if wanted and self.task == "auto" and self.layout_version > 1
            else self
        )

    def resolve(self) -> Self:
        sheet, settled = self._first_sheet, super().resolve()
        columns, box_format, run_order = sheet.columns, self.box_format, self.run_order
        if columns.box and box_format in ("auto", "xyxy"):
            box_format = columns.box[0]
        elif box_format == "auto" and "box" in columns.places:
            name, records = columns.header[columns.places["box"]], list(self._read(sheet.table.path, "train"))
            box_format = conventions.cell_format(sheet.table.path, name, records, self.usual_box_format)
        if run_order == "auto" and "runs" in columns.places:
            run_order = conventions.run_order(list(self._read(sheet.table.path, "train")))
        settled = dataclasses.replace(
            settled,
            task=self._kind if self.layout_version > 1 else self.task,
            box_format="xyxy" if box_format == "auto" else box_format,
            run_order=run_order,
        )
        settled._sheets.update(self._sheets)
        return settled

    def underlying(self) -> Source:
        columns = self._first_sheet.columns
        if columns.holds_pixels:
            pixels = PixelRows(**{name: getattr(self, name) for name in settings_of(TableSource)}, tables=self.files())
            pixels._sheets.update(self._sheets)
            return pixels
        roles = [f"{role}={columns.header[place]}" for role, place in columns.places.items()]
        learnt = [columns.header[place] for place in self._targets(self._first_sheet)]
        say(f"data: columns {join_truncated([*roles, *learnt], 12)}.")
        return with_masks(self) if self._kind == "segmentation" and "mask" not in columns.places else self

    def contents(self) -> Contents:
        sheet = self._first_sheet
        names = tuple(sheet.columns.header[place] for place in self._targets(sheet))
        return Contents(self._kind, classes=names if self._kind == "numbers" else ())

    def records(self) -> Iterator[Record]:
        return self.records_by_file(self._read)

    @functools.cached_property
    def _first_sheet(self) -> Sheet:
        sheets = list(map(self.sheet, self.first_files()[:1]))
        if self.layout_version > 1 and not sheets[0].kinds():
            sheets = [sheet for sheet in map(self.sheet, self.first_files()) if sheet.kinds()] or sheets
        if self.targets == "auto":
            sheets[0].refuse_if_unlabelled()
        return sheets[0]

    @functools.cached_property
    def _kind(self) -> Any:
        kinds = self._first_sheet.kinds()
        if self.layout_version < 2:
            return "detection" if "detection" in kinds else "classification"
        if self.targets != "auto":
            return (
                self.task
                if self.task in ("multilabel", "numbers")
                else "multilabel"
                if self._first_sheet.columns.flags
                else "numbers"
            )
        return self.task if self.task in kinds else kinds[0]

    def _targets(self, sheet: Sheet) -> list[int]:
        if self.targets != "auto":
            return [sheet.columns.place_of(name, "data.targets") for name in self.targets]
        if self._kind != "numbers":
            return list(sheet.columns.flags)
        first = self._first_sheet
        names = [first.columns.header[place] for place in first.number_columns() or first.columns.flags]
        return [sheet.columns.place_of(name, str(sheet.table.path)) for name in names]

    def _read(self, path: Path, split: str) -> Iterator[Record]:
        sheet = self.sheet(path)
        if self._is_unlabelled(sheet, split):
            say(f"data: {path.name} has no labels, so it is not used.")
            self.ledger.left_out.update(str(image) for image, _ in self._by_image(sheet, self._finder_of(sheet)))
            return
        targets, finder = self._targets(sheet), self._finder_of(sheet)
        masks = self._finder_of(sheet, "mask") if "mask" in sheet.columns.places else None
        note_unread_columns(sheet, self._kind, targets, self.ledger)
        for line, cells in sheet.rows:
            if problem := _fault_of(sheet, (line, cells)):
                yield Record(f"{self.name_of(path)}#{line - sheet.columns.first_line}", split, problem=problem)
        for image, rows in self._by_image(sheet, finder):
            known: dict[str, Any] = {"files": (str(image),), "group": sheet.cell(rows[0], "group") or None}
            for row in rows:
                try:
                    self._add_labels(known, sheet, row, targets, masks)
                except ValueError as error:
                    known = {"files": known["files"], "problem": f"{path.name}, line {row[0]}: {error}"}
                    break
            name = self.name_of(image)
            if isinstance(sheet.table, ExtractedTable) and image.parent == sheet.table.images:
                name = f"{self.name_of(path)}#{image.name.partition('-')[0]}"
            yield Record(name, sheet.split_of(rows[0]) or split, **known)

    def _is_unlabelled(self, sheet: Sheet, split: str) -> bool:
        if self.layout_version < 2 or sheet is self._first_sheet:
            return not sheet.kinds()
        has_no_label = "label" in sheet.columns.places and not any(sheet.column(sheet.columns.places["label"]))
        if self._kind in ("classification", "numbers") and has_no_label and split != "train":
            return True
        lacks_targets = self.targets != "auto" and not set(self.targets) <= set(sheet.columns.header)
        return (
            lacks_targets
            or (self.targets == "auto" and not {self._kind, "multilabel"} & set(sheet.kinds()))
            or self._lacks_numbers(sheet)
        )

    def _lacks_numbers(self, sheet: Sheet) -> bool:
        return self._kind == "numbers" and not set(self.contents().classes) <= set(sheet.columns.header)

    def _finder_of(self, sheet: Sheet, role: Role = "file") -> Finder:
        names = list(dict.fromkeys(sheet.column(sheet.columns.places[role])))
        if isinstance(sheet.table, ExtractedTable) and names and (sheet.table.images / names[0]).is_file():
            return Finder([sheet.table.images])
        return finder_for(
            sheet.table.path, self.folder, names, self.images if role == "file" else "auto", masks=role == "mask"
        )

    def _by_image(self, sheet: Sheet, finder: Finder) -> Iterator[tuple[Path, list[Row]]]:
        """An image has a row for each box, mask or tag. Under any other task, each row is a record."""
        gathers = self._kind in ("detection", "multilabel") or "runs" in sheet.columns.places
        by_image: dict[tuple[Path, int], list[Row]] = {}
        for row in sheet.rows:
            if not _fault_of(sheet, row):
                image = finder.find(sheet.cell(row, "file"), any_suffix=True)
                by_image.setdefault((image, 0 if gathers else row[0]), []).append(row)
        return ((image, rows) for (image, _), rows in by_image.items())

    def _add_labels(
        self, known: dict[str, Any], sheet: Sheet, row: Row, targets: list[int], masks: Finder | None
    ) -> None:
        """One row's part of a record's fields."""
        if self._kind == "classification":
            known["label"] = sheet.label(row)
        elif self._kind == "multilabel":
            known["tags"] = list(dict.fromkeys([*known.get("tags", ()), *sheet.tags(row, targets)]))
        elif self._kind == "numbers":
            known["fields"] = {"numbers": sheet.numbers(row, targets)}
        elif self._kind == "detection":
            boxes = sheet.boxes(row)
            known["size"] = sheet.size(row) or known.get("size")
            known.setdefault("boxes", []).extend(boxes)
            known.setdefault("box_labels", []).extend(sheet.box_labels(row, len(boxes)))
        elif masks:
            known["files"] += (str(masks.find(sheet.cell(row, "mask"))),)
        elif runs := sheet.runs(row):
            known.setdefault("outlines", []).append(runs | {"order": self.run_order})
            known.setdefault("box_labels", []).append(label_in(sheet.cell(row, "label", OBJECT)))


def _fault_of(sheet: Sheet, row: Row) -> str | None:
    if any(row[1][sheet.columns.width :]):
        return f"line {row[0]} has more cells than the header"
    return None if sheet.cell(row, "file") else f"line {row[0]} names no file"


@dataclasses.dataclass(frozen=True, kw_only=True)
class HuggingFace(Csv):
    """Hugging Face's image folders: a `metadata.jsonl` or `metadata.csv` beside the images of each split."""

    usual_box_format = "xywh"

    def is_container(self, path: Path) -> bool:
        return fold(path.name) == "metadata.csv" or fold(path.suffix) == ".jsonl"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parquet(Csv):
    """Parquet files with encoded images, as Hugging Face writes them, or with any columns that a CSV file may have."""

    usual_box_format = "xywh"

    def is_container(self, path: Path) -> bool:
        return fold(path.suffix) == ".parquet"
