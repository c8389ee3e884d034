"""What there is to predict for, as arrays in the model's own form."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from framework.core import images
from framework.core.errors import DataError, RecordError, join_truncated
from framework.core.paths import IMAGE_SUFFIXES, child, name_under, walk
from framework.core.ranges import span
from framework.core.schema import decided
from framework.core.video import VIDEO_SUFFIXES, is_animated, is_video, read_frames
from framework.index.image_specs import ImageSpec
from framework.sources import Source
from framework.sources.pairs.matching import files_by_key

Picture = str | Path | np.ndarray


class Shot(NamedTuple):
    arrays: list[np.ndarray]  # one for each of the model's inputs
    time: float | None = None  # in its video


@dataclasses.dataclass(frozen=True)
class Item:
    pictures: Sequence[Picture]  # one for each of the model's inputs
    name: str  # of what is written for it

    def __str__(self) -> str:
        return self.name if isinstance(self.pictures[0], np.ndarray) else str(self.pictures[0])

    def shots(self, inputs: list[ImageSpec], data: Source) -> Iterator[Shot]:
        """One for a still image. Raises RecordError or OSError."""
        first = self.pictures[0]
        if (
            len(inputs) == 1
            and not isinstance(first, np.ndarray)
            and (is_video(Path(first)) or is_animated(Path(first)))
        ):
            yield from (Shot([_conformed(pixels, inputs[0], data)], time) for pixels, time in read_frames(Path(first)))
            return
        if len(self.pictures) != len(inputs):
            raise RecordError(f"the model takes {join_truncated(field.name for field in inputs)}, so give one for each")
        pairs = zip(self.pictures, inputs, strict=True)
        arrays = [_conformed(_pixels(picture, field, data), field, data) for picture, field in pairs]
        if len({array.shape[:2] for array in arrays}) > 1:
            raise RecordError("its input images differ in size")
        yield Shot(arrays)


def items_in(paths: Sequence[Path], inputs: list[ImageSpec]) -> Iterator[Item]:
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist.", "Give images or videos, or folders of them.")
    if len(inputs) == 1:
        groups = [
            (path, [file])
            for path in paths
            for file in ([path] if path.is_file() else walk(path, IMAGE_SUFFIXES + VIDEO_SUFFIXES))
        ]
    elif all(path.is_file() for path in paths) and len(paths) == len(inputs):
        groups = [(paths[0], list(paths))]
    else:
        folders = [[child(path, field.name) or path / field.name for field in inputs] for path in paths]
        indexed = [(own, list(map(files_by_key, own))) for own in folders]
        groups = [
            (own[0], [files.get(key, folder / first.name) for folder, files in zip(own, by_key, strict=True)])
            for own, by_key in indexed
            for key, first in by_key[0].items()
        ]
    if not groups:
        wanted = (
            f"This model takes {join_truncated(field.name for field in inputs)}: give a file or a subfolder for each."
        )
        raise DataError(
            f"there is no image in {', '.join(map(str, paths))}.",
            wanted if len(inputs) > 1 else "Give images or videos, or folders of them.",
        )
    taken: set[str] = set()
    for root, files in groups:
        stem = name = name_under(root, files[0]).rsplit(".", 1)[0]
        while name.casefold() in taken:
            name = f"{stem}-{len(taken)}" if name == stem else f"{name}-"
        taken.add(name.casefold())
        yield Item(files, name)


def _pixels(picture: Picture, field: ImageSpec, data: Source) -> np.ndarray:
    if not isinstance(picture, np.ndarray):
        return images.decode(Path(picture).read_bytes(), channels=field.channels, full_tiff=data.full_tiff)
    pixels = picture[..., None] if picture.ndim == 2 else picture
    if pixels.ndim != 3 or not pixels.size or pixels.shape[-1] not in (1, 3, field.channels):
        raise RecordError(f"its shape is {picture.shape}, not (height, width, {field.channels})")
    if pixels.dtype.name not in ("uint8", field.dtype):
        raise RecordError(f"it is {pixels.dtype}, whose range is unclear: give uint8, from 0 to 255")
    return pixels


def _conformed(pixels: np.ndarray, field: ImageSpec, data: Source) -> np.ndarray:
    """An ordinary picture for a model of float arrays is taken to fill their range."""
    conformed, bounds = images.conform(pixels, field.channels, field.dtype), decided(data.range)
    if field.dtype == "float32" and pixels.dtype.kind == "u":
        return np.asarray(conformed * (span(bounds) / np.iinfo(pixels.dtype).max) + bounds[0])
    return conformed
