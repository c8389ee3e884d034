"""One image's label file."""

from pathlib import Path

from framework.core.errors import DataError
from framework.io.text import number, read_text, whole_number
from framework.sources.formats.outlines import Shape, bounds_of


def holds_boxes(path: Path) -> bool:
    try:
        return bool(read_objects(path)[0])
    except (DataError, ValueError):
        return False


def read_objects(path: Path, keypoint_values: int = 0) -> tuple[list[Shape], bool]:
    """The objects, with their boxes as centre and size, and whether keypoints follow those."""
    objects, has_keypoints = [], False
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        cells = line.replace(";", " ").split()
        cells = cells[0].split(",") if len(cells) == 1 else [cell.rstrip(",") for cell in cells]
        if not cells or cells[0].startswith("#"):
            continue
        try:
            label, values = whole_number(cells[0]), [number(cell) for cell in cells[1:]]
            if len(values) > 4 and (len(values) == 4 + keypoint_values or _ends_in_keypoints(values)):
                values, has_keypoints = values[:4], True
            objects.append(_shape(label, values, keypoint_values))
        except ValueError as error:
            raise ValueError(f"{path.name}, line {line_number}: {error}") from None
    return objects, has_keypoints


def _ends_in_keypoints(values: list[float]) -> bool:
    """Each is x, y and a visibility of 0, 1 or 2. An outline along the image's edge could give 0 and 1, but not 2."""
    flags = set(values[6::3])
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2 == 1)


def _shape(label: int, values: list[float], keypoint_values: int) -> Shape:
    if len(values) == 4:
        return Shape(label, values)
    if keypoint_values:
        raise ValueError(f"kpt_shape asks for a box and {keypoint_values} values of keypoints, not {len(values) - 4}")
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"expected a class and four numbers, found {len(values) + 1} values")
    x0, y0, x1, y1 = bounds_of(values)
    return Shape(label, [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], [values])
