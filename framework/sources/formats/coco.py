"""COCO: a JSON file per split."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from framework.core.boxes import BoxFormat
from framework.core.capabilities import Capability, declares
from framework.core.console import say
from framework.core.errors import DataError, join_truncated
from framework.core.keypoints import KeypointLayout
from framework.io import coco_masks
from framework.io.paths import walk
from framework.io.tables import is_number
from framework.io.text import number, read_json_labels, read_start, whole_number
from framework.sources.base import Contents, Label, Record
from framework.sources.formats.label_files import LabelFileSource
from framework.sources.formats.outlines import (
    AngledSource,
    OutlineSource,
    Shape,
    bounds_of,
    labels_of,
    rectangle,
    rotated,
)
from framework.sources.formats.sidecars import MALFORMED, why_malformed
from framework.sources.layout.file_kinds import kind_of
from framework.sources.layout.groups import groups_in
from framework.sources.layout.split_words import split_named

_OTHER_TASKS = ("captions", "panoptic", "stuff", "image_info")
_KEYPOINTS = "person_keypoints"
_DETAILS = ("ignore", "difficult", "angle", "score")
_HARMLESS_ATTRIBUTES = ("occluded", "rotation", "track_id", "keyframe")


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Coco(OutlineSource, AngledSource, LabelFileSource):
    """`annotations/instances_train.json`, or a JSON file beside its images. Crowds are neither taught nor scored."""

    box_format: BoxFormat = "xywh"
    ignore_crowds: bool = True
    """Neither teach nor score boxes with `iscrowd`. Some tools set it on every object that was drawn as a mask."""
    keypoint_files: bool = False
    """Read `person_keypoints_*.json`, and not the instances beside them. A keypoint recipe sets it."""

    def for_task(self, kinds: tuple[str, ...]) -> Self:
        return dataclasses.replace(super().for_task(kinds), keypoint_files=self.keypoint_files or "keypoints" in kinds)

    def is_container(self, path: Path) -> bool:
        """Keypoint files repeat the boxes of the instances, so only one of the two is read."""
        if not _is_coco(path) or path.name.startswith(_KEYPOINTS) == self.keypoint_files:
            return _is_coco(path)
        others = (
            one for one in walk(self.folder, (".json",)) if one.name.startswith(_KEYPOINTS) == self.keypoint_files
        )
        return not any(map(_is_coco, others))

    def contents(self) -> Contents:
        ids, layout = self._described
        return Contents("detection", classes=tuple(dict.fromkeys(ids.values())), class_ids=ids, keypoints=layout)

    def records(self) -> Iterator[Record]:
        return self.records_by_file(self._read, self.files())

    def image_ids(self) -> dict[Path, int | str]:
        """Of every image that a file lists, with or without annotations."""
        ids: dict[Path, int | str] = {}
        for path in self.first_files()[::-1]:
            listed = [
                one for one in _document(path)["images"] if isinstance(one, dict) and {"id", "file_name"} <= set(one)
            ]
            finder = self.finder(path, [str(image["file_name"]) for image in listed])
            ids |= {finder.find(str(image["file_name"])).resolve(): image["id"] for image in listed}
        return ids

    def _read(self, path: Path, split: str) -> Iterator[Record]:
        document = _document(path)
        if "annotations" not in document:
            say(f"data: {path.name} has no annotations, so it is not used.")
            return
        by_image = defaultdict(list)
        for annotation in document["annotations"]:
            by_image[str(annotation.get("image_id"))].append(annotation)
        finder = self.finder(path, [str(image.get("file_name")) for image in document["images"]])
        # Splits exported apart may number their classes differently.
        categories = _categories(path, document)
        renumbered = {key: name for key, name in categories.items() if self._described[0].get(key) != name}
        layouts = self._layouts(path, document)
        seen = set()
        for row, image in enumerate(document["images"]):
            try:
                key, file = str(image["id"]), finder.find(image["file_name"])
                if key in seen:
                    raise ValueError(f"an earlier image has its id, {key}")
                seen.add(key)
                name, annotations = self.name_of(file), by_image.pop(key, [])
                self._note_details(name, annotations)
                labels, related = self._labels(image, annotations, renumbered, layouts), groups_in(image, self.group_by)
                yield Record(name, self._split(image, split), (str(file),), related=related, **labels)
            except MALFORMED as error:
                yield Record(f"{self.name_of(path)}#{row}", split, problem=why_malformed(error))
        for key, orphans in by_image.items():
            problem = f"{len(orphans)} annotations name this image id, which is not listed"
            yield Record(f"{self.name_of(path)}#id={key}", split, problem=problem)

    def _labels(
        self,
        image: dict[str, Any],
        annotations: list[dict[str, Any]],
        renumbered: dict[int, str],
        layouts: dict[int, KeypointLayout],
    ) -> dict[str, Any]:
        height, width = whole_number(image.get("height") or 0), whole_number(image.get("width") or 0)
        size, shapes = (height, width) if height and width else None, []
        for annotation in annotations:
            key = whole_number(annotation["category_id"])
            shape = _shape(annotation, renumbered.get(key, key), size, self.in_degrees)
            shapes.append(_in_layout(shape, layouts.get(key), self._described[1]))
        return {
            "size": size,
            **labels_of(shapes),
            "crowds": [self.ignore_crowds and _is_set(annotation.get("iscrowd")) for annotation in annotations],
            "areas": list(map(_area, annotations)),
            "model_labelled": _is_set(image.get("model_labelled")),
        }

    def _layouts(self, path: Path, document: dict[str, Any]) -> dict[int, KeypointLayout]:
        """Of the categories that name their keypoints."""
        layouts = {}
        for category in document["categories"]:
            key, names = whole_number(category["id"]), category.get("keypoints")
            if isinstance(names, list) and names:
                layouts[key] = KeypointLayout.named(names)
                try:
                    layouts[key] = _with_details(layouts[key], category)
                except MALFORMED as error:
                    message = f"what {path.name} says of the keypoints of {category['name']} is not followed: {error}"
                    self.ledger.remark("label_detail_unread", message)
        return layouts

    def _split(self, image: dict[str, Any], of_file: str) -> str:
        stated = split_named(str(image.get("split", ""))) if not self.splits else None
        return stated or of_file

    def _note_details(self, name: str, annotations: list[dict[str, Any]]) -> None:
        for annotation in annotations:
            keys = [key for key in _DETAILS if _is_set(annotation.get(key))]
            keys += [
                f"attributes.{key}"
                for key, value in _attributes(annotation).items()
                if key not in _HARMLESS_ATTRIBUTES and _is_set(value)
            ]
            for key in keys:
                code: Any = "label_unsupported" if key == "angle" else "label_detail_unread"
                self.ledger.remark(code, f"the annotations' {key} is not read", name)

    @functools.cached_property
    def _described(self) -> tuple[dict[int, str], KeypointLayout]:
        """The classes by their ids, and the keypoints of them all."""
        ids: dict[int, str] = {}
        layouts: list[KeypointLayout] = []
        parents, used = set[str](), set[str]()
        for path in self.first_files():
            document = _document(path)
            categories = _categories(path, document)
            ids = {key: name for key, name in categories.items() if name not in ids.values()} | ids
            layouts += self._layouts(path, document).values()
            uses = {
                str(annotation.get("category_id")).removesuffix(".0") for annotation in document.get("annotations", ())
            }
            used |= {name for key, name in categories.items() if str(key) in uses}
            parents |= {
                str(category.get("supercategory")).strip()
                for category in document["categories"]
                if category.get("supercategory") != category["name"]
            }
        if empty := [name for name in ids.values() if name in parents - used]:
            say(f"data: {join_truncated(empty)} only groups other categories, so it is no class.")
        return {key: name for key, name in sorted(ids.items()) if name not in empty}, KeypointLayout.union(layouts)


def _is_coco(path: Path) -> bool:
    if path.suffix.lower() != ".json" or path.name.startswith(_OTHER_TASKS):
        return False
    start = read_start(path)  # a damaged file still counts, so that it is named
    mentions = any(f'"{key}"' in start for key in ("images", "annotations", "categories", "licenses"))
    return mentions and kind_of(path) in ("COCO", ".json")


def _document(path: Path) -> dict[str, Any]:
    """Only a test split may lack annotations."""
    document = read_json_labels(path)
    is_unlabelled = isinstance(document, dict) and "annotations" not in document and split_named(path.name) == "test"
    for key in ("images", "categories") if is_unlabelled else ("images", "categories", "annotations"):
        entries = document.get(key) if isinstance(document, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise DataError(
                f"{path} is not a COCO file: it has no list of {key}.",
                "Export it again, or name the right files in data.splits",
            )
    return dict(document)


def _categories(path: Path, document: dict[str, Any]) -> dict[int, str]:
    try:
        return {whole_number(category["id"]): str(category["name"]).strip() for category in document["categories"]}
    except MALFORMED:
        raise DataError(f"in {path}, each category needs an id and a name.", "Repair it, or export it again.") from None


def _with_details(layout: KeypointLayout, category: dict[str, Any]) -> KeypointLayout:
    """`flip_idx` and `sigmas` are other tools' additions."""
    links = [list(map(whole_number, link)) for link in category.get("skeleton") or () if len(link) == 2]
    first = min([1, *(point for link in links for point in link)])  # COCO counts from 1, and some tools from 0
    return layout.with_details(
        mirrored=list(map(whole_number, category.get("flip_idx") or ())),
        skeleton=[(one - first, other - first) for one, other in links],
        sigmas=list(map(number, category.get("sigmas") or ())),
    )


