"""Checked records as the writers take them: files, and labels that the format can hold."""

import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import imagecodecs
import numpy as np
import tifffile

from framework.index.catalog.catalog import Flag
from framework.index.catalog.objects import Ignored, Objects
from framework.index.dataset import DatasetIndex
from framework.io.masks import mask_picture
from framework.io.paths import fold
from framework.sources.base import Payload
from framework.sources.layout.file_kinds import is_image
from framework.sources.shapes import richest_shape
from framework.workflows.convert.changes import Changes, box_text
from framework.workflows.convert.shapes import without_malformed

_SIGNATURES = {b"\x89PNG": ".png", b"\xff\xd8": ".jpg"}
_LONGEST_NAME = 200  # bytes
_VOID, _VOID_COLOUR = 255, 0xE0E0C0  # as in VOC


@dataclasses.dataclass(frozen=True)
class Item:
    split: str
    stem: str  # unique in the copy
    files: list[tuple[str, bytes]]  # the suffix and content of each input, and then of the mask or target
    width: int
    height: int
    label: int
    tags: list[int]
    objects: Objects  # the kept ones are written
    group: str  # empty for none
    model_labelled: bool

    @property
    def boxes(self) -> np.ndarray:
        return self.objects.boxes[self.objects.kept].astype(float)

    @property
    def classes(self) -> np.ndarray:
        return np.asarray(self.objects.classes[self.objects.kept])

    def flagged(self, kind: Ignored) -> np.ndarray:
        return np.asarray(self.objects.flagged(kind)[self.objects.kept])

    @property
    def file_name(self) -> str:
        return self.stem + self.files[0][0]


