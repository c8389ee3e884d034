"""Copies of public sets with some labels made wrong. Each gives the kind of fault in each record that it changed."""

import gzip
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from framework.core.boxes import pairwise_iou

BOX_FAULTS = ("missed_object", "spurious_box", "loose_box", "wrong_class")  # removed, added, shifted, renamed
_CORNERS = ("xmin", "ymin", "xmax", "ymax")

Labels = tuple[np.ndarray, np.ndarray]  # boxes, and their classes


def plant_digits(table: Path, copy: Path, rng: np.random.Generator) -> dict[int, str]:
    """1% of the rows get any other digit. Gives their true ones, by row."""
    rows = [line.rpartition(",") for line in gzip.decompress(table.read_bytes()).decode().split()]
    truth = {row: rows[row][2] for row in rng.choice(len(rows), len(rows) // 100, replace=False).tolist()}
    for row, digit in truth.items():
        rows[row] = rows[row][0], ",", str((int(digit) + rng.integers(1, 10)) % 10)
    copy.write_text("\n".join(map("".join, rows)) + "\n")
    return truth


def choose_faults(images: int, rng: np.random.Generator) -> dict[int, str]:
    """5% of the images, with the kinds in turn."""
    chosen, first = rng.choice(images, round(0.05 * images), replace=False), rng.integers(len(BOX_FAULTS))
    return {image: BOX_FAULTS[(first + n) % len(BOX_FAULTS)] for n, image in enumerate(chosen.tolist())}


def spoil(kind: str, own: Labels, pool: Labels, extent: tuple[int, int], rng: np.random.Generator) -> Labels:
    """One fault in one image. An added box has the size and class of one of the `pool`, and covers no label."""
    (boxes, classes), limits = (part.copy() for part in own), np.tile(extent, 2)
    one = rng.choice(np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1)))
    if kind == "missed_object":
        return np.delete(boxes, one, 0), np.delete(classes, one)
    if kind == "wrong_class":
        classes[one] = rng.choice(np.setdiff1d(pool[1], classes[one]))
    while kind == "loose_box":  # by 30 to 50% of its size in any direction, but not out of the frame
        angle, sides = rng.uniform(0, 2 * np.pi), boxes[one, 2:] - boxes[one, :2]
        moved = boxes[one] + np.tile(rng.uniform(0.3, 0.5) * sides * [np.cos(angle), np.sin(angle)], 2).round()
        if (moved == moved.clip(0, limits)).all():
            boxes[one] = moved
            break
    while kind == "spurious_box":
        like = rng.integers(len(pool[0]))
        sides = pool[0][like, 2:] - pool[0][like, :2]
        corner = rng.uniform(0, extent - sides).round()
        added = np.array([[*corner, *(corner + sides)]])
        if sides.all() and pairwise_iou(added, boxes).max() < 0.3:
            return np.vstack([boxes, added]), np.append(classes, pool[1][like])
    return boxes, classes


def plant_cells(root: Path, copy: Path, rng: np.random.Generator) -> dict[str, str]:
    for file in filter(Path.is_file, root.rglob("*")):  # not `copytree`, which keeps a folder read-only
        (copy / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy / file.relative_to(root))
    files = sorted(copy.glob("Annotations/*.xml"))
    labels = [_labels_in(file) for file in files]
    pool = np.vstack([boxes for boxes, _ in labels]), np.concatenate([classes for _, classes in labels])
    faults = choose_faults(len(files), rng)
    for image, kind in faults.items():
        tree = ElementTree.parse(files[image])
        extent = int(tree.findtext("size/width")), int(tree.findtext("size/height"))
        for item in tree.findall("object"):
            tree.getroot().remove(item)
        for box, name in zip(*spoil(kind, labels[image], pool, extent, rng), strict=True):
            corners = "".join(f"<{tag}>{value:g}</{tag}>" for tag, value in zip(_CORNERS, box, strict=True))
            item = f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>"
            tree.getroot().append(ElementTree.fromstring(item))
        tree.write(files[image])
    return {f"JPEGImages/{files[image].stem}.jpg": kind for image, kind in faults.items()}


def _labels_in(file: Path) -> Labels:
    items = ElementTree.parse(file).findall("object")
    boxes = [[float(item.findtext(f"bndbox/{tag}")) for tag in _CORNERS] for item in items]
    return np.array(boxes).reshape(-1, 4), np.array([item.findtext("name") for item in items], object)
