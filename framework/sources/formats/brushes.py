"""Label Studio's brush masks: a picture in RGBA, packed as a stream of bits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework.io import coco_masks
from framework.io.images import MAX_PIXELS

_LENGTH_SIZES = (3, 4, 8, 16)  # in bits: those that Label Studio itself writes


class _Bits:
    def __init__(self, content: Sequence[int]) -> None:
        self._bits, self._place = np.unpackbits(np.frombuffer(bytes(list(content)), np.uint8)), 0

    def words(self, number: int, size: int) -> np.ndarray:
        start, self._place = self._place, self._place + number * size
        if self._place > len(self._bits):
            raise ValueError("the run lengths of a brush mask end early")
        return np.asarray(self._bits[start : self._place].reshape(number, size) @ (1 << np.arange(size)[::-1]))

    def word(self, size: int) -> int:
        return int(self.words(1, size)[0])


def brush_mask(content: Sequence[int], height: int, width: int) -> np.ndarray:
    """After a header, each block is one value that is repeated, or several that are spelt out."""
    bits = _Bits(content)
    total, word_size = bits.word(32), bits.word(5) + 1
    length_sizes = bits.words(4, 4) + 1
    if total != 4 * height * width or height * width > MAX_PIXELS:
        raise ValueError(f"the run lengths of a brush mask cover {total // 4:,} pixels of {height * width:,}")
    values, place = np.zeros(total, np.uint8), 0
    while place < total:
        is_repeated, size = divmod(bits.word(3), 4)
        length = min(bits.word(int(length_sizes[size])) + 1, total - place)
        values[place : place + length] = bits.words(1 if is_repeated else length, word_size)
        place += length
    opacity = values[3::4].reshape(height, width)
    return np.asarray(opacity > opacity.max(initial=0) // 2)  # a stroke's edge is smoothed


def brush_of(runs: Mapping[str, Any]) -> list[int]:
    """What `brush_mask` reads, for COCO's run lengths. Every block is one value, repeated."""
    pixels = coco_masks.decoded(runs).ravel()
    edges = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [pixels.size]])
    longest = 2 ** _LENGTH_SIZES[-1]
    bits = [f"{4 * pixels.size:032b}", f"{8 - 1:05b}", *(f"{size - 1:04b}" for size in _LENGTH_SIZES)]
    for is_set, length in zip(pixels[edges[:-1]].tolist(), (4 * np.diff(edges)).tolist(), strict=True):
        for start in range(0, length, longest):
            block = min(length - start, longest)
            bits.append(f"1{len(_LENGTH_SIZES) - 1:02b}{block - 1:0{_LENGTH_SIZES[-1]}b}{255 * is_set:08b}")
    return list(np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist())
