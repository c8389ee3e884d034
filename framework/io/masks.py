"""A mask's pixels, which can be read in two ways: by the values stored, or by the colours shown."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
from PIL import Image

BAD_MASK_VALUE = np.iinfo(np.int32).min  # stands for NaN, which a cast would turn into some class
_GREY = 0x010101


class MaskKind(enum.IntEnum):
    GREY = 0  # levels or class ids
    PALETTE = 1
    RGB = 2
    BANDS = 3  # an array of three bands, which is one-hot or a picture


@dataclasses.dataclass(frozen=True)
class RawMask:
    codes: np.ndarray  # [height, width] int32: levels, indices into `palette`, or colours as 0xRRGGBB
    kind: MaskKind = MaskKind.GREY
    palette: tuple[int, ...] = ()

    @classmethod
    def of_image(cls, image: Image.Image) -> "RawMask":
        if len(image.getbands()) > 1:
            return cls(packed(np.asarray(image.convert("RGB"))), MaskKind.RGB)
        codes = np.asarray(image).astype(np.int32)
        if image.mode not in ("P", "1"):
            return cls(codes)
        palette = packed(np.reshape(image.getpalette() or [0, 0, 0, 255, 255, 255], (-1, 3))).tolist()
        return cls(codes, MaskKind.PALETTE, (*palette, *(level * _GREY for level in range(len(palette), 256))))

    @classmethod
    def of_array(cls, values: np.ndarray) -> "RawMask":
        if values.shape[-1] == 3 and values.dtype == np.uint8:
            return cls(packed(values), MaskKind.BANDS)
        broken = ~np.isfinite(values).all(-1)
        ids = values.argmax(-1) if values.shape[-1] > 1 else np.where(broken, 0, values[..., 0])  # one-hot
        return cls(np.where(broken, BAD_MASK_VALUE, np.rint(ids).astype(np.int32)))

    def stored(self, codes: np.ndarray) -> np.ndarray:
        """A palette gives its indices, grey its levels, colour 0xRRGGBB, and one-hot bands their number."""
        if self.kind == MaskKind.RGB:
            return np.where(codes % _GREY == 0, codes // _GREY, codes)
        return unpacked(codes).argmax(-1).astype(np.int32) if self.kind == MaskKind.BANDS else codes

    def colours(self, codes: np.ndarray) -> np.ndarray:
        """As 0xRRGGBB. A level beyond 8 bits stays as it is."""
        if self.kind == MaskKind.GREY:
            return np.where((codes >= 0) & (codes <= 255), codes * _GREY, codes)
        return np.array(self.palette, np.int32)[codes] if self.kind == MaskKind.PALETTE else codes


def packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return np.asarray(red << 16 | green << 8 | blue)


def unpacked(colours: np.ndarray) -> np.ndarray:
    return np.asarray((colours[..., None] >> np.array([16, 8, 0], np.int32) & 255).astype(np.int16))


def mask_picture(classes: np.ndarray, values: Sequence[int], colours: Sequence[int] | None = None) -> Image.Image:
    """[height, width] class numbers, written as the training masks were. No `colours` means plain levels."""
    if colours is None and max(values) > 255:  # a run of the first release did not note them
        colours = [value * _GREY if value <= 255 else value for value in values]
    if not colours:
        return Image.fromarray(np.array(values).astype(np.uint8 if max(values) <= 255 else np.uint16)[classes])
    if max(values) > 255 or list(values) == list(colours):
        return Image.fromarray(unpacked(np.array(colours)).astype(np.uint8)[classes])
    palette = np.zeros((256, 3), np.uint8)
    palette[list(values)] = unpacked(np.array(colours))
    picture = Image.fromarray(np.array(values).astype(np.uint8)[classes])
    picture.putpalette(palette.tobytes())
    return picture
