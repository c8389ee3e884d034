"""Videos and animated images, a frame at a time."""

import contextlib
import importlib.util
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from framework.core.errors import RecordError, first_line, missing_extra
from framework.io.storage import drafting

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_ANIMATED = ("GIF", "WEBP", "PNG")
_CONTAINERS = "mov,mp4,avi,matroska,webm,mpeg,mpegvideo,asf"  # not playlists, which open other files and addresses
_TICK = Fraction(1, 1000)
_WITHOUT_LENGTH = ("mpeg", "mpegvideo")  # formats whose duration is only a guess
_SLACK = 1.5  # frames by which a sound file may end before its header says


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
    except RecordError:
        raise
    except Exception as error:  # each codec has its own ways to fail
        raise RecordError(f"it cannot be played: {first_line(error)}") from None


def _decoded(path: Path) -> Iterator[VideoFrame]:
    import av

    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        stream = container.streams.video[0]
        rate, numbers = float(stream.guessed_rate or 25), itertools.count()
        packets, end = 0, 0.0
        for packet in container.demux():  # sound too, since it may outlast the picture
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            packets += bool(packet.size)
            for frame in stream.decode(packet):
                number = next(numbers)
                time = number / rate if frame.time is None else frame.time
                yield VideoFrame(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)), time)
        stated = _stated_seconds(container, stream)
        if end + _SLACK / rate < stated and not 0 < stream.frames <= packets:
            raise RecordError(f"it is cut short: it ends after {end:.1f} of the {stated:.1f} s that its header states")


def _stated_seconds(container: Any, stream: Any) -> float:
    if container.format.name == "avi":  # FFmpeg shortens the duration of one that is cut short
        return float(stream.frames * stream.time_base)
    return 0.0 if container.format.name in _WITHOUT_LENGTH else float(container.duration or 0) / 1e6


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
        self._closing = contextlib.ExitStack()

    def add(self, picture: Image.Image, time: float) -> None:
        import av

        if not self._container:
            draft = self._closing.enter_context(drafting(self._path))
            self._container = self._closing.enter_context(av.open(str(draft.resolve()), "w", format="mp4"))
            self._stream = self._container.add_stream("libx264", options={"preset": "veryfast", "crf": "20"})
            self._stream.width, self._stream.height = (side + side % 2 for side in picture.size)  # as H.264 needs
            self._stream.codec_context.time_base = _TICK
        frame = av.VideoFrame.from_image(picture)
        self._last = max(round(time / _TICK), self._last + 1)
        frame.pts, frame.time_base = self._last, _TICK
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *_: object) -> None:
        """The frames so far are kept, whatever ended them."""
        with self._closing:
            if self._container:
                self._container.mux(self._stream.encode())
