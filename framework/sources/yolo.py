"""YOLO: a text file per image, with a line per box."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.core.boxes import BoxFormat, BoxUnits
from framework.core.console import say
from framework.core.errors import DataError, first_line
from framework.core.paths import IMAGE_SUFFIXES, Finder, child, children, fold, name_under, split_of, walk
from framework.core.ranges import BYTE, Range
from framework.core.schema import Auto
from framework.core.text import number, read_lines, read_text, read_yaml, whole_number
from framework.sources.base import Contents, Record, Source

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Yolo(Source):
    """`images/` and `labels/`, with `data.yaml` or `classes.txt`. An image without a label file is background."""

    range: Range | Auto = BYTE
    box_format: BoxFormat = "cxcywh"
    box_units: BoxUnits = "fractions"

    def contents(self) -> Contents:
        names = self._description().get("names")
        if not names:
            files = (path for path in walk(self.folder, _NAME_FILES) if fold(path.name) in _NAME_FILES)
            names = next(map(read_lines, files), [])
        try:
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            ids = dict(sorted((whole_number(key), name.strip()) for key, name in pairs))
        except (ValueError, AttributeError):
            raise DataError(f"`names` under {self.path} must be a list of class names, or map ids to names.") from None
        return Contents("detection", classes=tuple(dict.fromkeys(ids.values())), class_ids=ids)

    def watched(self) -> list[Path]:
        places = [place for split in self._listed_places().values() for place in split if place.is_dir()]
        return [self.folder, *places, *map(_labels_folder, places)]

    def records(self) -> Iterator[Record]:
        images = list(self._images())
        label_files = {
            folder: {fold(path.stem): path for path in children(_labels_folder(folder)) if fold(path.suffix) == ".txt"}
            for folder in {image.parent for _, image in images}
        }
        if not any(label_files.values()):
            raise self.not_found("images with YOLO label files (.txt)")
        for split, image in images:
            yield self._record(image, split, label_files[image.parent].get(fold(image.stem)))
        used = {(image.parent, fold(image.stem)) for _, image in images}
        listed_by_file = any(place.is_file() for places in self._listed_places().values() for place in places)
        for folder, split in {} if listed_by_file else {image.parent: split for split, image in images}.items():
            for stem, path in label_files[folder].items():
                if (folder, stem) not in used and fold(path.name) not in _NAME_FILES and holds_boxes(path):
                    yield self._record(folder / f"{path.stem}.jpg", split, path)

    def _description(self) -> dict[str, Any]:
        candidates = [self.path] if self.path.is_file() else children(self.path)
        documents = {path: read_yaml(path) for path in candidates if fold(path.suffix) in (".yaml", ".yml")}
        described = {path: doc for path, doc in documents.items() if isinstance(doc, dict) and "names" in doc}
        if len(described) > 1 and (usual := child(self.folder, "data.yaml")) in described and usual:
            return described[usual]
        if len(described) > 1:
            raise DataError(
                f"{self.path} holds several descriptions: {', '.join(path.name for path in described)}.",
                f"Choose one, as in data.root={next(iter(described))}",
            )
        return next(iter(described.values()), {})

    def _listed_places(self) -> dict[str, list[Path]]:
        description = self._description()
        inner = self.folder / str(description.get("path") or ".")
        finder = Finder([self.folder, *([inner] if inner.is_dir() else [])])
        places = {}
        for key, split in (("train", "train"), ("val", "val"), ("valid", "val"), ("test", "test")):
            written = description.get(key) or []
            # Roboflow writes ../train/images for what lies beside data.yaml, so look there first.
            options = [
                (finder.find(str(text).removeprefix("../")), finder.find(str(text))) for text in _listed(written)
            ]
            if options and written not in ("null", "~"):
                places[split] = [near if near.exists() or not far.exists() else far for near, far in options]
        return places

    def _images(self) -> Iterator[tuple[str, Path]]:
        listed = self._listed_places()
        if not listed:
            yield from ((split_of(self.folder, image), image) for image in walk(self.folder, IMAGE_SUFFIXES))
        for split, places in listed.items():
            if split != "train" and places == listed.get("train"):
                say(f"data: the {split} split is the train folder again, so it is not used.")
                continue
            for place in places:
                if place.is_file():
                    finder = Finder([place.parent, self.folder])
                    yield from ((split, finder.find(line)) for line in read_lines(place))
                elif place.is_dir():
                    yield from ((split, image) for image in walk(place, IMAGE_SUFFIXES))
                elif split == "train":
                    raise self.not_found(f"train images at {place}")
                else:
                    say(f"data: the {split} split is described, but {place} does not exist, so there is none.")

    def _record(self, image: Path, split: str, label_file: Path | None) -> Record:
        name = name_under(self.folder, image)
        try:
            rows = read_boxes(label_file) if label_file else []
        except (DataError, ValueError) as error:
            return Record(name, split, problem=first_line(error).rstrip("."))
        # Roboflow's augmented copies of a photo differ only after ".rf.".
        group = image.name.partition(".rf.")[0] if ".rf." in image.name else None
        boxes, labels = [box for _, box in rows], [label for label, _ in rows]
        return Record(name, split, (str(image),), group=group, boxes=boxes, box_labels=labels)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _labels_folder(images: Path) -> Path:
    for above in (images, *images.parents[:2]):
        if fold(above.name) == "images" and (labels := child(above.parent, "labels")):
            return labels / images.relative_to(above)
    return images


def holds_boxes(path: Path) -> bool:
    try:
        return bool(read_boxes(path))
    except (DataError, ValueError):
        return False


def read_boxes(path: Path) -> list[tuple[int, list[float]]]:
    rows = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        cells = line.replace(";", " ").split()
        cells = cells[0].split(",") if len(cells) == 1 else [cell.rstrip(",") for cell in cells]
        if not cells or cells[0].startswith("#"):
            continue
        try:
            values = [number(cell) for cell in cells[1:]]
            if len(values) >= 6 and len(values) % 2 == 0:  # an outline, whose bounds are the box
                xs, ys = values[::2], values[1::2]
                values = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
            if len(values) != 4:
                raise ValueError(f"expected a class and four numbers, found {len(cells)} values")
            rows.append((whole_number(cells[0]), values))
        except ValueError as error:
            raise ValueError(f"{path.name}, line {line_number}: {error}") from None
    return rows
