"""Which column of a table holds what, by the header's names and then by the cells."""

import dataclasses
import itertools
import re
import typing
from collections.abc import Callable
from typing import Literal

from framework.core.boxes import BoxFormat
from framework.core.errors import DataError, suggest
from framework.core.paths import split_named
from framework.core.tables import Table, column_key, is_number
from framework.sources.file_kinds import is_image
from framework.sources.roles import is_answer, words_of
from framework.sources.run_lengths import NO_RUNS, holds_runs

Role = Literal[
    "file", "label", "x0", "y0", "x1", "y1", "x", "y", "cx", "cy", "width", "height",
    "box", "runs", "mask", "split", "group"
]  # fmt: skip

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
LABEL_WORDS = {"label", "clas", "classe", "category", "categorie", "object", "tag", "genre", "diagnosi", "specie"}
FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
_CORNERS: set[Role] = {"x0", "y0", "x1", "y1", "cx", "cy", "x", "y"}
_BOX_NAME = re.compile(r"(objects?)?(b|bnd|bounding)?box(es)?(xywh|xyxy)?|rect|coord(inate)?s|xywh|xyxy")
_BOX_CELL = re.compile(r"[\[(]+\s*-?[\d.]+([\s,;\[\]()]+-?[\d.]+){3,}\s*[\])]+")
_PIXELS_FROM = 17  # columns
_SAMPLED = 2000  # rows


class UnclearColumnsError(DataError):
    """The table may not be one of labels at all."""


@dataclasses.dataclass(frozen=True)
class ColumnMap:
    first_line: int  # of the rows that hold data
    header: list[str]  # the columns' numbers, where the table has none
    places: dict[Role, int]
    flags: tuple[int, ...] = ()  # the columns that are each a class, with 0 or 1

    @property
    def width(self) -> int:
        return len(self.header)

    @property
    def box(self) -> tuple[BoxFormat, tuple[Role, ...]] | None:
        return next((box for box in _BOXES if set(box[1]) <= set(self.places)), None)

    @property
    def has_boxes(self) -> bool:
        return self.box is not None or "box" in self.places

    @property
    def holds_pixels(self) -> bool:
        return "file" not in self.places

    @property
    def spare(self) -> list[int]:
        """The columns without a role. One without a name is a data frame's row numbers."""
        taken = {*self.places.values(), *self.flags}
        return [
            place
            for place, name in enumerate(self.header)
            if place not in taken and not re.fullmatch(r"(unnamed\d*|index)?", column_key(name))
        ]

    def rows(self, table: Table, limit: int | None = None) -> list[tuple[int, list[str]]]:
        """Short rows are filled with empty cells."""
        rows = ((line, cells) for line, cells in table.rows() if line >= self.first_line)
        return [(line, cells + [""] * (self.width - len(cells))) for line, cells in itertools.islice(rows, limit)]

    def place_of(self, name: str, setting: str) -> int:
        keys = list(map(column_key, self.header))
        if column_key(name) not in keys and not (name.isdecimal() and int(name) < self.width):
            raise DataError(f"{setting}: the table has no column {name}.", suggest(name, self.header))
        return keys.index(column_key(name)) if column_key(name) in keys else int(name)


def map_columns(table: Table, chosen: dict[Role, str], by_cells: bool = True, for_numbers: bool = False) -> ColumnMap:
    """The header may lie under a title, or be absent. `chosen` gives columns by name, or by number from 0."""
    columns = _by_header(table, chosen)
    if by_cells and not (columns.holds_pixels and columns.width >= _PIXELS_FROM and not _names_images(table, columns)):
        columns = _by_cells(table, columns)
    own = {role: columns.place_of(name, f"data.columns.{role}") for role, name in chosen.items()}
    places = {role: place for role, place in columns.places.items() if place not in own.values()} | own
    is_point = by_cells and set(places) - {"file", "split", "group"} in ({"x", "y"}, {"cx", "cy"})
    if for_numbers or is_point:  # x and y are then numbers to learn
        places = {role: place for role, place in places.items() if role not in _CORNERS}
    flags = () if "label" in own else tuple(place for place in columns.flags if place not in own.values())
    columns = dataclasses.replace(columns, places=places, flags=flags)
    if (columns.holds_pixels and columns.width < _PIXELS_FROM) or (_CORNERS & set(places) and not columns.box):
        raise _unclear(table)
    return columns


