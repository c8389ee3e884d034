"""KITTI: a text file per image, with a line per object."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from framework.core.capabilities import Capability, declares
from framework.io.text import number, read_lines
from framework.sources.base import Record
from framework.sources.formats.sidecars import SidecarSource

_DONT_CARE = "DontCare"


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Kitti(SidecarSource):
    """`image_2/` and `label_2/`. The boxes in the image are read. `DontCare` regions are neither taught nor scored."""

    kind, suffix = "KITTI", ".txt"

    def labels(self, path: Path) -> tuple[str | None, Mapping[str, Any]]:
        rows = [line.split() for line in read_lines(path)]
        if odd := next((row for row in rows if len(row) not in (15, 16)), None):
            raise ValueError(f"a line has {len(odd)} values, not 15")
        boxes = [[number(cell) for cell in row[4:8]] for row in rows]
        return None, {"boxes": boxes, "box_labels": [row[0] for row in rows]}

    def records(self) -> Iterator[Record]:
        records = list(super().records())
        known = [label for record in records for label in record.box_labels if label != _DONT_CARE]
        for record in records:
            # Every box needs a label. This one is never taught, scored or counted.
            stand_in = next((label for label in [*record.box_labels, *known[:1]] if label != _DONT_CARE), _DONT_CARE)
            crowds = [label == _DONT_CARE for label in record.box_labels]
            labels = [stand_in if crowd else label for label, crowd in zip(record.box_labels, crowds, strict=True)]
            yield dataclasses.replace(record, box_labels=labels, crowds=crowds, dont_care=crowds)
