"""Image bytes to the pixels that a viewer shows. The format is told by content, never by name."""

import contextlib
import dataclasses
import io
import math
import warnings
from collections.abc import Callable, Iterator

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from framework.core.errors import RecordError, first_line
from framework.io import png, tiff
from framework.io.masks import RawMask

MAX_PIXELS = 170_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_ORIENTATION_TAG = 0x0112
_PNG_BANDS = {2: 3, 4: 2, 6: 4}  # by colour type
_JPEG_SPACES = {"L": "GRAYSCALE", "RGB": "RGB"}
_STRIP = 2**18  # pixels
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
    lossy: bool = False
    pages: int = 1

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation >= 5 else (self.height, self.width)


@contextlib.contextmanager
def _decoding(content: bytes) -> Iterator[None]:
    if not content:
        raise RecordError("the file is empty")
    try:
        yield
    except UnidentifiedImageError:
        raise RecordError(f"it is in no image format that can be read (it starts with {content[:8]!r})") from None
    except RecordError:
        raise
    except Exception as error:  # decoders raise many types
        raise RecordError(f"it does not decode: {first_line(error)}") from None


def _refuse_if_huge(height: int, width: int, bands: int = 1) -> None:
    if height * width * math.ceil(bands / 4) > MAX_PIXELS:
        size = f"{width}x{height}" + (f"x{bands}" if bands > 4 else "")
        raise RecordError(f"{size} is over the limit of {MAX_PIXELS:,} pixels")


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    with _decoding(content), Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        _refuse_if_huge(image.height, image.width)
        yield image


def _tiff_layout(content: bytes) -> tiff.TiffLayout | None:
    if not content.startswith(tiff.SIGNATURES):
        return None
    with _decoding(content):
        layout = tiff.layout_of(content)
    if layout.beyond_pillow:
        _refuse_if_huge(layout.height, layout.width, layout.bands * layout.pages)
    return layout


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
    layout = _tiff_layout(content)
    pages = layout.pages if layout else 1
    if layout and layout.beyond_pillow:
        height, width = (layout.width, layout.height) if layout.orientation >= 5 else (layout.height, layout.width)
        return Header(height, width, layout.bands, layout.dtype, native=False, pages=pages)
    with _opened(content) as image:
        dtype = "float32" if image.mode in ("I", "F") else "uint8"
        if deep := _is_deep_png(image, content) or image.mode.startswith("I;16"):
            dtype = "uint16"
        grey = image.mode in _GREY_MODES or (image.format == "PNG" and content[25] == 4)
        orientation = _orientation(image)
        ordinary = image.mode in ("L", "RGB") and "transparency" not in image.info and not deep
        native = ordinary and orientation == 1 and _reads_alike_everywhere(image, content)
        lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and b"VP8 " in content[:64])
        return Header(image.height, image.width, 1 if grey else 3, dtype, orientation, image.mode, native, lossy, pages)


def _reads_alike_everywhere(image: Image.Image, content: bytes) -> bool:
    if image.format == "PNG":
        return png.is_whole(content)
    # Builds of libjpeg fill in a progressive file's missing scans differently, and no header says that any are missing.
    return _is_huffman_jpeg(image, content) and not image.info.get("progressive")


def _is_huffman_jpeg(image: Image.Image, content: bytes) -> bool:
    # Some builds of TensorFlow lack arithmetic coding, whose files define no Huffman table.
    return image.format in ("JPEG", "MPO") and b"\xff\xc4" in content


def decode(content: bytes, upright: bool = True, as_mask: bool = False, *, channels: int | None = None) -> np.ndarray:
    """[height, width, bands], at the file's own depth. Transparent parts are laid over white.

    `channels` is how many the caller takes: 2 or 4 keeps transparency as a band, and a TIFF's further bands go.
    """
    if as_mask:
        mask = decode_mask(content, upright)
        return mask.stored(mask.codes)[..., None]
    if (layout := _tiff_layout(content)) and layout.beyond_pillow:
        with _decoding(content):
            bands = _turn(tiff.read_bands(content, layout), layout.orientation)
        return bands[..., : 3 if channels == 1 and layout.bands >= 3 else channels]
    with _opened(content) as image:
        if (pixels := _plain_bands(image, content)) is None:
            _load(image, content)
            pixels = _bands(image, content)
        pixels = pixels if pixels.shape[-1] == channels else _over_white(pixels)
        return _turn(pixels, _orientation(image)) if upright else pixels


