"""The scan's pass over the pixels: every image is decoded once, and what it showed is cached."""

import dataclasses
import functools
import shutil
from pathlib import Path

import numpy as np

from framework.core.errors import RecordError
from framework.index.catalog.catalog import Flag
from framework.index.catalog.columns import map_column
from framework.index.catalog.loading import ImageError, describe_failure
from framework.index.catalog.probing import finite_bounds
from framework.index.pixels.image_specs import ImageSpec
from framework.index.pixels.likeness import CELLS, thumbnails_of
from framework.index.pixels.passes import Keep, read_all
from framework.index.pixels.reading import ImageReader, PartReader, Stacks
from framework.io.cache import cache_root, cached_folder
from framework.io.masks import BAD_MASK_VALUE
from framework.io.storage import read_json, write_json

_TYPECODES = {"bounds": "f", "bodies": "f", "tints": "f", "tones": "f", "thumbnails": "b", "load_failed": "B"}
_SAMPLED = 4096  # values of an image, for its statistics


@dataclasses.dataclass(frozen=True)
class PixelFacts:
    """Each array has a row for each record. It is NaN where the record is unreadable, or has no such thing."""

    bounds: np.ndarray  # [fields, 2]: the lowest and highest finite value
    bodies: np.ndarray  # [fields, 2]: the next lowest and next highest, where there are more than 8 bits
    tints: np.ndarray  # the mean of red less blue, in the first colour input
    tones: np.ndarray  # [2]: the mean and deviation of the first input's thumbnail
    thumbnails: np.ndarray  # [cells] int8: with those taken out; 0 where there is none
    problems: list[tuple[int, str, str]]  # record, finding code, message


def is_scanned(reader: ImageReader) -> bool:
    return (cache_root() / "scan" / reader.key).is_dir()


def scan_pixels(reader: ImageReader, keep: Keep = lambda *_: None) -> PixelFacts:
    """`keep` is given the records that are decoded, in some thread."""
    records, fields = len(reader.catalog), len(reader.fields)
    fill = functools.partial(_write, reader, range(records), keep)
    folder = cached_folder("scan", reader.key, fill)
    # A disk that failed may work again, with no file changed.
    if any(map(reader.loads, np.flatnonzero(map_column(folder / "load_failed", "B")).tolist())):
        shutil.rmtree(folder, ignore_errors=True)
        folder = cached_folder("scan", reader.key, fill)
    column = {name: map_column(folder / name, code) for name, code in _TYPECODES.items()}
    return PixelFacts(
        column["bounds"].reshape(records, fields, 2),
        column["bodies"].reshape(records, fields, 2),
        column["tints"],
        column["tones"].reshape(records, 2),
        column["thumbnails"].reshape(records, CELLS),
        [tuple(problem) for problem in read_json(folder / "problems.json")],
    )


def scan_with_others(reader: ImageReader, rank: int, size: int) -> None:
    """Each worker scans its own part into the cache, and then whichever it does not find there, made or in the making.

    So workers that share a cache share the work, and none depends on another.
    """
    ends, parts = np.linspace(0, len(reader.catalog), size + 1, dtype=int).tolist(), [Path()] * size
    for part in np.roll(range(size), -rank).tolist():
        fill = functools.partial(_write, reader, range(ends[part], ends[part + 1]), lambda *_: None)
        parts[part] = cached_folder("scan", f"{reader.key}-{part}-of-{size}", fill)

    def join(folder: Path) -> None:
        for name in _TYPECODES:
            (folder / name).write_bytes(b"".join((part / name).read_bytes() for part in parts))
        write_json(folder / "problems.json", [one for part in parts for one in read_json(part / "problems.json")])

    cached_folder("scan", reader.key, join)


