"""The VGG Image Annotator's JSON."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from framework.core.capabilities import Capability, declares
from framework.core.errors import DataError, suggest
from framework.io.text import number, read_json_labels
from framework.sources.base import Record
from framework.sources.formats.label_files import LabelFileSource
from framework.sources.formats.outlines import OutlineSource, Shape, labels_of
from framework.sources.formats.sidecars import MALFORMED, why_malformed
from framework.sources.layout.file_kinds import kind_of
from framework.sources.layout.groups import groups_in
from framework.sources.layout.guesses import choose, question


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Via(OutlineSource, LabelFileSource):
    """An export or a project file of VIA 1 or 2: rectangles, polygons, circles and ellipses."""

    attribute: str | None = "auto"
    """The region attribute that holds the class. With null, every region is an `object`."""

    def is_container(self, path: Path) -> bool:
        return kind_of(path) == "VIA"

    def resolve(self) -> Self:
        values = defaultdict[str, set[str]](set)
        regions = (region for path in self.files() for entry in _entries(path) for region in _regions(entry))
        described = [region.get("region_attributes") or {} for region in regions]
        for attributes in described:
            for name, value in attributes.items():
                values[name].update(filter(None, [_text(value)]))
        filled, attribute = [name for name in values if values[name]], self.attribute
        if attribute == "auto":
            varied = [name for name in filled if len(values[name]) > 1] or filled[:1]
            what, evidence = "which attribute holds the class", "no other attribute varies"
            attribute = choose("data.attribute", varied, what, evidence) if varied else None
            if attribute and len(values[attribute]) == 1 and not all(_text(one.get(attribute)) for one in described):
                raise question("data.attribute", [None, attribute], f"whether regions without {attribute} are objects")
        elif attribute and attribute not in filled:
            raise DataError(f"no region has the attribute {attribute}.", suggest(attribute, filled))
        return dataclasses.replace(super().resolve(), attribute=attribute)

    def records(self) -> Iterator[Record]:
        return self.records_by_file(self._read, self.files())

    def _read(self, path: Path, split: str) -> Iterator[Record]:
        entries = _entries(path)
        finder = self.finder(path, [str(entry.get("filename")) for entry in entries])
        for row, entry in enumerate(entries):
            try:
                image = finder.find(entry["filename"])
                shapes = filter(None, (self._shape(region, image.name) for region in _regions(entry)))
                related = groups_in(dict(entry.get("file_attributes") or {}), self.group_by)
                yield Record(self.name_of(image), split, (str(image),), related=related, **labels_of(shapes))
            except MALFORMED as error:
                yield Record(f"{self.name_of(path)}#{row}", split, problem=why_malformed(error))

    def _shape(self, region: dict[str, Any], image: str) -> Shape | None:
        drawn, attributes = region["shape_attributes"], region.get("region_attributes") or {}
        label, kind = _text(attributes.get(self.attribute)) if self.attribute else "object", drawn["name"]
        if kind == "rect":
            x, y, width, height = (number(drawn[key]) for key in ("x", "y", "width", "height"))
            return Shape(label, [x, y, x + width, y + height])
        if kind in ("polygon", "polyline"):  # people close a polyline by eye, and mean a polygon
            points = zip(drawn["all_points_x"], drawn["all_points_y"], strict=True)
            return Shape.polygon(label, [number(value) for point in points for value in point])
        if kind in ("circle", "ellipse"):
            radii = number(drawn.get("rx", drawn.get("r"))), number(drawn.get("ry", drawn.get("r")))
            turn = math.degrees(number(drawn.get("theta", 0)))
            return Shape.ellipse(label, number(drawn["cx"]), number(drawn["cy"]), radii, turn)
        self.ledger.remark("label_unsupported", f"VIA's {kind} regions cannot be trained on", image)
        return None


def _entries(path: Path) -> list[dict[str, Any]]:
    document = read_json_labels(path)
    entries = document.get("_via_img_metadata", document) if isinstance(document, dict) else document
    entries = list(entries.values()) if isinstance(entries, dict) else entries
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise DataError(f"{path} is not a VIA file: it has no entry for each image.", "Export it again as JSON.")
    return entries


def _regions(entry: dict[str, Any]) -> list[dict[str, Any]]:
    regions = entry.get("regions") or []
    return [
        region for region in (regions.values() if isinstance(regions, dict) else regions) if isinstance(region, dict)
    ]


def _text(value: Any) -> str:
    """A checkbox attribute is a mapping of the boxes that are ticked."""
    if isinstance(value, dict):
        return ", ".join(name for name, ticked in value.items() if ticked)
    return "" if value is None else str(value).strip()
