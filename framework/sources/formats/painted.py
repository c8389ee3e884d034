"""Outlines and run lengths, painted once into the cache so that they read like any other masks."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from framework.core.boxes import to_corners
from framework.core.capabilities import Capability, declares
from framework.core.console import progress
from framework.core.errors import DataError, RecordError, join_truncated
from framework.core.parallel import thread_map
from framework.core.schema import NOT_CONFIG
from framework.io import coco_masks, images
from framework.io.cache import cached_folder, digest, file_stamp
from framework.io.paths import fold, natural_order
from framework.io.storage import read_json, write_json
from framework.sources.base import IGNORED_CLASS, Contents, Label, Outline, Record, Source
from framework.sources.formats.run_lengths import from_run_lengths
from framework.sources.ledger import Ledger

BACKGROUND = "background"
_MOST_CLASSES = 255
_VOID = 255


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Painted(Source):
    key: str  # of the shapes, and of the images that give the masks their sizes
    names: tuple[str, ...]  # by mask value
    reader: Source = dataclasses.field(metadata=NOT_CONFIG)
    outlined: list[Record] = dataclasses.field(metadata=NOT_CONFIG, repr=False)  # with the names of their classes

    keeps_ledger = True

    def contents(self) -> Contents:
        return Contents("segmentation", classes=self.names, class_ids=dict(enumerate(self.names)))

    def records(self) -> Iterator[Record]:
        folder = cached_folder("unpacked", self.key, self._paint_all)
        for number, (record, problem) in enumerate(zip(self.skim(), read_json(folder / "problems.json"), strict=True)):
            files = (*record.files, f"{folder}/{number}.png") if record.files else ()
            yield dataclasses.replace(record, files=files, problem=record.problem or problem)

    def skim(self) -> Iterator[Record]:
        for one in self.outlined:
            kept = {name: getattr(one, name) for name in ("group", "related", "problem", "model_labelled")}
            yield Record(one.name, one.split, one.files, **kept)

    def _paint_all(self, folder: Path) -> None:
        values = {fold(name): value for value, name in enumerate(self.names)} | {BACKGROUND: 0, f"_{BACKGROUND}_": 0}
        values.setdefault(IGNORED_CLASS, _void(self))

        def paint(number: int) -> str | None:
            record = self.outlined[number]
            if unknown := [name for name in record.box_labels if fold(str(name)) not in values]:
                return f"its label {unknown[0]!r} is none of {join_truncated(self.names, 10)}"
            own = [values[fold(str(name))] for name in record.box_labels]
            return _paint(self.reader, record, own, folder / f"{number}.png")

        total = len(self.outlined)
        write_json(folder / "problems.json", list(progress("paint", thread_map(paint, range(total)), total=total)))

    def watched(self) -> list[Path]:
        return self.reader.watched()

    def record_splits(self) -> dict[str, str]:
        return self.reader.record_splits()

    def accountable_folder(self) -> Path | None:
        return self.reader.accountable_folder()

    @property
    def ledger(self) -> Ledger:
        return self.reader.ledger


def with_masks(reader: Source) -> Source:
    """The reader's records with a mask each. Where there are only boxes, it is the reader itself."""
    contents, records = reader.contents(), list(reader.records())
    if not any(any(record.outlines) for record in records):
        return reader
    for record in records:
        if record.boxes and not (record.outlines and all(record.outlines)):
            reader.ledger.remark("label_detail_unread", "objects without an outline are painted as boxes", record.name)

    def name_of(label: Label) -> str:
        number = label + reader.label_offset if isinstance(label, int) else None
        return str(label) if number is None else contents.class_ids.get(number, str(number))

    records = [dataclasses.replace(record, box_labels=list(map(name_of, record.box_labels))) for record in records]
    found = {fold(str(name)): str(name).strip() for record in records for name in record.box_labels}
    listed = contents.classes or sorted(found.values(), key=natural_order)
    names = (BACKGROUND, *(name for name in listed if fold(name).strip("_") != BACKGROUND))
    names = names if reader.classes == "auto" else reader.classes
    settings = reader.shared_settings()
    if IGNORED_CLASS in {*found, *names} and not _counts_as_class(reader, names):
        names = tuple(name for name in names if name != IGNORED_CLASS)
        settings["mask_ignore"] = _void(reader)
    if len(names) > _MOST_CLASSES:
        raise DataError(f"the outlines have {len(names)} classes, and a mask holds {_MOST_CLASSES}.", "Merge some.")
    stamps = [file_stamp(path) for record in records for path in map(Path, record.files) if path.is_file()]
    shapes = [(record.size, record.boxes, record.box_labels, record.outlines) for record in records]
    key = digest(stamps, shapes, names, reader.box_format, reader.box_units, _void(reader))
    return Painted(**settings, key=key, names=names, reader=reader, outlined=records)


def _void(source: Source) -> int:
    return _VOID if source.mask_ignore is None else source.mask_ignore


def _counts_as_class(reader: Source, names: tuple[str, ...]) -> bool:
    """Whether the config names `__ignore__`, or gives it a mask value, as it does any class."""
    if reader.classes != "auto":
        return IGNORED_CLASS in reader.classes
    has_value = reader.mask_values != "auto" and len(reader.mask_values) == len(names)
    return has_value or IGNORED_CLASS in reader.common("rename")


def _paint(reader: Source, record: Record, values: list[int], path: Path) -> str | None:
    """Later objects cover earlier ones. Returns what is wrong with the labels, if anything."""
    try:
        header = images.probe(Path(record.files[0]).read_bytes())
    except (RecordError, OSError, IndexError):
        return None  # the scan names the image
    height, width = record.size or header.upright_size  # a mask of another size than its image is a finding
    if height * width > images.MAX_PIXELS:
        return f"its labels declare {width}x{height} pixels"
    mask, extent = np.zeros((height, width), np.uint8), np.array([[width, height]])
    for number, value in enumerate(values):
        outline = record.outlines[number] if record.outlines else None
        scale = extent[0] if outline and reader.box_units == "fractions" else np.ones(2)
        if not outline:
            box = np.array([record.boxes[number]], float)
            x0, y0, x1, y1 = to_corners(box, reader.box_format, reader.box_units, extent)[0]
            outline = [[x0, y0, x1, y0, x1, y1, x0, y1]]
        try:
            mask[_covered(outline, scale, height, width)] = value
        except (ValueError, TypeError, KeyError) as error:
            return f"the outline of object {number} cannot be painted: {error}"
    Image.fromarray(mask).save(path, compress_level=1)
    return None


def _covered(outline: Outline, scale: np.ndarray, height: int, width: int) -> np.ndarray:
    if not isinstance(outline, Mapping):
        polygons = [np.array(points, float).reshape(-1, 2) * scale for points in outline]
        return coco_masks.decoded(coco_masks.of_polygons(polygons, height, width))
    if "starts" in outline:
        return from_run_lengths(outline["starts"], outline["lengths"], (height, width), outline["order"])
    if list(outline["size"]) != [height, width]:
        raise ValueError(f"its run lengths are for {outline['size']}, and the image is {[height, width]}")
    return coco_masks.decoded(outline)
