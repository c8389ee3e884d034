"""Videos and animated images, a frame at a time."""

import contextlib
import importlib.util
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from framework.core.errors import RecordError, first_line, missing_extra

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_ANIMATED = ("GIF", "WEBP", "PNG")
_CONTAINERS = "mov,mp4,avi,matroska,webm,mpeg,mpegvideo,asf"  # not playlists, which open other files and addresses
_TICK = Fraction(1, 1000)


class VideoFrame(NamedTuple):
    pixels: np.ndarray  # uint8 RGB
    time: float  # in seconds


def has_pyav() -> bool:
    return importlib.util.find_spec("av") is not None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_animated(path: Path) -> bool:
    with contextlib.suppress(Exception), Image.open(path, formats=_ANIMATED) as image:  # decoding will say why
        return bool(getattr(image, "is_animated", False))
    return False


def read_frames(path: Path) -> Iterator[VideoFrame]:
    """Upright, as a player shows them. Raises RecordError where the file breaks off."""
    if is_video(path) and not has_pyav():
        raise RecordError(" ".join(str(missing_extra("video", "video")).split()))
    try:
        yield from _decoded(path) if is_video(path) else _animation(path)
    except Exception as error:  # each codec has its own ways to fail
        raise RecordError(f"it cannot be played: {first_line(error)}") from None


def _decoded(path: Path) -> Iterator[VideoFrame]:
    import av

    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        stream = container.streams.video[0]
        for number, frame in enumerate(container.decode(stream)):
            time = number / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            yield VideoFrame(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)), time)


def _animation(path: Path) -> Iterator[VideoFrame]:
    with Image.open(path, formats=_ANIMATED) as image:
        time = 0.0
        for frame in ImageSequence.Iterator(image):
            shown = Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame.convert("RGBA"))
            yield VideoFrame(np.asarray(shown.convert("RGB")), time)
            time += (frame.info.get("duration") or 100) / 1000


class VideoWriter(contextlib.AbstractContextManager["VideoWriter"]):
    """H.264 in MP4, at the size of the first picture. Each picture keeps its own time."""

    def __init__(self, path: Path) -> None:
        self._path, self._last = path, -1
        self._container: Any = None
        self._stream: Any = None

    def add(self, picture: Image.Image, time: float) -> None:
        import av

        if not self._container:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._container = av.open(str(self._path.resolve()), "w", format="mp4")
            self._stream = self._container.add_stream("libx264", options={"preset": "veryfast", "crf": "20"})
            self._stream.width, self._stream.height = (side + side % 2 for side in picture.size)  # as H.264 needs
            self._stream.codec_context.time_base = _TICK
        frame = av.VideoFrame.from_image(picture)
        self._last = max(round(time / _TICK), self._last + 1)
        frame.pts, frame.time_base = self._last, _TICK
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *_: object) -> None:
        if self._container:
            self._container.mux(self._stream.encode())
            self._container.close()