def _is_set(value: Any) -> bool:
    return any(value) if isinstance(value, list) else str(value).lower() not in ("none", "", "0", "0.0", "false")


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    return annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}


def _shape(
    annotation: dict[str, Any], label: Label, size: tuple[int, int] | None, in_degrees: Callable[[float], float]
) -> Shape:
    """The box as the file has it, unless it is absent or turned."""
    outline = annotation.get("segmentation") or None
    if isinstance(outline, list) and not isinstance(outline[0], list):
        outline = [outline]
    keypoints = annotation["keypoints"] if _is_set(annotation.get("keypoints")) else None
    if not annotation.get("bbox") and isinstance(outline, list):
        return Shape(label, _as_xywh([number(value) for polygon in outline for value in polygon]), outline, keypoints)
    if not annotation.get("bbox") and outline:
        return Shape(label, _as_xywh(coco_masks.bounds_of(outline)), outline, keypoints)
    if not annotation.get("bbox") and keypoints:
        return Shape(label, _as_xywh(Shape.of_keypoints(label, keypoints, size).box), keypoints=keypoints)
    box = [float("nan") if value is None else number(value) for value in annotation["bbox"]]
    if len(box) != 4:
        raise ValueError("a bbox does not hold four numbers")
    if angle := number(_attributes(annotation).get("rotation") or annotation.get("rotation") or 0):
        corners = rotated(rectangle(*box), in_degrees(angle), box[0] + box[2] / 2, box[1] + box[3] / 2)  # as CVAT does
        return Shape(label, _as_xywh(corners), outline or [corners], keypoints, corners, angle)
    return Shape(label, box, outline, keypoints, annotation.get("corners") or None)  # as `convert` writes them


def _in_layout(shape: Shape, layout: KeypointLayout | None, common: KeypointLayout) -> Shape:
    """Where the classes have different points, each object has those of them all."""
    if not (layout and isinstance(shape.keypoints, list)) or layout.names == common.names:
        return shape
    if len(shape.keypoints) != 3 * len(layout):
        return dataclasses.replace(shape, keypoints=[math.nan] * 3)
    points = {name: shape.keypoints[3 * place : 3 * place + 3] for place, name in enumerate(layout.names)}
    return dataclasses.replace(shape, keypoints=common.placed(points))


def _as_xywh(points: Sequence[float]) -> list[float]:
    x0, y0, x1, y1 = bounds_of(points)
    return [x0, y0, x1 - x0, y1 - y0]


def _area(annotation: dict[str, Any]) -> float:
    """Tools that do not measure it write 0, -1 or nothing."""
    stated = str(annotation.get("area"))
    return number(stated) if is_number(stated) and number(stated) > 0 else math.nan
