"""Each format's usual layout. A writer gets the items of one split after those of another."""

import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from framework.core.errors import DataError
from framework.core.lazy import tf
from framework.index.catalog.objects import Ignored
from framework.io import coco_masks
from framework.io.paths import natural_order
from framework.io.tables import to_csv
from framework.sources.base import IGNORED_CLASS
from framework.sources.drafts import MARK
from framework.sources.formats.image_folder import CLASS_TABLE, CLASS_TABLE_HEADER
from framework.sources.formats.tfrecords.od import CORNERS, IMAGE, MODEL_LABELLED
from framework.sources.layout.vocabulary import in_input_order, is_label_name
from framework.workflows.convert.items import Item, Items, Names
from framework.workflows.convert.shapes import YoloShapes, coco_category, coco_shapes


def write_coco(folder: Path, items: Iterable[Item], about: Items) -> None:
    ids, image_ids, box_ids = _class_ids(about), itertools.count(1), itertools.count(1)
    names, keypoints = about.index.classes.names, coco_category(about.index.keypoints)
    categories = [{"id": key, "name": name, **keypoints} for key, name in zip(ids, names, strict=True)]
    for split, own in _by_split(items):
        images, annotations = [], []
        for item, image_id in zip(own, image_ids, strict=False):
            write_file(folder / "images" / split / item.file_name, item.files[0][1])
            images.append({"id": image_id, "file_name": item.file_name, "width": item.width, "height": item.height})
            if item.group:
                images[-1]["group"] = item.group
            if item.model_labelled:
                images[-1]["model_labelled"] = True
            for row in np.flatnonzero(item.objects.kept).tolist():
                keys = {"id": next(box_ids), "image_id": image_id, "category_id": ids[item.objects.classes[row]]}
                annotations.append(keys | _coco_object(item, row, about))
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        write_file(folder / "annotations" / f"instances_{split}.json", json.dumps(document))


def _coco_object(item: Item, row: int, about: Items) -> dict[str, Any]:
    objects = item.objects
    x0, y0, x1, y1 = objects.boxes[row].tolist()
    box = [round(value, 3) for value in (x0, y0, x1 - x0, y1 - y0)]
    area = float(objects.areas[row])
    if np.isnan(area) and "outlines" in about.index.used_shapes:  # what the scores by size went by
        area = coco_masks.area_of(objects.mask(row, item.height, item.width))
    elif np.isnan(area):
        area = round(box[2] * box[3], 3)
    return {
        "bbox": box,
        "area": area,
        "iscrowd": int(objects.ignored[row] & Ignored.CROWD),
        **coco_shapes(objects, row),
    }


def write_yolo(folder: Path, items: Iterable[Item], about: Items) -> None:
    description: dict[str, Any] = {}
    names, shapes = about.index.classes.names, YoloShapes(about.main_shape, about.index.keypoints)
    for item in items:
        description[item.split] = f"images/{item.split}"
        lines = (_yolo_line(item, row, shapes, about) for row in np.flatnonzero(item.objects.kept).tolist())
        write_file(folder / "images" / item.split / item.file_name, item.files[0][1])
        write_file(folder / "labels" / item.split / f"{item.stem}.txt", "".join(lines))
    if "train" in description:  # Ultralytics refuses a set without val, and its own samples repeat train there
        description.setdefault("val", description["train"])
    description |= {"names": dict(enumerate(names)), **shapes.description(len(names))}
    write_file(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False, allow_unicode=True))


def _yolo_line(item: Item, row: int, shapes: YoloShapes, about: Items) -> str:
    objects, extent = item.objects, np.array([item.width, item.height])
    box, points = objects.boxes[row].astype(float).reshape(2, 2), shapes.points(objects, row, (item.height, item.width))
    if points is None:
        keypoints = shapes.keypoints(objects, row) / [*extent, 1]
        values = np.concatenate([box.mean(0) / extent, (box[1] - box[0]) / extent, keypoints.ravel()])
    else:
        values = (points / extent).ravel()
        if np.abs(np.clip([points.min(0), points.max(0)], 0, extent) - box).max() > 1:
            about.changes.add(None, "box", "fix", f"a box in {item.file_name} is now the bounds of its {shapes.shape}")
    return f"{objects.classes[row]} {' '.join(_decimal(value, 8) for value in values)}\n"


