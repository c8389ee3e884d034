"""Data sets from a mapping of names to contents, and what a reader makes of them."""

import json
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from framework.sources.auto.reading import Reading
from framework.sources.auto.recognition import rank

HEIGHT, WIDTH = 24, 32
PHOTO, MASK = "a photo", "a mask"
YOLO = "0 .5 .5 .25 .5\n"


def lay_out(files, root="data"):
    """A content is text, bytes, an array, a document for JSON, or PHOTO or MASK for one that depends on the name."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        if content is PHOTO:
            content = rng.randint(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        elif content is MASK:
            content = np.uint8(255) * (np.indices((HEIGHT, WIDTH))[1] > rng.randint(4, 28))
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root).resolve()


def each(pattern, content=PHOTO, numbers=range(6)):
    return {pattern.format(n): content(n) if callable(content) else content for n in numbers}


def voc(name="cat", more="", root="annotation"):
    corners = "<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>12</xmax><ymax>20</ymax></bndbox>"
    return f"<{root}><object><name>{name}</name>{corners}{more}</object></{root.split()[0]}>"


def coco(numbers=range(6), category=1, **more):
    return {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in numbers],
        "annotations": [{"image_id": n, "category_id": category, "bbox": [2, 3, 10, 16]} | more for n in numbers],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def best(files, **options):
    return rank(lay_out(files), **options)[0]


def counts(candidate):
    return {split: own["records"] for split, own in candidate.splits.items()}


def read(source):
    """The records, and the remarks' messages by code."""
    reading = Reading(source.resolve().underlying())
    reading.source.contents()
    records, remarks = list(reading.records()), {}
    for remark in reading.account().remarks:
        remarks[remark.code] = f"{remarks.get(remark.code, '')}{remark.message}\n"
    return records, remarks


def splits_of(source):
    return dict(Counter(record.split for record in read(source)[0]))
