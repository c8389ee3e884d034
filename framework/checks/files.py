"""Checks of whole records: can they be read, are they what the labels say, and is each there once."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Action, Check, Fault, ModelView
from framework.index.catalog import Flag
from framework.index.dataset import DatasetIndex


def problems(index: DatasetIndex, code: str) -> Iterator[Fault]:
    """What indexing and decoding ran into, under one finding code."""
    for record, found, message in sorted([*map(tuple, index.catalog.notes["problems"]), *index.pixels.problems]):
        if found == code:
            yield Fault(message, record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordCorrupt(Check):
    """A record or label file that is cut short, fails its checksum or lacks a field."""

    advice = "Copy or export the file again."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "record_corrupt")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageMissing(Check):
    """The labels name an image that is not there."""

    advice = "Check data.root, and that the images are unpacked."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "image_missing")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageCorrupt(Check):
    """An image that does not decode to its end."""

    advice = "Copy the images again."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "image_corrupt")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExifRotated(Check):
    """A photo stored on its side. The fix turns it as viewers do; any other action reads it as stored."""

    usual_action = "fix"
    advice = "If it was labelled as stored, set validate.exif_rotated.action=ignore."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        for record in np.flatnonzero(index.catalog.flags & Flag.ROTATED.value).tolist():
            yield Fault("its EXIF orientation turns or mirrors it", record)

    def fix(self, index: DatasetIndex, fault: Fault) -> Action:
        return "fix"  # the index was told to read upright, since every other check needs the true size


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageSizeMismatch(Check):
    """The size in the labels, or the size of the mask, is not the image's."""

    usual_action = "warn"
    advice = "Look at these with `interlock preview`: their labels may belong to another copy of the image."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        masks = index.contents.task == "segmentation"
        declared, told = (index.shapes[:, -1], "its mask is") if masks else (index.catalog.declared, "the labels say")
        differs = index.readable & declared.all(1) & (declared != index.sizes).any(1)
        for record in np.flatnonzero(differs).tolist():
            (height, width), (told_height, told_width) = index.sizes[record], declared[record]
            if (height, width) == (told_width, told_height):
                cause = "width and height are swapped"
            else:
                factors = dict.fromkeys(f"{factor:.3g}" for factor in (width / told_width, height / told_height))
                cause = f"it was resized by a factor of {' x '.join(factors)}"
            yield Fault(f"the image is {width}x{height}, but {told} {told_width}x{told_height}: {cause}", record)


def _among(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `np.isin`, which takes several times the memory of `keys`."""
    ordered = np.sort(wanted)
    return ordered.take(ordered.searchsorted(keys), mode="clip") == keys if len(wanted) else np.zeros(len(keys), bool)


def _repeats(records: np.ndarray, keys: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each record whose key an earlier one has, with the first of those."""
    ordered = np.sort(keys[records])  # repeats are few, and the bookkeeping below takes much memory
    records = records[_among(keys[records], ordered[1:][ordered[1:] == ordered[:-1]])]
    _, first, inverse = np.unique(keys[records], return_index=True, return_inverse=True)
    originals = records[first[inverse]]
    repeated = originals != records
    return zip(records[repeated].tolist(), originals[repeated].tolist(), strict=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordDuplicate(Check):
    """The same image twice in one split."""

    usual_action = "warn"
    advice = "A repeated record counts double."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        for split in index.split_names:
            records = np.flatnonzero(index.in_split(split) & index.readable)
            for record, original in _repeats(records, index.catalog.pixel_hashes):
                same = index.catalog.hashes[record] == index.catalog.hashes[original]
                yield Fault(
                    f"it is the same image as {index.names[original]}{'' if same else ', with other labels'}", record
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitLeak(Check):
    """A validation or test record whose image, or group (a drive, a video), is in train too."""

    usual_action = "warn"
    advice = "Scores on these records will be too high."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        train = np.flatnonzero(index.in_split("train") & index.readable)
        open_cases = (index.in_split("val") | index.in_split("test")) & index.readable
        relations = {"the same image as": index.catalog.pixel_hashes, "in the same group as": index.catalog.groups}
        for relation, keys in relations.items():
            twins = train[_among(keys[train], keys[open_cases & (keys != 0)])]
            known, first = np.unique(keys[twins], return_index=True)
            leaked = open_cases & _among(keys, known)
            open_cases &= ~leaked
            for record in np.flatnonzero(leaked).tolist():
                twin = twins[first[np.searchsorted(known, keys[record])]]
                yield Fault(f"it is {relation} {index.names[twin]} in train", record)
