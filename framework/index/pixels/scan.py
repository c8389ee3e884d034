"""The scan's pass over the pixels: every image is decoded once, and what it showed is cached."""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from framework.core.console import progress
from framework.core.errors import RecordError
from framework.core.parallel import thread_map
from framework.index.catalog.catalog import Flag
from framework.index.catalog.columns import ColumnWriter, map_column
from framework.index.catalog.loading import ImageError, describe_failure
from framework.index.pixels.likeness import CELLS, thumbnail
from framework.index.pixels.reading import ImageReader
from framework.io.cache import cache_root, cached_folder
from framework.io.masks import BAD_MASK_VALUE
from framework.io.storage import read_json, write_json

Keep = Callable[[int, list[np.ndarray]], None]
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
    """`keep` is given each record that is decoded, in some thread."""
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
    unknown = [np.nan] * 2 * len(reader.fields)
    nothing = {
        "bounds": unknown,
        "bodies": unknown,
        "tints": [np.nan],
        "tones": [np.nan] * 2,
        "thumbnails": [0] * CELLS,
        "load_failed": [False],
    }
    columns, problems = ColumnWriter(folder, _TYPECODES), []
    results = thread_map(lambda number: _examine(reader, number, keep), records, _chunk(reader))
    for number, (facts, problem) in enumerate(progress("scan", results, total=len(records)), records.start):
        for name, values in (nothing | facts).items():
            columns.add(name, values)
        problems += [(number, *problem)] if problem else []
    columns.close()
    write_json(folder / "problems.json", problems)


def _chunk(reader: ImageReader) -> int:
    """So many records go to a thread together. With large ones, a long last chunk would leave the others idle."""
    return 32 if reader.catalog.shapes[:, 0, :2].max() < 1000 else 2


def _examine(reader: ImageReader, number: int, keep: Keep) -> tuple[dict[str, list[float]], tuple[str, str] | None]:
    if reader.catalog.flags[number] & Flag.UNREADABLE.value:
        return {}, None
    try:
        arrays = reader(number)
    except (RecordError, OSError) as error:
        return {"load_failed": [not isinstance(error, ImageError)]}, describe_failure(error)
    keep(number, arrays)
    facts: dict[str, list[float]] = {"bounds": [], "bodies": []}
    problem = None
    for field, pixels in zip(reader.fields, arrays, strict=True):
        if field.role == "mask" and pixels.min() == BAD_MASK_VALUE:
            pixels = np.where(pixels == BAD_MASK_VALUE, np.nan, pixels)
        low, high = float(pixels.min()), float(pixels.max())
        if not np.isfinite([low, high]).all():
            finite = np.isfinite(pixels)
            problem = problem or ("non_finite", describe_bad_values(field.name, pixels, ~finite))
            low, high = (float(pixels[finite].min()), float(pixels[finite].max())) if finite.any() else (np.nan, np.nan)
        facts["bounds"] += [low, high]
        facts["bodies"] += _body(pixels, low, high) if field.dtype in ("uint16", "float32") else [np.nan, np.nan]
        if field.role == "input" and field.channels == 3 and "tints" not in facts and not problem:
            red, _, blue = _sample(pixels).sum(0, np.float64)
            facts["tints"] = [(red - blue) / len(_sample(pixels))]
    if not problem:
        facts["tones"], facts["thumbnails"] = thumbnail(arrays[0])
    return facts, problem


def _sample(pixels: np.ndarray) -> np.ndarray:
    flat = pixels.reshape(-1, pixels.shape[-1])
    return flat[:: len(flat) // _SAMPLED | 1]


def _body(pixels: np.ndarray, low: float, high: float) -> list[float]:
    """The extremes are left out however common they are, since a no-data value can fill most of an image."""
    values = pixels[(pixels > low) & (pixels < high)]
    return [float(values.min()), float(values.max())] if len(values) >= 8 else [np.nan, np.nan]


def describe_bad_values(field: str, pixels: np.ndarray, bad: np.ndarray) -> str:
    row, column, channel = np.argwhere(bad)[0]
    others = f", and {bad.sum() - 1:,} more such values" if bad.sum() > 1 else ""
    return f"{field} holds {pixels[row, column, channel]:g} at row {row}, column {column}, channel {channel}{others}"