def _write(reader: ImageReader, records: range, keep: Keep, folder: Path) -> None:
    sheet, left = _Sheet(reader.fields, records), ~reader.catalog.flagged(Flag.UNREADABLE)

    def enter(numbers: np.ndarray, stacks: Stacks) -> None:
        keep(numbers, stacks)
        sheet.enter(numbers, stacks)
        left[numbers] = False

    def enter_from(part: PartReader, numbers: np.ndarray, stacks: Stacks) -> None:
        enter(numbers + part.start, part.in_common(stacks))

    if len(records) == len(left):  # each set of a mixture is also checked alone, and one decoding serves both
        for part in reader.part_readers():
            scan_pixels(part.read, functools.partial(enter_from, part))
    read_all("scan", reader, records.start + np.flatnonzero(left[records.start : records.stop]), enter, sheet.fail)
    sheet.save(folder)


class _Sheet:
    """The facts of a range of records, which threads fill in in any order."""

    def __init__(self, fields: tuple[ImageSpec, ...], records: range) -> None:
        self._fields, self._first, count = fields, records.start, len(records)
        self.bounds, self.bodies = np.full((2, count, len(fields), 2), np.nan, np.float32)
        self.tints, self.tones = np.full(count, np.nan, np.float32), np.full((count, 2), np.nan, np.float32)
        self.thumbnails, self.load_failed = np.zeros((count, CELLS), np.int8), np.zeros(count, bool)
        self._problems: dict[int, tuple[str, str]] = {}

    def enter(self, records: np.ndarray, stacks: Stacks) -> None:
        rows, is_sound, has_tints = records - self._first, np.ones(len(records), bool), False
        for slot, (field, stack) in enumerate(zip(self._fields, stacks, strict=True)):
            if field.role == "mask" and stack.min() == BAD_MASK_VALUE:
                stack = np.where(stack == BAD_MASK_VALUE, np.nan, stack)
            values = stack.reshape(len(stack), -1)
            if values.dtype.kind == "f":
                for place in np.flatnonzero(is_sound & ~np.isfinite(values).all(1)):
                    message = describe_bad_values(field.name, stack[place], ~np.isfinite(stack[place]))
                    self._problems[int(records[place])], is_sound[place] = ("non_finite", message), False
            self.bounds[rows, slot] = bounds = finite_bounds(values)
            if field.dtype in ("uint16", "float32"):
                self.bodies[rows, slot] = _bodies(values, bounds)
            if field.role == "input" and field.channels == 3 and not has_tints:
                self.tints[rows], has_tints = np.where(is_sound, _tints(stack), np.nan), True
        tones, cells = thumbnails_of(stacks[0])
        self.tones[rows[is_sound]], self.thumbnails[rows[is_sound]] = tones[is_sound], cells[is_sound]

    def fail(self, record: int, error: Exception) -> None:
        if not isinstance(error, RecordError | OSError):
            raise error
        self.load_failed[record - self._first] = not isinstance(error, ImageError)
        self._problems[record] = describe_failure(error)

    def save(self, folder: Path) -> None:
        for name in _TYPECODES:
            (folder / name).write_bytes(getattr(self, name).data)
        write_json(folder / "problems.json", [(record, *self._problems[record]) for record in sorted(self._problems)])


@np.errstate(invalid="ignore")
def _tints(stack: np.ndarray) -> np.ndarray:
    pixels = stack.reshape(len(stack), -1, 3)
    sample = pixels[:, :: pixels.shape[1] // _SAMPLED | 1]
    return np.asarray((sample[..., 0].sum(1, np.float64) - sample[..., 2].sum(1, np.float64)) / sample.shape[1])


def _bodies(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The extremes are left out however common they are, since a no-data value can fill most of an image."""
    lows, highs = np.split(bounds.astype(values.dtype), 2, 1)
    inner = (values > lows) & (values < highs)
    bodies = np.stack([np.where(inner, values, highs).min(1), np.where(inner, values, lows).max(1)], 1)
    return np.where(np.count_nonzero(inner, axis=1, keepdims=True) >= 8, bodies, np.nan)


def describe_bad_values(field: str, pixels: np.ndarray, bad: np.ndarray) -> str:
    row, column, channel = np.argwhere(bad)[0]
    others = f", and {bad.sum() - 1:,} more such values" if bad.sum() > 1 else ""
    return f"{field} holds {pixels[row, column, channel]:g} at row {row}, column {column}, channel {channel}{others}"
