"""A source's records as the rest of the framework sees them: numbered, split, and with their labels in one form."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from framework.core import images
from framework.core.boxes import to_corners
from framework.core.cache import digest
from framework.core.console import count, say
from framework.core.errors import DataError, RecordError, join_truncated
from framework.core.example import IGNORE, Example
from framework.core.ranges import UNBOUNDED, Range
from framework.index.building import catalog_of
from framework.index.catalog import Flag
from framework.index.classes import Classes
from framework.index.image_specs import image_specs, usual_range
from framework.index.loading import BAD_MASK_VALUE, ImageError, load_payloads, mask_of
from framework.index.pixels import PixelFacts, scan_pixels
from framework.index.splits import hold_out
from framework.sources import Source
from framework.sources.base import Label

MAX_MASK_CLASSES = 255
ALL = "all"  # as a split, every record


class DatasetIndex:
    """Checks repair this in memory, through `boxes`, `box_kept` and `kept`. The user's files are never touched."""

    def __init__(self, source: Source, upright: bool = True) -> None:
        self._declared = source.resolve()
        self.source = self._declared.underlying()
        self.contents = self.source.contents()
        self.catalog = catalog = catalog_of(self.source)
        if not len(catalog):
            raise DataError(f"{source.root or type(source).__name__} holds no records.", "Check data.root.")
        self.names, self.upright = catalog.names, upright
        self.readable = catalog.flags & Flag.UNREADABLE.value == 0
        self.kept = np.ones(len(catalog), bool)
        self.fields = image_specs(self.source, self.contents, catalog)
        self.range = self._range_of("input") if source.range == "auto" else source.range
        self.target_range = self._range_of("target") if self.contents.task == "regression" else None

        stored = catalog.shapes[..., :2]
        turned = upright and catalog.turned.any()
        self.shapes = np.where(catalog.turned[..., None], stored[..., ::-1], stored) if turned else stored
        self.sizes = self.shapes[:, 0] if self.readable.all() else self._sizes_or_declared()

        self.mask_values = self._mask_values()
        self.classes = self._classes()
        numbers = np.array([*map(self.classes.number_of, catalog.notes["labels"]), IGNORE], np.int32)
        self.labels, self.box_classes = numbers[catalog.labels], numbers[catalog.box_labels]
        self.box_records = catalog.box_records
        self.box_kept = np.ones(len(catalog.boxes), bool)
        self.boxes = to_corners(catalog.boxes, self.source.box_format, self.source.box_units, self.box_extents)

        self.split_names: list[str] = list(catalog.notes["splits"])
        self.splits = np.array(catalog.splits)
        self._make_validation_split()

    def __len__(self) -> int:
        return len(self.catalog)

    def split_of(self, record: int) -> str:
        return self.split_names[self.splits[record]]

    def in_split(self, split: str) -> np.ndarray:
        if split == ALL:
            return np.ones(len(self), bool)
        return np.asarray(self.splits == (self.split_names.index(split) if split in self.split_names else -1))

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.in_split(split) & self.kept).astype(np.int32)

    def boxes_of(self, record: int) -> np.ndarray:
        """Where a record's remaining boxes are in `boxes`."""
        first, last = np.searchsorted(self.box_records, np.array([record, record + 1], np.int32))
        return first + np.flatnonzero(self.box_kept[first:last])

    @property
    def box_extents(self) -> np.ndarray:
        """The width and height of each box's image. Where nothing says, fractions are held against a nominal size."""
        extents = self.sizes[self.box_records, ::-1]
        return np.where(extents > 0, extents, 1000 if self.source.box_units == "fractions" else np.inf)

    def read(self, record: int) -> list[np.ndarray]:
        """Each field's pixels, decoded in Python."""
        if not self.readable[record] and (reason := self._index_problems.get(record)):
            raise RecordError(reason)
        located, arrays = self.catalog.record(record), []
        for slot, payload in enumerate(load_payloads(self.source, located, self.contents.fields)):
            field = self.fields[slot]
            try:
                if field.role == "mask":
                    arrays.append(mask_of(payload, self.upright))
                else:
                    pixels = images.decode(payload, self.upright) if isinstance(payload, bytes) else payload
                    arrays.append(images.conform(pixels, field.channels, field.dtype))
            except RecordError as error:
                raise ImageError(located, self.contents.fields, slot, error) from None
        return arrays

    def example(self, images: Sequence[Any]) -> Example:
        """An example of this data that has no labels yet."""
        named = dict(zip(self.contents.inputs, images, strict=False))
        return Example(
            images=named, range=self.range, class_names=self.classes.names, target_range=self.target_range or UNBOUNDED
        )

    @functools.cached_property
    def pixels(self) -> PixelFacts:
        return scan_pixels(self)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of every record's name, split and content, wherever the files lie."""
        columns = (self.catalog.name_hashes, self.catalog.splits, self.catalog.hashes)
        return digest([xxhash.xxh3_64_hexdigest(column.data) for column in columns], self.catalog.notes["splits"])

    @property
    def pixels_key(self) -> str:
        """Changes whenever `read` could give other pixels."""
        return digest(
            self.catalog.folder.name, self.fingerprint, list(map(dataclasses.astuple, self.fields)), self.upright
        )

    def settled_source(self) -> Source:
        """The source with every `auto` answered, for the saved config."""
        channels = {field.channels for field in self.fields if field.role == "input"}
        return dataclasses.replace(
            self._declared,
            range=self.range,
            channels=channels.pop() if len(channels) == 1 else "auto",
            classes=self.classes.names,
            mask_values=self.mask_values,
        )

    @functools.cached_property
    def _index_problems(self) -> dict[int, str]:
        return {record: message for record, _, message in self.catalog.notes["problems"]}

    def _sizes_or_declared(self) -> np.ndarray:
        return np.where(self.readable[:, None], self.shapes[:, 0], self.catalog.declared)

    def _range_of(self, role: str) -> Range:
        slots = [slot for slot, field in enumerate(self.fields) if field.role == role]
        ranges = [usual_range(self.fields[slot].dtype, self._bounds(slot)) for slot in slots]
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def _bounds(self, slot: int) -> np.ndarray:
        known = self.catalog.bounds[:, slot]
        encoded_floats = self.fields[slot].dtype == "float32" and np.isnan(known).all()
        return self.pixels.bounds[:, slot] if encoded_floats else known

    def _mask_values(self) -> tuple[int, ...]:
        if self.source.mask_values != "auto":
            return self.source.mask_values
        values = [
            v
            for v in np.unique(self.catalog.mask_values).tolist()
            if v not in (self.source.mask_ignore, BAD_MASK_VALUE)
        ]
        if len(values) > MAX_MASK_CLASSES:
            raise DataError(
                f"the masks hold {len(values)} or more different values ({join_truncated(values, 8)}), "
                "too many to be classes.",
                "If they are pictures, set data.task=regression. If they were smoothed or saved as JPEG, "
                "save them again as PNG with one value per class.",
            )
        return tuple(values)

    def _classes(self) -> Classes:
        labels: list[Label] = self.catalog.notes["labels"]
        uses = np.concatenate([self.catalog.labels[self.catalog.labels >= 0], self.catalog.box_labels])
        seen = Counter(dict(zip(labels, np.bincount(uses, minlength=len(labels)).tolist(), strict=True)))
        if self.contents.task != "segmentation":
            return Classes.of(self.source, self.contents, seen)
        shown = tuple(f"#{value:06x}" if value > 65535 else str(value) for value in self.mask_values)
        names = self.contents.classes or shown if self.source.classes == "auto" else self.source.classes
        if len(names) != len(shown):
            raise DataError(
                f"data.classes names {len(names)} classes, "
                f"but the masks hold {len(shown)} values: {join_truncated(shown, 20)}.",
                "Name one class per value, or list each class's value in data.mask_values=[...]",
            )
        return Classes(names, dict(zip(self.mask_values, names, strict=True)))

    def _make_validation_split(self) -> None:
        if "val" in self.split_names or not self.source.val_fraction:
            return
        candidates = np.flatnonzero(self.in_split("train") & self.readable)
        if not len(candidates):
            return
        place = np.full(len(self), -1, np.int32)
        place[candidates] = np.arange(len(candidates))
        taught = np.stack([place[self.box_records], self.box_classes], 1)
        groups, hashes = self.catalog.groups[candidates], self.catalog.name_hashes[candidates]
        held = hold_out(self.source.val_fraction, hashes, groups, self.labels[candidates], taught[(taught >= 0).all(1)])
        if held.any():
            self.split_names.append("val")
            self.splits[candidates[held]] = len(self.split_names) - 1
            whole = f", as {count(len(np.unique(groups[held])), 'whole group')}" if groups.all() else ""
            say(f"data: held {count(held.sum(), 'record')} out of train for validation{whole}.")
