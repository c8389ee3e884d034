"""What a table does not say of its boxes or run lengths, and its numbers show."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework.core.boxes import BoxFormat
from framework.core.errors import DataError, RecordError
from framework.io import images
from framework.sources.base import Record
from framework.sources.formats.run_lengths import RunOrder, from_run_lengths, roughness

_SAMPLED = 200
_NEARLY_ALL = 0.95


def cell_format(table: Path, column: str, records: list[Record], usual: BoxFormat | None) -> BoxFormat:
    """Corners or a size, for boxes that are written in one cell. `usual` is what the format's owners define."""
    if stated := re.search("xyxy|xywh", column.lower()):
        return "xyxy" if stated[0] == "xyxy" else "xywh"
    boxes = np.array([box for record in records for box in record.boxes]).reshape(-1, 4)
    if not len(boxes) or (boxes[:, 2:] > boxes[:, :2]).all(1).mean() < _NEARLY_ALL:
        return "xywh"
    inside = [
        any(  # a photo that EXIF turns may have been labelled either way
            (np.add(box[:2], box[2:]) <= np.array(size[::-1]) + 1).all()
            for size in (header.upright_size, (header.height, header.width))
        )
        for record, header in _with_headers(records)
        for box in record.boxes
    ]
    if inside and np.mean(inside) < _NEARLY_ALL:
        return "xyxy"
    if inside and not usual:
        raise DataError(
            f"the {column} of {table} fit their images both as x0, y0, x1, y1 and as x, y, width, height.",
            "Say which, with data.box_format=xyxy or data.box_format=xywh",
        )
    return usual or "xywh"


def run_order(records: list[Record]) -> RunOrder:
    """Down the columns, as Kaggle defines it, unless the masks are far smoother along the rows."""
    edges = {"columns": 0, "rows": 0}
    for record, header in _with_headers([record for record in records if record.outlines], _SAMPLED // 10):
        for runs in record.outlines:
            with contextlib.suppress(ValueError):  # the record is named when it is painted
                assert isinstance(runs, dict)
                for order in edges:
                    mask = from_run_lengths(runs["starts"], runs["lengths"], header.upright_size, order)
                    edges[order] += roughness(mask)
    return "rows" if 2 * edges["rows"] < edges["columns"] else "columns"


def _with_headers(records: list[Record], most: int = _SAMPLED) -> Iterator[tuple[Record, images.Header]]:
    for record in records[:: len(records) // most + 1]:
        with contextlib.suppress(RecordError, OSError, IndexError):
            yield record, images.probe(Path(record.files[0]).read_bytes())
