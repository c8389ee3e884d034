"""COCO: a JSON file per split."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.core.boxes import BoxFormat
from framework.core.errors import DataError
from framework.core.ranges import BYTE, Range
from framework.core.schema import Auto
from framework.core.text import number, read_json_labels, read_start, whole_number
from framework.sources.base import Contents, Record
from framework.sources.containers import ContainerSource
from framework.sources.image_search import finder_for

_MALFORMED = (KeyError, TypeError, ValueError, AttributeError)
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Coco(ContainerSource):
    """`annotations/instances_train.json`, or a JSON file beside its images. Crowds are neither taught nor scored."""

    range: Range | Auto = BYTE
    box_format: BoxFormat = "xywh"
    images: str = "auto"
    """The folder that `file_name` starts from, under the root or absolute."""

    def is_container(self, path: Path) -> bool:
        if path.suffix.lower() != ".json" or path.name.startswith(_OTHER_TASKS):
            return False
        start = read_start(path)
        return any(f'"{key}"' in start for key in ("images", "annotations", "categories", "licenses"))

    def watched(self) -> list[Path]:
        return [self.path]

    def contents(self) -> Contents:
        return Contents("detection", classes=tuple(dict.fromkeys(self._class_ids.values())), class_ids=self._class_ids)

    def records(self) -> Iterator[Record]:
        for path, split in self.files().items():
            document = _document(path)
            by_image = defaultdict(list)
            for annotation in document["annotations"]:
                by_image[str(annotation.get("image_id"))].append(annotation)
            finder = finder_for(
                path, self.folder, [str(image.get("file_name")) for image in document["images"]], self.images
            )
            # Splits exported apart may number their classes differently.
            renumbered = {
                key: name for key, name in _categories(path, document).items() if self._class_ids.get(key) != name
            }
            seen = set()
            for row, image in enumerate(document["images"]):
                try:
                    key, file = str(image["id"]), finder.find(image["file_name"])
                    if key in seen:
                        raise ValueError(f"an earlier image has its id, {key}")
                    seen.add(key)
                    yield Record(
                        self.name_of(file), split, (str(file),), **_labels(image, by_image.pop(key, []), renumbered)
                    )
                except _MALFORMED as error:
                    reason = f"it has no {error}" if isinstance(error, KeyError) else f"it is malformed: {error}"
                    yield Record(f"{self.name_of(path)}#{row}", split, problem=reason)
            for key, orphans in by_image.items():
                yield Record(
                    f"{self.name_of(path)}#id={key}",
                    split,
                    problem=f"{len(orphans)} annotations name this image id, which is not listed",
                )

    @functools.cached_property
    def _class_ids(self) -> dict[int, str]:
        ids: dict[int, str] = {}
        for path, _ in sorted(self.files().items(), key=lambda item: item[1] != "train"):
            ids = {
                key: name for key, name in _categories(path, _document(path)).items() if name not in ids.values()
            } | ids
        return dict(sorted(ids.items()))


def _document(path: Path) -> dict[str, Any]:
    document = read_json_labels(path)
    for key in ("images", "annotations", "categories"):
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
    except _MALFORMED:
        raise DataError(f"in {path}, each category needs an id and a name.", "Repair it, or export it again.") from None


def _labels(image: dict[str, Any], annotations: list[dict[str, Any]], renumbered: dict[int, str]) -> dict[str, Any]:
    boxes = [
        [float("nan") if value is None else number(value) for value in annotation["bbox"]] for annotation in annotations
    ]
    if any(len(box) != 4 for box in boxes):
        raise ValueError("a bbox does not hold four numbers")
    size = whole_number(image.get("height") or 0), whole_number(image.get("width") or 0)
    ids = [whole_number(annotation["category_id"]) for annotation in annotations]
    crowds = [str(annotation.get("iscrowd")).lower() in ("1", "true") for annotation in annotations]
    return {
        "size": size if all(size) else None,
        "boxes": boxes,
        "box_labels": [renumbered.get(key, key) for key in ids],
        "crowds": crowds,
    }
