"""A source's records as the rest of the framework sees them: numbered, split, and with their labels in one form."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import xxhash

from framework.core.boxes import to_corners
from framework.core.console import say
from framework.core.errors import DataError, join_truncated
from framework.core.example import IGNORE, Example
from framework.core.ranges import UNBOUNDED, Range
from framework.core.schema import Auto
from framework.core.urls import is_remote
from framework.index.catalog.catalog import Flag
from framework.index.catalog.opening import read_source
from framework.index.labels.classes import Classes, RenamedClasses, renamed_names
from framework.index.labels.keypoints import stated_or_counted, with_swaps
from framework.index.labels.masks import Masks
from framework.index.pixels.image_specs import image_specs, usual_range
from framework.index.pixels.reading import ImageReader, bgr_records
from framework.index.pixels.scan import PixelFacts, scan_pixels
from framework.index.splits.exclusion import excluded_records, takes_exclude
from framework.index.splits.history import Exposure, History
from framework.index.splits.holdout import Pool, folds_of, splits_of
from framework.index.splits.relations import Relations
from framework.io.cache import digest
from framework.sources import Source
from framework.sources.layout.guesses import collecting
from framework.sources.remote import BUDGET_GB, local_copy

ALL = "all"  # as a split, every record
_REPAIRABLE = ("kept", "labels", "tag_classes", "sizes")


class DatasetIndex:
    """It never changes: the checks make a new one with their repairs. The user's files are never touched."""

    _frozen = False
    set_records: Mapping[str, range] = MappingProxyType({})  # of a mixture: the records of each set
    weights: Mapping[str, float] = MappingProxyType({})  # and their shares of training, if those are stated

    def __init__(
        self,
        source: Source,
        upright: bool = True,
        denoise: bool = True,
        earlier_classes: tuple[str, ...] = (),
        remote_gb: float = BUDGET_GB,
        before_scan: "Callable[[DatasetIndex], None]" = lambda _: None,
        history: History | None = None,
        is_part: bool = False,
        shapes: tuple[str, ...] = (),
    ) -> None:
        """`upright` turns photos as their EXIF says, and `denoise` takes JPEG noise and grey edges out of masks.

        `before_scan` sees the index with the files' own splits, since holding out a validation split needs the scan.
        A mixture splits the records of all its parts together. `shapes` are those that the task trains on.
        """
        self.history = history or History()
        self._addresses = {key: value for key, value in source.locations().items() if is_remote(value)}
        source, rename = local_copy(source, remote_gb), source.common("rename")
        opened, catalog = read_source(dataclasses.replace(source, classes="auto") if rename else source)  # new names
        catalog = catalog.hashing(shapes)
        declared, self.source, self.native_loader = opened.declared, opened.reader, opened.native_loader
        self.contents = contents = opened.contents
        self.catalog, self.guesses, self.used_shapes = catalog, opened.guesses, shapes
        if not len(catalog):
            remarks = (remark.message for remark in catalog.remarks)
            raise DataError(f"{source.root or type(source).__name__} holds no records.", *remarks, "Check data.root.")
        self.names, self.readable = catalog.names, ~catalog.flagged(Flag.UNREADABLE)
        self.excluded = excluded_records(declared, self.names)
        self.kept = np.ones(len(catalog), bool)
        self.kept[self.excluded] = False

        self.fields = image_specs(self.source, contents, catalog)
        self.masks = Masks.of(self.source, contents, catalog, denoise) if self.slots("mask") else None
        self.mask_values = self.masks.values if self.masks else ()
        self.read = ImageReader(
            declared, self.source, catalog, self.fields, self.masks, upright, bgr_records(declared, catalog)
        )
        self.range, self.target_range = self._ranges()

        stored = catalog.shapes[..., :2]
        turned = upright and catalog.turned.any()
        self.shapes = np.where(catalog.turned[..., None], stored[..., ::-1], stored) if turned else stored
        read = self.shapes[:, 0]
        self.sizes = read if self.readable.all() else np.where(self.readable[:, None], read, catalog.declared)

        if self.masks:
            classes = Classes.of_masks(self.source, contents, self.masks)
        else:
            classes = Classes.after(() if rename else earlier_classes, self.source, contents, catalog.label_counts())
        if rename:
            names = renamed_names([(classes, catalog.notes["labels"])], rename, source.classes, earlier_classes)
            classes = RenamedClasses.over(classes, rename, names)
        self.tag_records, self.objects = catalog.tag_records, catalog.objects
        self._number_labels(classes)
        if rename:
            self.report_dropped()
        boxes = to_corners(catalog.objects.boxes, self.source.box_format, self.source.box_units, self.box_extents)
        self.objects = self.objects.replace(boxes=boxes)
        if self.source.box_units == "fractions":
            self.objects = self.objects.with_points_scaled(self.box_extents)
        self.keypoints = stated_or_counted(contents.keypoints, self.objects.keypoints)
        if not is_part or source.common("flip_idx") != "auto":
            self._settle_swaps(source.common("flip_idx"))

        self.split_names, self.splits = list(catalog.notes["splits"]), catalog.splits
        before_scan(self)
        self._split(is_part)

    def __len__(self) -> int:
        return len(self.catalog)

    def __setattr__(self, name: str, value: object) -> None:
        if self._frozen:
            raise AttributeError(f"an index cannot be changed, so {name} cannot be set. A check repairs it in `fix`.")
        super().__setattr__(name, value)

    def replace(self, **changes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        other._freeze()
        return other

    def draft(self) -> Self:
        """A copy that can be written to, for one check's repairs. `replace()` makes an index of it again."""
        other = copy.copy(self)
        vars(other).update({name: getattr(self, name).copy() for name in _REPAIRABLE}, _frozen=False)
        other.objects = self.objects.replace(
            kept=self.objects.kept.copy(), boxes=self.boxes.copy(), classes=self.box_classes.copy()
        )
        return other

    def with_ranges_refitted(self) -> Self:
        """To the records that are left."""
        bounds, target_bounds = self._ranges()
        return self.replace(range=bounds, target_range=target_bounds)

    def with_classes(self, classes: Classes) -> Self:
        other = self.draft()
        other._number_labels(classes)
        return other.replace()

    @property
    def sets(self) -> "dict[str, DatasetIndex]":
        """Of a mixture: each set with its own numbering, splits and pixels, and with the common classes and repairs."""
        return {}

    def set_of(self, record: int) -> str | None:
        return next(
            (name for name, records in self.set_records.items() if records.start <= record < records.stop), None
        )

    def slots(self, role: str) -> list[int]:
        """Which of `fields` are an `input`, a `mask` or a `target`."""
        return [slot for slot, field in enumerate(self.fields) if field.role == role]

    def split_of(self, record: int) -> str:
        return self.split_names[self.splits[record]]

    def in_split(self, split: str) -> np.ndarray:
        if split == ALL:
            return np.ones(len(self), bool)
        return np.asarray(self.splits == (self.split_names.index(split) if split in self.split_names else -1))

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.in_split(split) & self.kept).astype(np.int32)

    def seen(self, split: str) -> np.ndarray:
        """The records of a split that the weights have seen, or a copy or the group of. Test must be new to val too."""
        members = self.in_split(split) & self.kept & self.readable
        if not members.any():
            return members
        seen = self.exposure.to_training.found
        if split not in ("train", "val", ALL):
            seen = seen | self.exposure.to_validation.found
        return np.asarray(members & seen)

    def scorable(self, split: str) -> np.ndarray:
        """Only `train` is scored with its seen records. Model-labelled ones are scored only where there is no other."""
        records = self.indices(split)
        records = records if split == "train" else records[~self.seen(split)[records]]
        drafted = self.model_labelled[records]
        return records if drafted.all() else records[~drafted]

    @property
    def model_labelled(self) -> np.ndarray:
        """The records whose labels a model drafted, and nobody has checked."""
        return self.catalog.flagged(Flag.MODEL_LABELLED)

    def moved_to(self, split: str, records: np.ndarray) -> Self:
        names, splits = list(dict.fromkeys([*self.split_names, split])), np.array(self.splits)
        splits[records] = names.index(split)
        other = self.replace(split_names=names, splits=splits)
        return other.replace(exposure=other._exposure())

    def pools(self) -> list[Pool]:
        has_val = "val" in self.catalog.notes["splits"]
        return [Pool(self.read.declared, np.arange(len(self)), self.catalog.name_hashes, has_val)]

    def strata(self) -> np.ndarray:
        """Rows of (record, kind), for what the folds should share besides labels, tags and boxes."""
        return self.mask_uses()

    @property
    def boxes(self) -> np.ndarray:
        return self.objects.boxes

    @property
    def box_records(self) -> np.ndarray:
        return self.objects.records

    @property
    def box_classes(self) -> np.ndarray:
        return self.objects.classes

    def boxes_of(self, record: int) -> np.ndarray:
        """Where a record's remaining boxes are in `boxes`."""
        first, last = np.searchsorted(self.box_records, np.array([record, record + 1], np.int32))
        return first + np.flatnonzero(self.objects.kept[first:last])

    @property
    def box_extents(self) -> np.ndarray:
        """The width and height of each box's image. Where nothing says, fractions are held against a nominal size."""
        extents = self.sizes[self.box_records, ::-1]
        return np.where(extents > 0, extents, 1000 if self.source.box_units == "fractions" else np.inf)

    def stored(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """All records' numbers under one name of `Record.fields`, end to end, and where each record's start."""
        return self.catalog.stored(name)

    def class_uses(self, crowds: bool = True) -> np.ndarray:
        """A row of (record, class) for each remaining label, tag or box of a known class."""
        boxes = self.objects.kept & (crowds | ~self.objects.crowds)
        records = [np.arange(len(self), dtype=np.int32), self.tag_records, self.box_records[boxes]]
        uses = np.stack(
            [np.concatenate(records), np.concatenate([self.labels, self.tag_classes, self.box_classes[boxes]])], 1
        )
        return np.asarray(uses[uses[:, 1] >= 0])

    def mask_uses(self) -> np.ndarray:
        """A row of (record, class) for each class that a mask shows."""
        classes = self.classes_in(self.masks.found if self.masks else self.catalog.mask_values)
        uses = np.stack([self.catalog.mask_records, classes], 1)
        return np.unique(uses[uses[:, 1] >= 0], axis=0)

    def classes_in(self, values: np.ndarray) -> np.ndarray:
        """The class of each of these mask values."""
        known = sorted(self.mask_classes)
        places = np.searchsorted(known, values)
        numbers = np.array([*map(self.mask_classes.get, known), IGNORE], np.int32)
        return np.where(np.array([*known, 0])[places] == values, numbers[places], np.int32(IGNORE))

    @property
    def mask_colours(self) -> tuple[int, ...]:
        """In which the masks show each class. Empty where they hold plain levels."""
        colours = dict(zip(self.mask_values, self.masks.colours, strict=False)) if self.masks else {}
        return tuple(colours.get(value, value) for value in self.classes.output_ids) if colours else ()

    def folds(self, folds: int) -> np.ndarray:
        """Each record's fold among so many, and -1 outside train and val. Ask before the checks drop any label."""
        return folds_of(self, DatasetIndex.pools(self)[0], folds)

    def example(self, images: Sequence[Any]) -> Example:
        """An example of this data that has no labels yet."""
        named = dict(zip(self.contents.inputs, images, strict=False))
        return Example(
            images=named, range=self.range, class_names=self.classes.names, target_range=self.target_range or UNBOUNDED
        )

    @functools.cached_property
    def pixels(self) -> PixelFacts:
        return scan_pixels(self.read)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of every record's name, split and content, wherever the files lie."""
        columns = (self.catalog.name_hashes, self.catalog.splits, self.catalog.hashes)
        return digest([xxhash.xxh3_64_hexdigest(column.data) for column in columns], self.catalog.notes["splits"])

    def settled_source(self) -> Source:
        """The source with every `auto` answered, for the saved config."""
        declared, channels = self.read.declared, {self.fields[slot].channels for slot in self.slots("input")}
        if takes_exclude(declared):
            declared = dataclasses.replace(declared, exclude=tuple(self.names[n] for n in self.excluded.tolist()))
        return dataclasses.replace(
            declared.relocated(self._addresses),
            flip_idx=self.keypoints.mirrored if "keypoints" in self.used_shapes else (),
            range=self.range,
            channels=channels.pop() if len(channels) == 1 else "auto",
            classes=self.classes.names,
            mask_values=self.mask_values if self.masks or declared.mask_values == "auto" else declared.mask_values,
            mask_coding=self.masks.coding if self.masks else "stored",
            group_copies="near" if declared.group_copies == "auto" else declared.group_copies,
        )

    def report_dropped(self, whose: str = "") -> None:
        uses = self.catalog.label_counts()
        uses |= {value: int((self.masks.found == value).sum()) for value in self.mask_values} if self.masks else {}
        if dropped := [label for label in uses if self.classes.name_of(label) is None]:
            listed = (f"{self.classes.as_in_files.name_of(label)} ({uses[label]:,})" for label in dropped)
            say(f"data: left out the labels{whose} that rename drops: {join_truncated(listed, 10)}.")

    def _freeze(self) -> None:
        for value in (*vars(self).values(), *vars(self.objects).values()):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self)["_frozen"] = True

    def _number_labels(self, classes: Classes) -> None:
        """A dropped class takes its boxes and tags with it, or its records where each has one label."""
        catalog, labels = self.catalog, self.catalog.notes["labels"]
        numbers = np.array([*map(classes.number_of, labels), IGNORE], np.int32)
        stays = np.array([*(classes.name_of(label) is not None for label in labels), True])
        self.classes, self.labels = classes, numbers[catalog.labels]
        self.tag_classes = numbers[catalog.tag_labels]
        self.mask_classes = {value: classes.number_of(value) for value in self.mask_values}
        self.kept &= stays[catalog.labels]
        label_ids = catalog.objects.classes
        self.objects = self.objects.replace(classes=numbers[label_ids], kept=self.objects.kept & stays[label_ids])

    def _settle_swaps(self, flip_idx: tuple[int, ...] | Auto) -> None:
        with collecting() as guesses:
            self.keypoints = with_swaps(self.keypoints, flip_idx)
        if guesses and "keypoints" in self.used_shapes:
            self.guesses = self.guesses + guesses
            say(f"data: {guesses[0]}.")

    def _ranges(self) -> tuple[Range, Range | None]:
        stated = self.read.declared.range
        target = self.history.target_range or self._range_of("target") if self.slots("target") else None
        return self._range_of("input") if stated == "auto" else stated, target

    def _range_of(self, role: str) -> Range:
        ranges = [usual_range(self.fields[slot].dtype, self._bounds(slot)[self.kept]) for slot in self.slots(role)]
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def _bounds(self, slot: int) -> np.ndarray:
        known = self.catalog.bounds[:, slot]
        encoded_floats = self.fields[slot].dtype == "float32" and np.isnan(known).all()
        return self.pixels.bounds[:, slot] if encoded_floats else known

    def _split(self, is_part: bool = False) -> None:
        self.relations = Relations(self.read, self.labels, near=self.read.declared.group_copies != "exact")
        self.exposure = self._exposure()
        if not is_part:
            self.split_names, self.splits = splits_of(self)
            self.exposure = self._exposure()
        self._freeze()

    def _exposure(self) -> Exposure:
        used = np.array(self.readable)
        used[self.excluded] = False
        return Exposure(self.relations, self.history, used & self.in_split("train"), used & self.in_split("val"))
