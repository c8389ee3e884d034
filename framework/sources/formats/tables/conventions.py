"""What a table does not say of its boxes, and its numbers show."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np

from framework.core.boxes import BoxFormat
from framework.core.errors import RecordError
from framework.io import images
from framework.sources.base import Record
from framework.sources.layout.guesses import guess, question

_SETTING = "data.box_format"
_SAMPLED = 200
_NEARLY_ALL = 0.95


def cell_format(table: Path, column: str, records: list[Record], usual: BoxFormat | None) -> BoxFormat:
    """Corners or a size, for boxes that are written in one cell. `usual` is what the format's owners define."""
    if stated := re.search("xyxy|xywh", column.lower()):
        return guess(_SETTING, cast(BoxFormat, stated[0]), f"the column is named {column}")
    boxes = np.array([box for record in records for box in record.boxes]).reshape(-1, 4)
    if not len(boxes) or (boxes[:, 2:] > boxes[:, :2]).all(1).mean() < _NEARLY_ALL:
        return guess(_SETTING, "xywh", f"the {column} cannot be corners")
    inside = [
        any(  # a photo that EXIF turns may have been labelled either way
            (np.add(box[:2], box[2:]) <= np.array(size[::-1]) + 1).all()
            for size in (header.upright_size, (header.height, header.width))
        )
        for record, header in _with_headers(records)
        for box in record.boxes
    ]
    if inside and np.mean(inside) < _NEARLY_ALL:
        return guess(_SETTING, "xyxy", f"as sizes, the {column} would leave their images")
    if inside and not usual:
        raise question(
            _SETTING, ["xyxy", "xywh"], f"the format of the {column} of {table}, which fit their images both ways"
        )
    return guess(_SETTING, usual or "xywh", "that is usual for such files")


def _with_headers(records: list[Record]) -> Iterator[tuple[Record, images.Header]]:
    for record in records[:: len(records) // _SAMPLED + 1]:
        with contextlib.suppress(RecordError, OSError, IndexError):
            yield record, images.probe(Path(record.files[0]).read_bytes())
