"""The names of mask values, where a file beside the masks gives them."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from framework.core.errors import DataError
from framework.io.paths import fold, walk
from framework.io.tables import Table, column_key, unescaped
from framework.io.text import read_lines, whole_number
from framework.sources.base import IGNORED_CLASS

_NAMED = re.compile(r"_?(class(es)?|labels?)[_-]?(dict|map|names|colou?rs)?(_seg)?\.(csv|txt)")
_VOID = 255


def mask_classes(root: Path, seen: set[int]) -> tuple[list[Path], dict[int, str]]:
    """The files that name all the `seen` values and agree with each other, and what they say."""
    found = {
        path: ids
        for path in walk(root, (".csv", ".txt"))
        if _NAMED.fullmatch(fold(path.name))
        for ids in list(_readings(path))[::-1]
        if len(seen & set(ids)) > 1 and seen - {_VOID} <= set(ids) and len(set(ids.values())) == len(ids)
    }
    first = next(iter(found.values()), {})
    return [path for path, ids in found.items() if ids == first], first


def _readings(path: Path) -> Iterator[dict[int, str]]:
    """By value or colour, and then by line, since masks with a palette hold the line's number."""
    with contextlib.suppress(DataError, ValueError, IndexError, KeyError):
        if fold(path.suffix) == ".txt":  # a name a line; CVAT adds `:r,g,b::`
            rows = [line.split(":") for line in read_lines(path) if not line.startswith(("#", IGNORED_CLASS))]
            names, values = [row[0] for row in rows], [row[1].split(",") for row in rows if len(row) > 1]
        else:
            header, *rows = (cells for _, cells in Table.read(path).rows())
            keys = list(map(column_key, header))
            name = next(place for place, key in [*enumerate(keys), (0, "name")] if re.search("name|class$|label$", key))
            places = [keys.index(key) for key in ("r", "g", "b", "red", "green", "blue") if key in keys]
            places = places or [place for place, key in enumerate(keys) if re.search("value|id$|index", key)][:1]
            names = [unescaped(row[name]) for row in rows]
            values = [[row[place] for place in places] for row in rows if places]
        if values:
            yield dict(sorted(zip(map(_value, values), names, strict=True)))
        yield dict(enumerate(names))


def _value(cells: list[str]) -> int:
    levels = list(map(whole_number, cells))
    return levels[0] if len(set(levels)) == 1 else levels[0] << 16 | levels[1] << 8 | levels[2]