def _by_header(table: Table, chosen: dict[Role, str]) -> ColumnMap:
    rows = list(itertools.islice(table.rows(), 21))
    for (line, cells), (_, following) in zip(rows[:20], [*rows[1:], (0, [])], strict=False):
        if len(cells) > 1 and (any(map(is_image, cells)) or all(map(is_number, cells))):
            return ColumnMap(line, list(map(str, range(len(cells)))), _by_position(cells))
        named, names_files = _by_name(cells), any(map(is_image, following))
        names_files |= len(cells) >= _PIXELS_FROM and any(
            word in column_key(cell) for cell in cells for word in ("file", "path")
        )
        if len(cells) >= _PIXELS_FROM and "label" in named and not names_files:
            return ColumnMap(line + 1, cells, {role: named[role] for role in ("label", "split") if role in named})
        is_full = len(cells) == len(following) > 1 and all(cells[1:])
        if (
            ("file" in named and len(named) > 1)
            or (is_full and ("file" in named or names_files))
            or set(map(column_key, chosen.values())) & set(map(column_key, cells))
        ):
            return ColumnMap(line + 1, cells, named)
    raise _unclear(table)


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
    roles = orders.get(len(cells), ()) if is_image(cells[0]) else ()
    if len(cells) == 6 and cells[1] and (not is_number(cells[1]) or is_number(cells[5])):
        return {}  # the label could stand at either end
    return {role: place for place, role in enumerate(roles)}


def _by_cells(table: Table, columns: ColumnMap) -> ColumnMap:
    """Roles that no usual name gives away."""
    if columns.header[0] == "0" and not columns.places:
        return columns  # without a header, nothing more can be told
    rows, header, places = columns.rows(table, _SAMPLED), columns.header, dict(columns.places)
    filled = [[cells[place] for _, cells in rows if cells[place]] for place in range(columns.width)]

    def holding(test: Callable[[str], object]) -> list[int]:
        return [place for place, cells in enumerate(filled) if cells and all(map(test, cells))]

    def assign(role: Role, options: list[int]) -> None:
        """A label's column may turn out to hold something else."""
        taken = [place for own, place in places.items() if own != "label"]
        if free := [place for place in options if place not in taken]:
            places.pop("label") if places.get("label") == free[0] else None
            places[role] = free[0]

    pictures = holding(is_image)
    if (
        places.get("file") not in pictures
        and column_key(header[places.get("file", 0)]) not in _NAMES["file"].split()[:12]
    ):
        assign("file", [place for place in pictures if not is_answer(header[place])])
    assign("mask", [place for place in pictures if is_answer(header[place]) or place == places.get("label")])
    if not columns.box:
        assign("box", [place for place, name in enumerate(header) if _BOX_NAME.fullmatch(column_key(name))])
    if not columns.box and "box" not in places:
        assign("box", [place for place in holding(_BOX_CELL.fullmatch) if not words_of(header[place]) & LABEL_WORDS])
    runs = holding(lambda cell: cell in NO_RUNS or holds_runs(cell))
    runs = [place for place in runs if max(cell.count(" ") for cell in filled[place]) > 3]
    assign(
        "runs",
        [place for place, name in enumerate(header) if re.search("encodedpixels|^rle|rle$", column_key(name))] + runs,
    )
    if "split" not in places:
        assign(
            "split",
            [place for place in holding(_is_split) if place != places.get("label") and len(set(filled[place])) > 1],
        )
    if "split" not in places:
        assign(
            "split",
            [
                place
                for place, name in enumerate(header)
                if re.fullmatch(r"is(train(ing)?|val(id)?|test)", column_key(name))
            ],
        )
    others = [
        place
        for place in range(columns.width)
        if place not in (places.get("file"), places.get("split"), places.get("group"))
    ]
    flags = [
        place for place in holding(lambda cell: cell.lower() in FLAGS) if place in others and column_key(header[place])
    ]
    has_label = "label" in places and (
        places["label"] not in flags or column_key(header[places["label"]]) in ("label", "class", "target")
    )
    if len(flags) > 1 and not (has_label or columns.box or {"box", "runs", "mask"} & set(places)):
        return dataclasses.replace(
            columns, places={role: place for role, place in places.items() if place not in flags}, flags=tuple(flags)
        )
    if "label" not in places:
        named = [place for place, name in enumerate(header) if words_of(name) & LABEL_WORDS]
        # An object's id or its count is no class.
        assign(
            "label",
            [
                place
                for place in named
                if words_of(header[place]) & LABEL_WORDS != {"object"} or not all(map(is_number, filled[place]))
            ],
        )
    if len(header) == 2 and list(places) == ["file"]:
        places["label"] = 1 - places["file"]
    return dataclasses.replace(columns, places=places)


def _names_images(table: Table, columns: ColumnMap) -> bool:
    return any(is_image(cell) for _, cells in columns.rows(table, 1) for cell in cells)


def _is_split(cell: str) -> bool:
    return cell.isalpha() and split_named(cell) is not None


def _unclear(table: Table) -> DataError:
    _, cells = next(table.rows(), (0, []))
    return UnclearColumnsError(
        f"cannot tell what the columns of {table.path} hold. It starts: {', '.join(cells[:12]) or '(empty)'}.",
        "Give them by name, or by number from 0, as in 'data.columns={file:0,label:1,x0:2,y0:3,x1:4,y1:5}'",
        f"The roles are {', '.join(typing.get_args(Role))}.",
    )