def write_voc(folder: Path, items: Iterable[Item], about: Items) -> None:
    names, used = about.index.classes.names, set[int]()
    for split, own in _by_split(items):
        stems = []
        for item in own:
            size = {"width": item.width, "height": item.height, "depth": about.index.fields[0].channels}
            root = _element("annotation", {"folder": "JPEGImages", "filename": item.file_name, "size": size})
            if item.model_labelled:
                root.append(_element("source", {"annotation": MARK}))
            for box, number, crowd in zip(item.boxes, item.classes, item.flagged(Ignored.CROWD), strict=True):
                corners = {
                    tag: _decimal(own, 3) for tag, own in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
                }
                details = {"pose": "Unspecified", "truncated": 0, "difficult": int(crowd)}  # VOC's tools require them
                root.append(_element("object", {"name": names[number], **details, "bndbox": corners}))
            ElementTree.indent(root)
            write_file(folder / "JPEGImages" / item.file_name, item.files[0][1])
            write_file(folder / "Annotations" / f"{item.stem}.xml", ElementTree.tostring(root, "unicode") + "\n")
            stems.append(item.stem)
            used.update(item.classes.tolist())
        if split != "unlisted":
            write_file(folder / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{stem}\n" for stem in stems))
    _note_order(about, [names[number] for number in sorted(used)])


def write_od_tfrecord(folder: Path, items: Iterable[Item], about: Items) -> None:
    ids, names = _class_ids(about), about.index.classes.names
    for split, own in _by_split(items):
        with tf.io.TFRecordWriter(str(folder / f"{split}.record")) as writer:
            for item in own:
                writer.write(_od_example(item, ids, names).SerializeToString(deterministic=True))
    quoted = (json.dumps(name, ensure_ascii=False) for name in names)
    entries = (f"item {{\n  id: {key}\n  name: {name}\n}}\n" for key, name in zip(ids, quoted, strict=True))
    write_file(folder / "label_map.pbtxt", "".join(entries))


def write_image_folder(folder: Path, items: Iterable[Item], about: Items) -> None:
    names, used = about.index.classes.names, set[int]()
    folders = list(map(Names().take, names))
    if renamed := [(made, name) for made, name in zip(folders, names, strict=True) if made != name]:
        write_file(folder / CLASS_TABLE, to_csv([CLASS_TABLE_HEADER, *renamed]))
    for item in items:
        write_file(folder / item.split / folders[item.label] / item.file_name, item.files[0][1])
        used.add(item.label)
    _note_order(about, [names[number] for number in sorted(used)])


def write_paired_folders(folder: Path, items: Iterable[Item], about: Items) -> None:
    index = about.index
    inputs = index.contents.inputs
    if len(inputs) == 1:
        inputs = ("image",)
    elif inputs != in_input_order(inputs) or any(is_label_name(name) or not name.isalnum() for name in inputs):
        inputs = tuple(f"input{number:02}" for number in range(1, len(inputs) + 1))
    for item in items:
        for role, (suffix, content) in zip((*inputs, index.contents.fields[-1]), item.files, strict=True):
            write_file(folder / item.split / role / f"{item.stem}{suffix}", content)
    if index.masks and (about.has_void or index.classes.names != tuple(map(str, about.mask_values))):
        rows = [
            *zip(index.classes.names, about.mask_values, strict=True),
            *[(IGNORED_CLASS, about.void)] * about.has_void,
        ]
        write_file(folder / "classes.csv", to_csv([("name", "value"), *rows]))


def _od_example(item: Item, ids: Sequence[int], names: Sequence[str]) -> Any:
    suffix, content = item.files[0]
    if suffix not in (".png", ".jpg"):
        raise DataError(f"od_tfrecord holds PNG and JPEG, and the pixels of {item.stem} fit neither.", "Use coco.")
    fractions = item.boxes / np.tile([item.width, item.height], 2)
    texts = {
        IMAGE: [content],
        "image/format": [b"png" if suffix == ".png" else b"jpeg"],
        "image/filename": [item.file_name.encode()],
        "image/source_id": [item.stem.encode()],
        "image/object/class/text": [names[number].encode() for number in item.classes],
    }
    whole_numbers = {
        "image/width": [item.width],
        "image/height": [item.height],
        MODEL_LABELLED: [int(item.model_labelled)],
        "image/object/class/label": [ids[number] for number in item.classes],
        "image/object/is_crowd": (item.flagged(Ignored.CROWD) & ~item.flagged(Ignored.DIFFICULT)).astype(int).tolist(),
        "image/object/difficult": item.flagged(Ignored.DIFFICULT).astype(int).tolist(),
    }
    if item.group:
        texts["image/group"] = [item.group.encode(errors="backslashreplace")]
    features = {key: {"bytes_list": {"value": values}} for key, values in texts.items()}
    features |= {key: {"int64_list": {"value": values}} for key, values in whole_numbers.items()}
    features |= {key: {"float_list": {"value": own.tolist()}} for key, own in zip(CORNERS, fractions.T, strict=True)}
    return tf.train.Example(features={"feature": features})


def _class_ids(about: Items) -> list[int]:
    """The original's, where other tools can take them: from 1, and in the order of the classes."""
    ids = about.index.classes.output_ids
    return ids if ids == sorted(set(ids) - {0}) and min(ids, default=1) > 0 else list(range(1, len(ids) + 1))


def _note_order(about: Items, used: list[str]) -> None:
    """For the formats that have no list of classes."""
    ordered = sorted(used, key=lambda name: (natural_order(name), name))
    if ordered != used or len(used) < len(about.index.classes.names):
        about.changes.add(None, "class_order", "rename", f"the classes now read as {', '.join(ordered)}")


def _by_split(items: Iterable[Item]) -> Iterator[tuple[str, Iterator[Item]]]:
    return itertools.groupby(items, operator.attrgetter("split"))


def _element(tag: str, content: Any) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if isinstance(content, dict):
        element.extend(itertools.starmap(_element, content.items()))
    else:
        element.text = str(content)
    return element


def _decimal(value: float, places: int) -> str:
    return np.format_float_positional(value, places, trim="-")


def write_file(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