def decode_mask(content: bytes, upright: bool = True) -> RawMask:
    with _opened(content) as image:
        _load(image, content)
        mask = RawMask.of_image(image)
        return dataclasses.replace(mask, codes=_turn(mask.codes, _orientation(image))) if upright else mask


def _load(image: Image.Image, content: bytes) -> None:
    image.load()
    if image.format == "PNG":
        png.refuse_if_damaged(content, image.height, image.width)


def _plain_bands(image: Image.Image, content: bytes) -> np.ndarray | None:
    """What Pillow would give for the commonest files, three times as fast. Pillow is left to judge any odd one."""
    if image.mode not in ("L", "RGB", "RGBA") or "transparency" in image.info:
        return None
    with contextlib.suppress(RuntimeError, ValueError):
        if image.format == "PNG" and content[24] == 8:
            return png.decode(content, image.height, image.width * len(image.mode))
        # This decoder fills in a file that is cut short, so the last scan must have its end marker.
        if _is_huffman_jpeg(image, content) and content.rfind(b"\xff\xd9") > content.rfind(b"\xff\xda"):
            return np.atleast_3d(imagecodecs.jpeg8_decode(content, outcolorspace=_JPEG_SPACES[image.mode]))
    return None


def _bands(image: Image.Image, content: bytes) -> np.ndarray:
    if _is_deep_png(image, content) and content[25] != 0:  # Pillow keeps 16 bits for plain grey only
        return np.asarray(imagecodecs.png_decode(content))[..., : _PNG_BANDS[content[25]]]
    if image.mode.startswith(("I", "F")):
        return np.asarray(image).astype(np.uint16 if "16" in image.mode else np.float32)[..., None]
    mode = ("L" if image.mode in _GREY_MODES else "RGB") + ("A" if image.has_transparency_data else "")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _over_white(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] in (1, 3):
        return pixels
    white, (height, width, bands) = np.iinfo(pixels.dtype).max, pixels.shape

    def blend(strip: np.ndarray) -> np.ndarray:
        opacity = strip[..., -1:] / white
        return np.asarray(np.rint(strip[..., :-1] * opacity + white * (1 - opacity)))

    if not pixels.flags.writeable:
        return in_strips(blend, pixels, bands - 1, pixels.dtype.name)
    # In place: each strip of the result ends before the next strip of the source begins.
    return _fill(pixels.ravel()[: height * width * (bands - 1)].reshape(height, width, -1), blend, pixels)


def in_strips(convert: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray, bands: int, dtype: str) -> np.ndarray:
    """NumPy computes in float64, so each temporary of a whole image would be eight times its size."""
    return _fill(np.empty((*pixels.shape[:2], bands), dtype), convert, pixels)


def _fill(result: np.ndarray, convert: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    rows = max(_STRIP // pixels.shape[1], 1)
    with np.errstate(over="ignore", invalid="ignore"):
        for top in range(0, len(pixels), rows):
            result[top : top + rows] = convert(pixels[top : top + rows])
    return result


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def conform(pixels: np.ndarray, channels: int, dtype: str) -> np.ndarray:
    """Bring one image to the channels and depth of its set."""
    if dtype == "uint8" and pixels.dtype == np.uint16:
        pixels = in_strips(lambda strip: np.rint(strip / 257), pixels, pixels.shape[-1], dtype)
    elif dtype == "uint16" and pixels.dtype == np.uint8:
        pixels = pixels.astype(np.uint16) * 257
    if (pixels.shape[-1], channels) == (1, 3):
        pixels = pixels.repeat(3, -1)
    elif (pixels.shape[-1], channels) == (3, 1):
        rounded = np.asarray if dtype == "float32" else np.rint
        pixels = in_strips(lambda strip: rounded(strip @ np.array([[0.299], [0.587], [0.114]])), pixels, 1, dtype)
    elif pixels.shape[-1] != channels:
        raise RecordError(f"it has {pixels.shape[-1]} channels, where the set has {channels}")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(pixels, dtype)
