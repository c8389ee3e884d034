"""From an image's rows to its record's labels."""

import dataclasses
from typing import Any, Literal, cast

from framework.core.schema import Auto
from framework.sources.formats.tables.sheet import OBJECT, Row, Sheet, label_in
from framework.sources.layout.files_by_stem import FilesByStem

TableTask = Literal["classification", "multilabel", "numbers", "detection", "segmentation"]


@dataclasses.dataclass(frozen=True)
class Labels:
    """How all tables of a set are read. The first one decides."""

    kind: TableTask
    targets: tuple[str, ...] = ()  # the columns to learn; without any, each table's own columns of 0 and 1

    @classmethod
    def of(cls, sheet: Sheet, wanted: TableTask | Auto, targets: tuple[str, ...] | Auto) -> "Labels":
        columns = sheet.columns
        if targets != "auto":
            places = [columns.place_of(name, "data.targets") for name in targets]
            natural = "multilabel" if set(places) <= set(columns.flags) else "numbers"
            kind = wanted if wanted in ("multilabel", "numbers") else natural
            return cls(cast(TableTask, kind), tuple(columns.header[place] for place in places))
        sheet.refuse_if_unlabelled()
        kind = wanted if wanted in sheet.kinds() else sheet.kinds()[0]
        places = list(sheet.number_columns() or columns.flags) if kind == "numbers" else []
        return cls(cast(TableTask, kind), tuple(columns.header[place] for place in places))

    def are_in(self, sheet: Sheet) -> bool:
        """Not in a table of a test split's names, nor in one of other facts about the images."""
        if self.targets:
            return set(self.targets) <= set(sheet.columns.header)
        if self.kind == "classification" and sheet.columns.flags:
            return True  # a row that marks several classes is named when it is read
        return self.kind in sheet.kinds()

    def target_columns(self, sheet: Sheet) -> list[int]:
        return [sheet.columns.header.index(name) for name in self.targets] or list(sheet.columns.flags)

    def gathers_rows(self, sheet: Sheet) -> bool:
        """An image has a row for each box, run of pixels or tag. Otherwise each row is a record."""
        return self.kind in ("detection", "multilabel") or "runs" in sheet.columns.places

    def add(self, known: dict[str, Any], sheet: Sheet, row: Row, masks: FilesByStem | None, run_order: str) -> None:
        """Enter one row's part of a record's fields. Raises ValueError."""
        if self.kind == "classification":
            known["label"] = sheet.label(row)
        elif self.kind == "multilabel":
            known["tags"] = list(dict.fromkeys([*known.get("tags", ()), *sheet.tags(row, self.target_columns(sheet))]))
        elif self.kind == "numbers":
            known["fields"] = {"numbers": sheet.numbers(row, self.target_columns(sheet))}
        elif self.kind == "detection":
            boxes = sheet.boxes(row)
            known["size"] = sheet.size(row) or known.get("size")
            known.setdefault("boxes", []).extend(boxes)
            known.setdefault("box_labels", []).extend(sheet.box_labels(row, len(boxes)))
        elif masks:
            known["files"] += (str(masks.find(sheet.cell(row, "mask"))),)
        elif runs := sheet.runs(row):
            known.setdefault("outlines", []).append(runs | {"order": run_order})
            known.setdefault("box_labels", []).append(label_in(sheet.cell(row, "label", OBJECT)))
