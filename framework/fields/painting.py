"""What fields draw with: colours, pixels as pictures, and small tags of text."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from framework.core.ranges import Range, is_bounded, span
from framework.io.images import in_strips

PALETTE = ("#38bdf8", "#f97316", "#a3e635", "#e879f9", "#facc15", "#2dd4bf", "#fb7185", "#a78bfa", "#f5f5f4")
_NAMED_COLOURS = {"red": "#f43f5e", "green": "#22c55e", "yellow": "#facc15"}
_NOT_FINITE = (255, 0, 255)
_LINE = 13


def colour_of(number: int, names: Sequence[str]) -> str:
    if not 0 <= number < len(names):
        return "#9ca3af"
    return _NAMED_COLOURS.get(names[number].lower(), PALETTE[number % len(PALETTE)])


def to_picture(pixels: np.ndarray, bounds: Range) -> Image.Image:
    """Shown against the declared range, so that a wrongly scaled image looks wrong. NaN is ringed in magenta."""
    pixels = np.asarray(pixels)
    bad = ~np.isfinite(pixels).all(-1)
    shown = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., :1]
    if not is_bounded(bounds):
        finite = _finite(shown)
        bounds = float(finite.min()), float(finite.max()) + 1e-6
    levels = in_strips(
        lambda strip: np.rint((_finite(strip).clip(*bounds) - bounds[0]) * (255 / span(bounds))), shown, 3, "uint8"
    )
    levels[bad] = _NOT_FINITE
    picture, radius = Image.fromarray(levels), max(max(bad.shape) // 16, 2)
    if bad.sum() <= 20:
        for row, column in np.argwhere(bad).tolist():
            ImageDraw.Draw(picture).circle((column, row), radius, outline=_NOT_FINITE, width=max(radius // 5, 1))
    return picture


def _finite(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0))


def magnification(picture: Image.Image) -> int:
    """Of lines and letters, which must still show when a large photo is fitted to a screen."""
    return max(max(picture.size) // 640, 1)


def write_tag(picture: Image.Image, corner: tuple[float, float], text: str, colour: str) -> None:
    unit = magnification(picture)
    pen, font, text = ImageDraw.Draw(picture), ImageFont.load_default(10 * unit), one_line(text)
    pen.rectangle((*corner, corner[0] + pen.textlength(text, font) + 3 * unit, corner[1] + 12 * unit), colour)
    pen.text((corner[0] + 2 * unit, corner[1]), text, "#000000", font)


def write_tags(picture: Image.Image, tags: Sequence[tuple[str, str]]) -> None:
    """Texts with their colours, down the left edge."""
    height = _LINE * magnification(picture)
    for line, (text, colour) in enumerate(tags[: picture.height // height + 1]):
        write_tag(picture, (0, line * height), text, colour)


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