class Names:
    """Names that any file system takes, and that differ even where it ignores case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wanted: str) -> str:
        safe = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", wanted)
        safe = safe.encode()[-_LONGEST_NAME:].decode(errors="ignore").strip(" .") or "_"
        options = itertools.chain([safe], (f"{safe}_{number}" for number in itertools.count(len(self._taken))))
        name = next(name for name in options if fold(name) not in self._taken)
        self._taken.add(fold(name))
        return name


@dataclasses.dataclass
class Items:
    index: DatasetIndex
    changes: Changes
    holds_crowds: bool = True
    any_image: bool = True  # or else only PNG and JPEG
    has_void: bool = False  # some mask has pixels of no class

    def __post_init__(self) -> None:
        index, values = self.index, self.index.mask_values
        self._stems, self._rescaled = Names(), {name for name, own in index.sets.items() if own.range != index.range}
        numbers = tuple(range(len(index.classes.names))) if index.masks else ()
        one_each = tuple(index.mask_classes[value] for value in values) == numbers  # `data.rename` may merge them
        fits = one_each and all(0 <= value <= 255 for value in values) and list(values) == sorted(values)
        self.mask_values = values if fits else numbers
        self._colours = index.masks.colours if index.masks and one_each else ()
        self.void = max(set(range(_VOID + 1)) - set(self.mask_values))
        if index.masks and (index.set_records or not fits):
            self.changes.add(None, "mask_values", "rename", "the masks now hold each class's number, from 0")

    @functools.cached_property
    def main_shape(self) -> str | None:
        """For a format that holds one: the recipe's, or else the one that keeps the most."""
        objects = self.index.objects
        richest = richest_shape(objects.shape_counts(objects.kept), int(objects.kept.sum()))
        return next(iter(self.index.used_shapes), richest)

    def of(self, records: np.ndarray) -> Iterator[Item]:
        index, drafted = self.index, self.index.model_labelled
        for record in records.tolist():
            name, label = index.names[record], int(index.labels[record])
            if index.contents.task == "classification" and label < 0:
                self.changes.add(name, "label_unknown", "drop", "it has no known class")
                continue
            objects, (height, width) = self._objects(record), index.sizes[record].tolist()
            yield Item(
                split=index.split_of(record),
                stem=self._stem(name),
                files=self._files(record),
                width=width,
                height=height,
                label=label,
                tags=self._tags(record),
                objects=objects,
                group=index.catalog.group_names[record],
                model_labelled=bool(drafted[record]),
            )

    def _stem(self, name: str) -> str:
        """Several formats tell records apart by the stem alone, and some readers cut a second suffix from it."""
        path = PurePosixPath(name)
        wanted = path.stem if is_image(name) else path.name.replace("#", "_")
        stem = self._stems.take(re.sub(r"(?i)\.(jpg|png|xml)$", r"_\1", wanted))
        if stem != path.stem:
            self.changes.add(name, "file_name", "rename", f"it is now {stem}")
        return stem

    def _tags(self, record: int) -> list[int]:
        first, last = self.index.tag_records.searchsorted(np.array([record, record + 1], np.int32))
        return [tag for tag in dict.fromkeys(self.index.tag_classes[first:last].tolist()) if tag >= 0]

    def _objects(self, record: int) -> Objects:
        name, objects = self.index.names[record], self.index.objects.of_records(record, record + 1)
        faults = {
            "label_unknown": (objects.classes < 0, "has no known class"),
            "box_not_finite": (~np.isfinite(objects.boxes).all(1), "is not finite"),
        }
        if not self.holds_crowds:
            faults["crowd"] = objects.crowds, "is a crowd or is marked difficult, which this format cannot say"
        for code, (faulty, reason) in faults.items():
            for box in objects.boxes[faulty & objects.kept]:
                self.changes.add(name, code, "drop", f"{box_text(box)} {reason}")
            objects = objects.replace(kept=objects.kept & ~faulty)
        height, width = self.index.sizes[record].tolist()
        objects, malformed = without_malformed(objects, (height, width), self.index.keypoints)
        for box in objects.boxes[malformed]:
            self.changes.add(name, "shape_malformed", "drop", f"{box_text(box)} is kept without its malformed shape")
        return objects

    def _files(self, record: int) -> list[tuple[str, bytes]]:
        """The original bytes, unless another reader would see other pixels in them than training does."""
        index, files = self.index, list[tuple[str, bytes]]()
        differs = bool(index.catalog.flags[record] & Flag.ROTATED.value or index.read.bgr[record])
        differs |= index.set_of(record) in self._rescaled
        payloads = index.read.payloads(record)
        suffixes = [None if differs else self._suffix(record, slot, own) for slot, own in enumerate(payloads)]
        pixels = index.read(record) if index.masks or None in suffixes else []
        for slot, (payload, suffix) in enumerate(zip(payloads, suffixes, strict=True)):
            if index.fields[slot].role == "mask":
                files.append((".png", self._mask(pixels[slot][..., 0])))
            elif suffix and isinstance(payload, bytes):
                files.append((suffix, payload))
            else:
                files.append(_encoded(pixels[slot]))
                if isinstance(payload, bytes) or differs:
                    message = f"its pixels, as training reads them, are saved without loss as {files[-1][0]}"
                    self.changes.add(index.names[record], "image", "encode", message)
        return files

    def _suffix(self, record: int, slot: int, payload: Payload) -> str | None:
        if not isinstance(payload, bytes):
            return None
        files = self.index.catalog.record(record).files
        if self.any_image and slot < len(files) and is_image(files[slot]):
            return PurePosixPath(files[slot]).suffix
        return next((suffix for start, suffix in _SIGNATURES.items() if payload.startswith(start)), None)

    def _mask(self, values: np.ndarray) -> bytes:
        numbers, content = self.index.classes_in(values), io.BytesIO()  # -1 for void, which comes last
        self.has_void |= bool((numbers < 0).any())
        colours = self._colours and (*self._colours, _VOID_COLOUR)
        mask_picture(numbers, (*self.mask_values, self.void), colours).save(content, "PNG")
        return content.getvalue()


def _encoded(pixels: np.ndarray) -> tuple[str, bytes]:
    if pixels.dtype.kind == "u" and pixels.shape[-1] in (1, 3):
        return ".png", bytes(imagecodecs.png_encode(pixels))
    content, bands = io.BytesIO(), pixels.shape[-1]
    photometric, layout = "rgb" if bands == 3 else "minisblack", "contig" if bands > 1 else None
    tifffile.imwrite(content, pixels if bands > 1 else pixels[..., 0], photometric=photometric, planarconfig=layout)
    return ".tif", content.getvalue()
