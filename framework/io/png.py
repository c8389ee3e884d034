"""Most of a large PNG's decoding is zlib's. libdeflate does that part twice as fast."""

import struct

import imagecodecs

_SIGNATURE_BYTES = 8
_WORTH_IT = 1 << 14  # bytes of a file
_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type


def inflated(content: bytes) -> bytes:
    """The same image with its rows uncompressed. A file that is small, or odd in any way, comes back as it is."""
    width, height, depth, colour_type, _, _, interlaced = struct.unpack_from(">IIBBBBB", content, 16)
    if len(content) < _WORTH_IT or interlaced or depth != 8 or colour_type not in _BANDS:
        return content
    place, pieces = _SIGNATURE_BYTES, list[bytes]()
    start = end = 0  # of the chunks that hold the rows
    while place + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, place)
        chunk, place = content[place : place + 12 + length], place + 12 + length
        if kind == b"IDAT":
            if _checksum(chunk[4:-4]) != chunk[-4:] or (pieces and end != place - len(chunk)):
                return content
            start, end = start or place - len(chunk), place
            pieces.append(chunk[8:-4])
    expected = height * (1 + width * _BANDS[colour_type])
    try:
        rows = imagecodecs.deflate_decode(b"".join(pieces), out=expected)
    except imagecodecs.DeflateError:
        return content
    if len(rows) != expected:
        return content
    stored = imagecodecs.deflate_encode(rows, 0)
    header, checksum = struct.pack(">I4s", len(stored), b"IDAT"), _checksum(b"IDAT", stored)
    return b"".join([content[:start], header, stored, checksum, content[end:]])


def _checksum(*parts: bytes | bytearray) -> bytes:
    value = 0
    for part in parts:
        value = imagecodecs.deflate_crc32(part, value)
    return value.to_bytes(4)
