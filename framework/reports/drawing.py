"""Examples as pictures, with their labels drawn on."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from framework.core.example import Example
from framework.core.ranges import Range, is_bounded, span
from framework.core.storage import replacing

PALETTE = ("#38bdf8", "#f97316", "#a3e635", "#e879f9", "#facc15", "#2dd4bf", "#fb7185", "#a78bfa", "#f5f5f4")
_NAMED_COLOURS = {"red": "#f43f5e", "green": "#22c55e", "yellow": "#facc15"}
_NOT_FINITE = (255, 0, 255)
_PAPER, _CAPTION = "#ffffff", 16


def colour_of(number: int, names: Sequence[str]) -> str:
    if not 0 <= number < len(names):
        return "#9ca3af"
    return _NAMED_COLOURS.get(names[number].lower(), PALETTE[number % len(PALETTE)])


def to_picture(pixels: np.ndarray, bounds: Range) -> Image.Image:
    """Shown against the declared range, so that a wrongly scaled image looks wrong. NaN is ringed in magenta."""
    values = np.asarray(pixels, np.float32)
    bad = ~np.isfinite(values).all(-1)
    values = np.nan_to_num(
        values[..., :3] if values.shape[-1] >= 3 else values[..., :1].repeat(3, -1), posinf=0, neginf=0
    )
    bounds = bounds if is_bounded(bounds) else (float(values.min()), float(values.max()) + 1e-6)
    levels = np.rint((values.clip(*bounds) - bounds[0]) * (255 / span(bounds))).astype(np.uint8)
    levels[bad] = _NOT_FINITE
    picture, radius = Image.fromarray(levels), max(max(bad.shape) // 16, 2)
    for row, column in np.argwhere(bad).tolist() if bad.sum() <= 20 else ():
        ImageDraw.Draw(picture).circle((column, row), radius, outline=_NOT_FINITE, width=max(radius // 5, 1))
    return picture


def draw(example: Example, side: int | None = 320, scores: np.ndarray | None = None) -> Image.Image:
    """Inputs side by side, then the mask or target. `side` is the longer side of each; None keeps the size."""
    panels = [to_picture(image, example.range) for image in example.images.values()]
    if example.target is not None:
        panels.append(to_picture(example.target, example.target_range))
    elif example.mask is not None:
        panels.append(_mask_picture(example.mask, example.class_names))
    scale = side / max(panels[0].size) if side else 1.0
    size = max(round(panels[0].width * scale), 1), max(round(panels[0].height * scale), 1)
    panels = [
        panel.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR) for panel in panels
    ]
    if example.boxes is not None:
        _draw_boxes(panels[0], example, scale, scores)
    if example.label is not None and np.any(example.label):
        number = int(np.argmax(example.label))
        share = f" {example.label[number]:.2f}" if example.label[number] < 1 else ""
        _tag(panels[0], (0, 0), example.class_names[number] + share, colour_of(number, example.class_names))
    joined = Image.new("RGB", (len(panels) * (size[0] + 2) - 2, size[1]), _PAPER)
    for place, panel in enumerate(panels):
        joined.paste(panel, (place * (size[0] + 2), 0))
    return joined


def _mask_picture(mask: np.ndarray, names: Sequence[str]) -> Image.Image:
    colours = ["#9ca3af", "#111827", *(colour_of(number, names) for number in range(1, len(names)))]
    table = np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
    return Image.fromarray(table[(np.asarray(mask)[..., 0] + 1).clip(0, len(table) - 1)])


def _draw_boxes(picture: Image.Image, example: Example, scale: float, scores: np.ndarray | None) -> None:
    names, boxes = example.class_names, np.asarray(example.boxes, np.float64)
    for place, (box, number) in enumerate(zip(boxes, np.asarray(example.classes).tolist(), strict=True)):
        if not np.isfinite(box).all():
            continue
        (x0, y0), (x1, y1) = np.sort((box * scale).clip(-9, max(picture.size) + 9).reshape(2, 2), 0).tolist()
        ImageDraw.Draw(picture).rectangle(
            (x0 - 1, y0 - 1, x1, y1), outline=colour_of(number, names), width=2 if x1 - x0 > 12 else 1
        )
        if len(boxes) <= 12 or max(picture.size) > 500:
            text = (names[number] if number >= 0 else "ignored") + ("" if scores is None else f" {scores[place]:.2f}")
            _tag(picture, (max(x0 - 1, 0), max(y0 - 14, 0)), text, colour_of(number, names))


def _tag(picture: Image.Image, corner: tuple[float, float], text: str, colour: str) -> None:
    pen, font, text = ImageDraw.Draw(picture), ImageFont.load_default(10), _one_line(text)
    pen.rectangle((*corner, corner[0] + pen.textlength(text, font) + 3, corner[1] + 12), colour)
    pen.text((corner[0] + 2, corner[1]), text, "#000000", font)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def contact_sheet(pictures: Sequence[Image.Image], captions: Sequence[str], columns: int | None = None) -> Image.Image:
    width, height = (
        max(picture.width for picture in pictures) + 6,
        max(picture.height for picture in pictures) + _CAPTION + 6,
    )
    columns = columns or min(math.ceil(math.sqrt(len(pictures))), max(1800 // width, 1))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(11)
    for place, (picture, caption) in enumerate(zip(pictures, map(_one_line, captions), strict=True)):
        x, y = place % columns * width + 3, place // columns * height
        while len(caption) > 4 and pen.textlength(caption, font) > width - 6:
            caption = "..." + caption[4:]  # a path's end says the most
        pen.text((x, y + 2), caption, "#111827", font)
        sheet.paste(picture, (x, y + _CAPTION))
    return sheet


def save_picture(path: Path, picture: Image.Image) -> None:
    with replacing(path) as file:
        picture.save(file, "PNG", compress_level=3)


def inline(picture: Image.Image) -> str:
    """As a URL that holds the picture itself."""
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
