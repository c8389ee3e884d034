"""Examples as pictures, with their labels drawn on."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from framework.core.example import Example
from framework.fields import fields_of
from framework.fields.painting import one_line, to_picture
from framework.io.storage import replacing

_PAPER, _CAPTION = "#ffffff", 16


def draw(example: Example, side: int | None = 320) -> Image.Image:
    """Inputs side by side, then labels that are pictures. `side` is the longer side of each; None keeps the size."""
    fields = fields_of(example)
    panels = [to_picture(image, example.range) for image in example.images.values()]
    panels += [panel for field in fields if (panel := field.panel(example))]
    scale = side / max(panels[0].size) if side else 1.0
    size = max(round(panels[0].width * scale), 1), max(round(panels[0].height * scale), 1)
    panels = [
        panel.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR) for panel in panels
    ]
    for field in fields:
        field.draw(example, panels[0], scale)
    joined = Image.new("RGB", (len(panels) * (size[0] + 2) - 2, size[1]), _PAPER)
    for place, panel in enumerate(panels):
        joined.paste(panel, (place * (size[0] + 2), 0))
    return joined


def contact_sheet(pictures: Sequence[Image.Image], captions: Sequence[str], columns: int | None = None) -> Image.Image:
    width = max(picture.width for picture in pictures) + 6
    height = max(picture.height for picture in pictures) + _CAPTION + 6
    columns = columns or min(math.ceil(math.sqrt(len(pictures))), max(1800 // width, 1))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(11)
    for place, (picture, caption) in enumerate(zip(pictures, map(one_line, captions), strict=True)):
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
