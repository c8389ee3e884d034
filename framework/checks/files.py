"""Checks of whole records: can they be read, are they what the labels say, and is each there once."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Action, Check, Fault, ModelView
from framework.core.components import among
from framework.core.console import count
from framework.core.errors import RecordError
from framework.index.catalog.catalog import Flag
from framework.index.dataset import DatasetIndex
from framework.io import images


def problems(index: DatasetIndex, code: str) -> Iterator[Fault]:
    """What indexing and decoding ran into, under one finding code."""
    for record, found, message in sorted([*map(tuple, index.catalog.notes["problems"]), *index.pixels.problems]):
        if found == code:
            yield Fault(message, record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordCorrupt(Check):
    """A record or label file that is cut short, fails its checksum or lacks a field."""

    advice = "Copy or export the file again."
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "record_corrupt")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageMissing(Check):
    """The labels name an image that is not there."""

    advice = "Check data.root, and that the images are unpacked."
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "image_missing")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageCorrupt(Check):
    """An image that does not decode to its end."""

    advice = "Copy the images again."
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "image_corrupt")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExifRotated(Check):
    """A photo stored on its side. The fix turns it as viewers do; any other action reads it as stored."""

    usual_action = "fix"
    advice = "If it was labelled as stored, set validate.exif_rotated.action=ignore."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        for record in np.flatnonzero(index.catalog.flagged(Flag.ROTATED)).tolist():
            yield Fault("its EXIF orientation turns or mirrors it", record)

    def fix(self, index: DatasetIndex, fault: Fault) -> Action:
        return "fix"  # the index was told to read upright, since every other check needs the true size


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageSizeMismatch(Check):
    """The size in the labels, or the size of the mask, is not the image's."""

    usual_action = "warn"
    advice = "Look at these with `interlock preview`: their labels may belong to another copy of the image."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        declared, told = (
            (index.shapes[:, -1], "its mask is") if index.masks else (index.catalog.declared, "the labels say")
        )
        differs = index.readable & declared.all(1) & (declared != index.sizes).any(1)
        for record in np.flatnonzero(differs).tolist():
            (height, width), (told_height, told_width) = index.sizes[record], declared[record]
            if (height, width) == (told_width, told_height):
                cause = "width and height are swapped"
            else:
                factors = dict.fromkeys(f"{factor:.3g}" for factor in (width / told_width, height / told_height))
                cause = f"it was resized by a factor of {' x '.join(factors)}"
            yield Fault(f"the image is {width}x{height}, but {told} {told_width}x{told_height}: {cause}", record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BandUnread(Check):
    """Part of an image that is not read as data: a TIFF's further pages, or a band that passes for transparency."""

    usual_action = "warn"
    advice = "Look at the images with `interlock preview`."
    can_drop = False
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        if len(paged := np.flatnonzero(index.catalog.flagged(Flag.PAGED))):
            yield Fault(
                f"only the first page is read of {count(len(paged), 'record')} with several, such as "
                f"{index.names[paged[0]]}: save each page as a file, or the pages as the bands of one"
            )
        channels, alpha = index.fields[0].channels, np.flatnonzero(index.catalog.flagged(Flag.ALPHA))
        if index.source.channels == "auto" and len(alpha) > len(index) / 2:
            sampled = [_last_band_is_data(index, record) for record in alpha[:: len(alpha) // 8 + 1].tolist()]
            if sum(sampled) > len(sampled) / 2:
                yield Fault(
                    f"the last band is taken for transparency, and the images are laid over white, but it is seldom "
                    f"opaque: if it is data, such as infrared or depth, set data.channels={channels + 1}"
                )


def _last_band_is_data(index: DatasetIndex, record: int) -> bool:
    try:
        payload = index.read.payloads(record)[0]
        pixels = (
            images.decode(payload, channels=index.fields[0].channels + 1) if isinstance(payload, bytes) else payload
        )
    except (RecordError, OSError):  # another check names it
        return False
    if pixels.shape[-1] not in (2, 4) or pixels.dtype.kind != "u":
        return False
    band = pixels[..., -1]
    return bool((band == np.iinfo(band.dtype).max).sum() < np.count_nonzero(band) / 2)


def _repeats(records: np.ndarray, keys: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each record whose key an earlier one has, with the first of those."""
    ordered = np.sort(keys[records])  # repeats are few, and the bookkeeping below takes much memory
    records = records[among(keys[records], ordered[1:][ordered[1:] == ordered[:-1]])]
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
            records = np.setdiff1d(np.flatnonzero(index.in_split(split) & index.readable), index.excluded, True)
            for record, original in _repeats(records, index.catalog.pixel_hashes):
                same = index.catalog.hashes[record] == index.catalog.hashes[original]
                same |= index.set_of(record) != index.set_of(original)  # two formats spell the same labels differently
                yield Fault(
                    f"it is the same image as {index.names[original]}{'' if same else ', with other labels'}", record
                )
