"""Image bytes to the pixels that a viewer shows. The format is told by content, never by name."""

import contextlib
import dataclasses
import io
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from framework.core.errors import RecordError, first_line
from framework.core.lazy import tf

MAX_PIXELS = 170_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_ORIENTATION_TAG = 0x0112
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


@dataclasses.dataclass(frozen=True)
class Header:
    height: int
    width: int
    channels: int
    dtype: str
    orientation: int = 1  # EXIF: 1 is upright, and 5 to 8 swap the sides
    mode: str = ""
    native: bool = True  # TensorFlow's own decoders give the same pixels


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    if not content:
        raise RecordError("the file is empty")
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise RecordError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError:
        raise RecordError(f"it is in no image format that can be read (it starts with {content[:8]!r})") from None
    except RecordError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        raise RecordError(f"it does not decode: {first_line(error)}") from None


def _is_deep_png(image: Image.Image, content: bytes) -> bool:
    return image.format == "PNG" and content[24] == 16


def _orientation(image: Image.Image) -> int:
    # For a PNG without EXIF ahead of its pixels, asking would decode it. Pillow turns a TIFF by itself.
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    value = image.getexif().get(_ORIENTATION_TAG)
    return int(value) if value and value in range(1, 9) else 1


def probe(content: bytes) -> Header:
    """What the header says, without decoding."""
    with _opened(content) as image:
        deep = _is_deep_png(image, content) or image.mode.startswith("I;16")
        dtype = "uint16" if deep else "float32" if image.mode in ("I", "F") else "uint8"
        grey = image.mode in _GREY_MODES or (image.format == "PNG" and content[25] == 4)
        orientation = _orientation(image)
        ordinary = image.mode in ("L", "RGB") and "transparency" not in image.info and not deep
        native = ordinary and orientation == 1 and (image.format == "PNG" or _is_huffman_jpeg(image, content))
        return Header(image.height, image.width, 1 if grey else 3, dtype, orientation, image.mode, native)


def _is_huffman_jpeg(image: Image.Image, content: bytes) -> bool:
    # Some builds of TensorFlow lack arithmetic coding, whose files define no Huffman table.
    return image.format in ("JPEG", "MPO") and b"\xff\xc4" in content


def decode(content: bytes, upright: bool = True, as_mask: bool = False) -> np.ndarray:
    """[height, width, 1 or 3], at the file's own depth. Transparent parts are laid over white."""
    with _opened(content) as image:
        image.load()
        pixels = _mask_values(image) if as_mask else _colours(image, content)
        return _turn(pixels, _orientation(image)) if upright else pixels


def _colours(image: Image.Image, content: bytes) -> np.ndarray:
    if _is_deep_png(image, content) and content[25] != 0:  # Pillow keeps 16 bits for plain grey only
        return _over_white(tf.io.decode_png(content, dtype=tf.uint16).numpy())
    if image.mode.startswith(("I", "F")):
        return np.asarray(image).astype(np.uint16 if "16" in image.mode else np.float32)[..., None]
    mode = ("L" if image.mode in _GREY_MODES else "RGB") + ("A" if image.has_transparency_data else "")
    return _over_white(np.atleast_3d(np.asarray(image.convert(mode))))


def _over_white(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] in (1, 3):
        return pixels
    white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., -1:] / white
    return np.rint(pixels[..., :-1] * opacity + white * (1 - opacity)).astype(pixels.dtype)


def _mask_values(image: Image.Image) -> np.ndarray:
    """A palette gives its indices, grey its levels, and colour 0xRRGGBB."""
    if len(image.getbands()) == 1:
        return np.asarray(image).astype(np.int32)[..., None]
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")).astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, red << 16 | green << 8 | blue)[..., None]


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def conform(pixels: np.ndarray, channels: int, dtype: str) -> np.ndarray:
    """Bring one image to the channels and depth of its set."""
    if dtype == "uint8" and pixels.dtype == np.uint16:
        pixels = np.rint(pixels / 257).astype(np.uint8)
    elif dtype == "uint16" and pixels.dtype == np.uint8:
        pixels = pixels.astype(np.uint16) * 257
    if (pixels.shape[-1], channels) == (1, 3):
        pixels = pixels.repeat(3, -1)
    elif (pixels.shape[-1], channels) == (3, 1):
        grey = pixels @ np.array([[0.299], [0.587], [0.114]])
        pixels = grey if dtype == "float32" else np.rint(grey)
    elif pixels.shape[-1] != channels:
        raise RecordError(f"it has {pixels.shape[-1]} channels, where the set has {channels}")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(pixels, dtype)
