"""The TFRecord container: each record is its length, a checksum of that, its bytes, and a checksum of those."""

import dataclasses
import gzip
import io
import re
import shutil
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import google_crc32c

from framework.core.console import say
from framework.core.errors import RecordError, first_line
from framework.io.cache import cached_folder, digest, file_stamp

MAX_RECORD_BYTES = 1 << 30
_HEADER = struct.Struct("<QI")
_BROKEN_STREAM = (EOFError, zlib.error, gzip.BadGzipFile)


@dataclasses.dataclass(frozen=True)
class RawRecord:
    number: int
    offset: int
    content: bytes = b""
    problem: str | None = None


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return int((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


def _is_header(start: bytes) -> bool:
    return len(start) >= 12 and _HEADER.unpack(start[:12])[1] == _checksum(start[:8])


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(12)
    if _is_header(start) or len(start) < 2:
        return None
    if start[:2] == b"\x1f\x8b":
        return "GZIP"
    return "ZLIB" if start[0] & 15 == 8 and int.from_bytes(start[:2]) % 31 == 0 else None


def is_tfrecord(path: Path) -> bool:
    """By content, or by a name that says so even though the content is damaged."""
    if re.search(r"\.(tfrec|tfrecords?|records?)(\.gz|\.zlib|\.z|-\d+-of-\d+)?$", path.name, re.IGNORECASE):
        return True
    try:
        with opened(path) as file:
            return _is_header(file.read(12))
    except (*_BROKEN_STREAM, OSError):
        return False


class _Inflater(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self._file, self._stream = path.open("rb"), zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stream.eof:
            compressed = self._stream.unconsumed_tail or self._file.read(1 << 16)
            if content := self._stream.decompress(compressed, len(buffer)):
                buffer[: len(content)] = content
                return len(content)
            if not compressed:
                raise EOFError("the compressed stream ends early")
        return 0

    def close(self) -> None:
        self._file.close()
        super().close()


def opened(path: Path) -> IO[bytes]:
    compression = compression_of(path)
    if compression == "GZIP":
        return cast(IO[bytes], gzip.open(path))
    return io.BufferedReader(_Inflater(path)) if compression else path.open("rb")


def read_frames(path: Path) -> Iterator[RawRecord]:
    """A bad payload costs only its own record. After a bad length there is no telling where the next begins."""
    number = offset = 0
    with opened(path) as file:
        try:
            while header := file.read(12):
                content, intact = _read_rest(file, header)
                problem = None if intact else f"record {number} at byte {offset:,} fails its checksum"
                yield RawRecord(number, offset, content, problem)
                number, offset = number + 1, offset + 16 + len(content)
        except (RecordError, *_BROKEN_STREAM) as error:
            yield RawRecord(
                number,
                offset,
                problem=f"record {number} at byte {offset:,}: {first_line(error)}; nothing after it can be read",
            )


def read_at(path: str, offset: int) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123 (called for every record)
        file.seek(offset)
        content, intact = _read_rest(file, file.read(12))
    if not intact:
        raise RecordError(f"the record at byte {offset:,} fails its checksum")
    return content


def _read_rest(file: IO[bytes], header: bytes) -> tuple[bytes, bool]:
    if not _is_header(header):
        raise RecordError("the file is cut short" if len(header) < 12 else "its length fails its checksum")
    length = _HEADER.unpack(header)[0]
    if length > MAX_RECORD_BYTES:
        raise RecordError(f"it declares {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}")
    content, footer = file.read(length), file.read(4)
    if len(footer) < 4:
        raise RecordError(f"the file is cut short, after {len(content):,} of its {length:,} bytes")
    return content, int.from_bytes(footer, "little") == _checksum(content)


def seekable(path: Path) -> Path:
    """The shard itself, or a compressed one's copy in the cache."""
    if not (compression := compression_of(path)):
        return path

    def unpack(folder: Path) -> None:
        say(f"data: unpacking {path.name} ({compression}) into the cache, once.")
        with opened(path) as packed, (folder / "shard").open("wb") as plain:
            try:
                shutil.copyfileobj(packed, plain, 4096)
            except _BROKEN_STREAM:
                plain.write(b"\0")  # so that the copy is cut short too, even between two records

    return cached_folder("unpacked", digest(*file_stamp(path)), unpack) / "shard"
