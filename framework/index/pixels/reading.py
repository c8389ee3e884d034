"""A record's pixels, decoded in Python and brought to the one form of its set."""

import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from framework.core.errors import ConfigError, RecordError, suggest
from framework.index.catalog.catalog import Catalog, Flag
from framework.index.catalog.loading import ImageError, content_hash, load_payloads, load_stacked, raw_mask
from framework.index.labels.masks import Masks
from framework.index.pixels.image_specs import ImageSpec
from framework.io import images
from framework.io.cache import cache_root, digest
from framework.io.retrying import is_transient
from framework.sources import Source
from framework.sources.base import Payload

Stacks = list[np.ndarray]  # for each field, [records, height, width, channels]
_UNPACKINGS = 3  # whatever clears the cache may still be at it


class ChangedError(RecordError):
    """The record is no longer what was indexed and checked."""

    def __init__(self) -> None:
        super().__init__("its file has changed since the data was indexed and checked")


class PartReader(NamedTuple):
    """One set of a mixture."""

    read: "ImageReader"
    start: int  # of its records in the whole
    in_common: Callable[[Stacks], Stacks]  # from its own form to that of the whole


@dataclasses.dataclass(frozen=True, eq=False)
class ImageReader:
    declared: Source  # the source of the config, whose `underlying()` is `source`
    source: Source
    catalog: Catalog
    fields: tuple[ImageSpec, ...]
    masks: Masks | None
    upright: bool
    bgr: np.ndarray  # which records are stored as blue, green, red

    def __call__(self, record: int) -> list[np.ndarray]:
        """Each field's pixels."""
        arrays = []
        for slot, payload in enumerate(self.payloads(record)):
            try:
                arrays.append(self._pixels(payload, self.fields[slot], self.bgr[record]))
            except RecordError as error:
                raise ImageError(self.catalog.record(record), self._names, slot, error) from None
        return arrays

    def stacked(self, records: np.ndarray) -> Stacks | None:
        """From one read. None unless they are sound rows of an array that follow one another, and are as indexed."""
        catalog, bgr = self.catalog, self.bgr[records]
        file_ids = catalog.file_ids[records]
        in_a_row = (file_ids == file_ids[0]).all() and (np.diff(catalog.rows[records]) == 1).all()
        if self.masks or not in_a_row or (bgr != bgr[0]).any() or (catalog.flags[records] & Flag.UNREADABLE).any():
            return None
        stacks = load_stacked(self.source, catalog.record(records[0]), len(records))
        if not stacks or list(catalog.touched(file_ids[0])):
            return None
        try:
            return [
                as_one_image(functools.partial(self._pixels, field=field, bgr=bgr[0]), stack)
                for stack, field in zip(stacks, self.fields, strict=True)
            ]
        except RecordError:
            return None

    def part_readers(self) -> list[PartReader]:
        return []

    def payloads(self, record: int) -> list[Payload]:
        if self.catalog.flags[record] & Flag.UNREADABLE.value:
            raise RecordError(self._problems[record])
        for attempt in range(_UNPACKINGS * self.is_unpacked):
            with contextlib.suppress(RecordError, OSError):
                return self._load(record)
            # The cache is ours, so the user's data is not at fault. Reading the records again unpacks it again.
            time.sleep(attempt / 2)
            with contextlib.suppress(OSError):
                collections.deque(self.declared.underlying().records(), maxlen=0)
        return self._load(record, _may_come_back)

    def loads(self, record: int) -> bool:
        try:
            self._load(record)
        except (RecordError, OSError):
            return False
        return True

    def changed(self) -> list[int]:
        """The records that were readable when they were indexed, and now hold something else, or nothing."""
        if self.is_unpacked:
            return []
        touched = np.isin(self.catalog.file_ids, list(self.catalog.touched())).any(1)
        suspects = np.flatnonzero(touched & ~self.catalog.flagged(Flag.UNREADABLE)).tolist()
        return [record for record in suspects if not self.loads(record)]

    @functools.cached_property
    def is_unpacked(self) -> bool:
        """Whether we made the files, in the cache, which may be cleared at any time. A bucket's copy is plain data."""
        paths, cache = self.catalog.paths, cache_root()
        ends = [Path(paths[end]) for end in (0, len(paths) - 1) if len(paths)]
        return any(end.is_relative_to(cache) and not end.is_relative_to(cache / "remote") for end in ends)

    @functools.cached_property
    def key(self) -> str:
        """Changes whenever the pixels could."""
        catalog, masks = self.catalog, self.masks
        columns = [xxhash.xxh3_64_hexdigest(column.data) for column in (catalog.hashes, catalog.stamps, self.bgr)]
        mask_reading = masks and (masks.coding, masks.snaps and masks.tally.values[masks.clean])
        return digest(
            catalog.folder.name, columns, list(map(dataclasses.astuple, self.fields)), self.upright, mask_reading
        )

    @functools.cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @functools.cached_property
    def _problems(self) -> dict[int, str]:
        return {record: message for record, _, message in self.catalog.notes["problems"]}

    def _load(self, record: int, should_retry: Callable[[Exception], bool] = is_transient) -> list[Payload]:
        payloads = load_payloads(self.source, self.catalog.record(record), self._names, should_retry)
        if self._differs(record, payloads) and list(self.catalog.touched(self.catalog.file_ids[record])):
            raise ChangedError
        return payloads

    def _differs(self, record: int, payloads: Sequence[Payload]) -> bool:
        inputs = len(self.fields) - (self.fields[-1].role != "input")
        indexed = int(self.catalog.pixel_hashes[record]), int(self.catalog.answer_hashes[record])
        return (content_hash(payloads[:inputs]), content_hash(payloads[inputs:])) != indexed

    def _pixels(self, payload: Payload, field: ImageSpec, bgr: bool) -> np.ndarray:
        if self.masks and field.role == "mask":
            return self.masks.read(raw_mask(payload, self.upright))
        if isinstance(payload, bytes):
            payload = images.decode(payload, self.upright, channels=field.channels)
        if bgr and payload.shape[-1] in (3, 4):
            payload = payload[..., [2, 1, 0, 3][: payload.shape[-1]]]
        return images.conform(payload, field.channels, field.dtype)


def as_one_image(convert: Callable[[np.ndarray], np.ndarray], stack: np.ndarray) -> np.ndarray:
    """For a conversion that treats each pixel by itself."""
    return convert(stack.reshape(-1, *stack.shape[2:])).reshape(*stack.shape[:3], -1)


def _may_come_back(error: Exception) -> bool:
    """The record was read when it was indexed, so even its absence may be a mount's passing fault."""
    return isinstance(error, OSError) or is_transient(error)


def bgr_records(source: Source, catalog: Catalog) -> np.ndarray:
    splits: list[str] = catalog.notes["splits"]
    for split in source.bgr_splits:
        if split not in (*splits, "all"):
            raise ConfigError(f"data.bgr_splits names {split}, which the files lack.", suggest(split, [*splits, "all"]))
    return np.array([split in source.bgr_splits or "all" in source.bgr_splits for split in splits])[catalog.splits]
