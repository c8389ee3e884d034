"""Which column of a table holds what."""

import dataclasses
import itertools
import typing
from typing import Literal

from framework.core.boxes import BoxFormat
from framework.core.errors import DataError, suggest
from framework.core.paths import IMAGE_SUFFIXES
from framework.core.tables import Table, column_key, is_number

Role = Literal["file", "label", "x0", "y0", "x1", "y1", "x", "y", "cx", "cy", "width", "height", "split", "group"]
_NAMES: dict[Role, str] = {
    "file": "filename file filepath imagepath path imagename imagefile image img "
    "imgpath imgname fname frame imageid id name",
    "label": "label class classname labelname category categoryname celltype type target "
    "species breed classid labelid categoryid labels name digit",
    "x0": "xmin x1 left minx x0",
    "y0": "ymin y1 top miny y0",
    "x1": "xmax x2 right maxx x1",
    "y1": "ymax y2 bottom maxy y1",
    "x": "x bboxx",
    "y": "y bboxy",
    "cx": "cx xcenter centerx xcentre xc",
    "cy": "cy ycenter centery ycentre yc",
    "width": "bboxwidth boxwidth w width imagewidth",
    "height": "bboxheight boxheight h height imageheight",
    "split": "split set subset usage",
    "group": "group video sequence patient patientid",
}
_BOXES: list[tuple[BoxFormat, tuple[Role, ...]]] = [
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("cxcywh", ("cx", "cy", "width", "height")),
    ("xywh", ("x", "y", "width", "height")),
    ("xywh", ("x0", "y0", "width", "height")),
]
_PIXELS_FROM = 17  # columns


@dataclasses.dataclass(frozen=True)
class ColumnMap:
    first_line: int  # of the rows that hold data
    width: int
    places: dict[Role, int]

    @property
    def box(self) -> tuple[BoxFormat, tuple[Role, ...]] | None:
        return next((box for box in _BOXES if set(box[1]) <= set(self.places)), None)

    @property
    def holds_pixels(self) -> bool:
        return "file" not in self.places


def layout_of(table: Table, chosen: dict[Role, str]) -> ColumnMap:
    """The header may lie under a title, or be absent. `chosen` gives columns by name, or by number from 0."""
    rows = list(itertools.islice(table.rows(), 20))
    for line, cells in rows:
        is_data = any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) or all(map(is_number, cells))
        if is_data and len(cells) > 1:
            return _checked(table, ColumnMap(line, len(cells), _by_position(cells) | _chosen(table, [], chosen)), cells)
        named = _by_name(cells)
        if (
            len(cells) >= _PIXELS_FROM
            and "label" in named
            and not any(word in column_key(cell) for cell in cells for word in ("file", "path"))
        ):
            return ColumnMap(line + 1, len(cells), {role: named[role] for role in ("label", "split") if role in named})
        if (len(named) > 1 and "file" in named) or set(map(column_key, chosen.values())) & set(map(column_key, cells)):
            return _checked(table, ColumnMap(line + 1, len(cells), named | _chosen(table, cells, chosen)), cells)
    raise _unclear(table, rows[0][1] if rows else [])


def _by_name(header: list[str]) -> dict[Role, int]:
    keys = list(map(column_key, header))
    places: dict[Role, int] = {}
    for role, names in _NAMES.items():
        # In x0, y0, x1, y1 the second corner has the names that the first has in x1, y1, x2, y2.
        options = [name for name in names.split() if not (role in ("x0", "y0") and role in keys and name != role)]
        found = [keys.index(name) for name in options if name in keys and keys.index(name) not in places.values()]
        places |= {role: found[0]} if found else {}
    if len(header) == 2 and list(places) == ["file"]:
        places["label"] = 1 - places["file"]
    return places


def _by_position(cells: list[str]) -> dict[Role, int]:
    orders: dict[int, tuple[Role, ...]] = {2: ("file", "label"), 6: ("file", "x0", "y0", "x1", "y1", "label")}
    roles = orders.get(len(cells), ()) if cells[0].lower().endswith(IMAGE_SUFFIXES) else ()
    if len(cells) == 6 and cells[1] and (not is_number(cells[1]) or is_number(cells[5])):
        return {}  # the label could stand at either end
    return {role: place for place, role in enumerate(roles)}


def _chosen(table: Table, header: list[str], chosen: dict[Role, str]) -> dict[Role, int]:
    keys, places = list(map(column_key, header)), {}
    for role, name in chosen.items():
        if column_key(name) not in keys and not name.isdecimal():
            raise DataError(f"data.columns.{role}: {table.path} has no column {name}.", suggest(name, header))
        places[role] = keys.index(column_key(name)) if column_key(name) in keys else int(name)
    return places


def _checked(table: Table, layout: ColumnMap, cells: list[str]) -> ColumnMap:
    corners = {"x0", "y0", "x1", "y1", "cx", "cy", "x", "y"} & set(layout.places)
    if (
        (layout.holds_pixels and layout.width < _PIXELS_FROM)
        or (corners and not layout.box)
        or max(layout.places.values(), default=0) >= layout.width
    ):
        raise _unclear(table, cells)
    return layout


def _unclear(table: Table, cells: list[str]) -> DataError:
    return DataError(
        f"cannot tell what the columns of {table.path} hold. It starts: {', '.join(cells[:12]) or '(empty)'}.",
        "Give them by name, or by number from 0, as in 'data.columns={file:0,label:1,x0:2,y0:3,x1:4,y1:5}'",
        f"The roles are {', '.join(typing.get_args(Role))}.",
    )
