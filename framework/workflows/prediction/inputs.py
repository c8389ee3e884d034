"""What there is to predict for, as arrays in the model's own form."""

import dataclasses
import functools
import io
import itertools
import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from framework.core.errors import DataError, RecordError, join_truncated
from framework.core.parallel import cpu_count, map_threads
from framework.core.ranges import Range
from framework.index.pixels.image_specs import ImageSpec
from framework.io import images
from framework.io.paths import IMAGE_SUFFIXES, child, name_under, walk
from framework.io.video import VIDEO_SUFFIXES, is_animated, is_video, read_frames
from framework.plan.levels import Levels
from framework.plan.plan import Plan
from framework.sources.formats.pairs.matching import files_by_key

Picture = str | Path | np.ndarray | Image.Image
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_WRITTEN = (".png", ".npy", ".mp4")
_MOST_PIXELS_AHEAD = 2**24  # of one image. Several for each core are held at once


class Shot(NamedTuple):
    arrays: list[np.ndarray]  # one for each of the model's inputs
    time: float | None = None  # in its video


@dataclasses.dataclass(frozen=True)
class InputItem:
    pictures: Sequence[Picture]  # one for each of the model's inputs
    name: str  # of what is written for it

    def __str__(self) -> str:
        return str(self.pictures[0]) if isinstance(self.pictures[0], str | os.PathLike) else self.name

    @property
    def files(self) -> list[Path]:
        return [Path(picture) for picture in self.pictures if isinstance(picture, str | os.PathLike)]

    @functools.cached_property
    def is_moving(self) -> bool:
        return len(self.pictures) == 1 and any(is_video(file) or is_animated(file) for file in self.files)

    @functools.cached_property
    def size(self) -> tuple[int, int] | None:
        """Its height and width. None where it cannot be read, which `shots` will explain."""
        first = self.pictures[0]
        if isinstance(first, np.ndarray):
            return (first.shape[0], first.shape[1]) if first.ndim in (2, 3) and first.size else None
        if isinstance(first, Image.Image):
            is_turned = first.getexif().get(ExifTags.Base.Orientation, 1) >= 5
            return first.size if is_turned else (first.height, first.width)
        if not isinstance(first, str | os.PathLike):
            return None
        try:
            if not self.is_moving:
                return images.probe(Path(first).read_bytes()).upright_size
            return next((frame.pixels.shape[:2] for frame in read_frames(Path(first))), None)
        except (RecordError, OSError):
            return None

    @property
    def can_go_ahead(self) -> bool:
        """Beside others. A video, a huge image or a bad one waits for its turn."""
        return not self.is_moving and self.size is not None and math.prod(self.size) <= _MOST_PIXELS_AHEAD

    def shots(self, inputs: list[Levels], plan: Plan, stated_range: Range | None = None) -> Iterator[Shot]:
        """One for a still image. Raises RecordError or OSError."""
        if len(self.pictures) != len(inputs):
            names = join_truncated(levels.spec.name for levels in inputs)
            raise RecordError(f"the model takes {names}, so give one for each")
        if self.is_moving:
            for pixels, time in read_frames(self.files[0]):
                yield Shot([inputs[0].conformed(pixels, stated_range)], time)
            return
        arrays = [
            levels.conformed(_pixels(picture, levels.spec, plan), stated_range)
            for picture, levels in zip(self.pictures, inputs, strict=True)
        ]
        if len({array.shape[:2] for array in arrays}) > 1:
            raise RecordError("its input images differ in size")
        yield Shot(arrays)


def op_threads_for(paths: Sequence[Path]) -> int:
    """Images that go side by side share out the cores. That is faster than splitting each small op over them all."""
    files = (file for path in paths if path.exists() for file in _files_in(path))
    first = [InputItem([file], "") for file in itertools.islice(files, map_threads())]
    return cpu_count() // len(first) if first and all(item.can_go_ahead for item in first) else cpu_count()


def _files_in(path: Path) -> Iterable[Path]:
    return [path] if path.is_file() else walk(path, IMAGE_SUFFIXES + VIDEO_SUFFIXES)


def items_in(paths: Sequence[Path], inputs: list[ImageSpec]) -> Iterator[InputItem]:
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist.", "Give images or videos, or folders of them.")
    if len(inputs) == 1:
        groups = [(path, [file]) for path in paths for file in _files_in(path)]
    elif all(path.is_file() for path in paths) and len(paths) == len(inputs):
        groups = [(paths[0], list(paths))]
    else:
        folders = [[child(path, field.name) or path / field.name for field in inputs] for path in paths]
        indexed = [(group, list(map(files_by_key, group))) for group in folders]
        groups = [
            (group[0], [files.get(key, folder / first.name) for folder, files in zip(group, by_key, strict=True)])
            for group, by_key in indexed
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
    names = _distinct([name_under(root, files[0]).rsplit(".", 1)[0] for root, files in groups])
    yield from (InputItem(files, name) for (_, files), name in zip(groups, names, strict=True))


def _distinct(stems: list[str]) -> Iterator[str]:
    """Names whose files differ on any file system. A video's name is also a folder, of its frames."""
    folders = {_folded(str(folder)) for stem in stems for folder in PurePosixPath(stem).parents}
    frames = {_folded(str(path.parent)) for path in map(PurePosixPath, stems) if _is_frame_number(path.name)}
    taken: set[str] = set()
    for stem in stems:
        name = stem
        while (key := _folded(name)) in taken or key in frames or any(key + suffix in folders for suffix in _WRITTEN):
            name = f"{stem}-{len(taken)}" if name == stem else f"{name}-"
        taken.add(key)
        yield name


def _is_frame_number(name: str) -> bool:
    return name.isdecimal() and len(name) >= 6


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def turns_photos(plan: Plan) -> bool:
    """Whether the run read its own files as their EXIF says."""
    rotated = plan.validate.get("exif_rotated")
    return rotated is None or rotated.chosen_action == "fix"


def _as_file(image: Image.Image, upright: bool) -> bytes:
    """So that palettes, transparency and depths are taken exactly as a file's are."""
    content = io.BytesIO()
    try:
        image = ImageOps.exif_transpose(image) if upright else image
        image.save(content, "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=0)
    except (ValueError, AssertionError) as error:
        raise RecordError(f"Pillow cannot give its pixels: {str(error) or 'its file is closed'}") from None
    return content.getvalue()


def _pixels(picture: Picture, field: ImageSpec, plan: Plan) -> np.ndarray:
    if isinstance(picture, Image.Image):
        return images.decode(_as_file(picture, turns_photos(plan)), upright=False, channels=field.channels)
    if isinstance(picture, str | os.PathLike):
        return images.decode(Path(picture).read_bytes(), turns_photos(plan), channels=field.channels)
    if not isinstance(picture, np.ndarray):
        raise RecordError(f"it is of the type {type(picture).__name__}")
    pixels = picture[..., None] if picture.ndim == 2 else picture
    if pixels.ndim != 3 or not pixels.size or pixels.shape[-1] not in (1, 3, field.channels):
        raise RecordError(f"its shape is {picture.shape}, not (height, width, {field.channels})")
    return pixels
