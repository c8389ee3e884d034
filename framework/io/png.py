"""A PNG file's stream of pixels, for what the decoders lack: one judgement of damage, and speed."""

from collections.abc import Iterator
from typing import Any

import imagecodecs
import numpy as np

from framework.core.errors import RecordError

_View = Any  # a memoryview, which imagecodecs takes although its type hints do not say so
_HEADER_END, _STREAM_START = 33, 41  # bytes: after the signature and the first chunk; after the next one's name
_LAST_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_SIZES = range(2**14, 2**23)  # bytes: fewer gain nothing, and more are not worth two further copies in memory


def decode(content: bytes, height: int, row_bytes: int) -> np.ndarray:
    """Of 8 bits. Inflating is most of the cost, and libdeflate does it in half the time of the decoder's zlib."""
    most = _most_bytes(height, row_bytes)
    return np.atleast_3d(imagecodecs.spng_decode(_uncompressed(content, most) if most in _SIZES else content))


def is_whole(content: bytes) -> bool:
    """Viewers show a file that lacks its end or has a wrong checksum, and libpng refuses it."""
    for chunk, checksum in _chunks(content):
        if imagecodecs.deflate_crc32(chunk) != checksum:
            return False
        if chunk == b"IEND":
            return True
    return False


def refuse_if_damaged(content: bytes, height: int, width: int) -> None:
    """Pillow stops at the last row, before the checksum. So it makes pixels of the zeros that a failed copy leaves."""
    if not is_whole(content):
        try:
            imagecodecs.deflate_decode(_stream(content), out=_most_bytes(height, 8 * width))
        except imagecodecs.DeflateError:
            raise RecordError("it is damaged: its pixels do not match their checksum") from None


def _most_bytes(height: int, row_bytes: int) -> int:
    return height * (row_bytes + 2) + 7  # with the filter byte of each row of each interlaced pass


def _uncompressed(content: bytes, most: int) -> _View:
    """The same image with its stream stored as it is, which leaves the decoder only the filters to undo."""
    room: _View = np.empty(3 * most, np.uint8).data  # in one piece, or malloc hands the pages back after every image
    rows, file = imagecodecs.deflate_decode(_stream(content), out=room[:most]), room[most:]
    length = len(imagecodecs.deflate_encode(rows, level=0, out=file[_STREAM_START:]))
    file[:_STREAM_START], end = content[:_HEADER_END] + length.to_bytes(4) + b"IDAT", _STREAM_START + length
    tail = imagecodecs.deflate_crc32(file[_STREAM_START - 4 : end]).to_bytes(4) + _LAST_CHUNK
    file[end : end + len(tail)] = tail
    return file[: end + len(tail)]


def _stream(content: bytes) -> bytes:
    return b"".join(chunk[4:] for chunk, _ in _chunks(content) if chunk[:4] == b"IDAT")


def _chunks(content: bytes) -> Iterator[tuple[_View, int]]:
    """Each one after the header, with its name in front, and the checksum that the file gives for it."""
    start = _HEADER_END
    while start < len(content):
        end = start + 8 + int.from_bytes(content[start : start + 4])
        yield memoryview(content)[start + 4 : end], int.from_bytes(content[end : end + 4])
        start = end + 4
