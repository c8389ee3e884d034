"""Pascal VOC: an XML file per image."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element

from framework.core.capabilities import Capability, declares
from framework.core.errors import DataError, first_line
from framework.io.paths import child, children, fold, name_under, subfolders, walk
from framework.io.text import number, read_lines, read_xml, whole_number
from framework.sources.base import Contents, Record
from framework.sources.drafts import MARK
from framework.sources.formats.outlines import AngledSource, Shape, labels_of, rectangle, rotated
from framework.sources.layout.file_kinds import kind_of
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.split_words import split_named, split_of_image, without_split_words
from framework.sources.layout.splitting import UNLISTED

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_IMAGE_FOLDERS = ("JPEGImages", "images", "img")


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Voc(AngledSource):
    """`Annotations/`, `JPEGImages/` and `ImageSets/Main/`, or XML files beside their images."""

    angle_units: Literal["degrees", "radians"] = "radians"
    """Of the `<angle>` in roLabelImg's `<robndbox>`."""
    ignore_difficult: bool = True
    """Neither teach nor score objects marked `difficult`."""

    keeps_ledger = True

    def contents(self) -> Contents:
        return Contents("detection")

    def records(self) -> Iterator[Record]:
        base = self._base()
        annotations = self._annotations(base)
        if not annotations:
            raise self.not_found("VOC annotations (.xml)")
        self.ledger.use(*annotations)
        listed = self._image_sets(base)
        has_lists = bool(listed)
        by_path = {path: split_of_image(self.path, path) for path in annotations}
        by_image = False  # one folder of labels may serve images that lie in a folder for each split
        if len(set(by_path.values())) == 1:
            by_path = dict.fromkeys(annotations, "train")
            homes = {split_of_image(self.folder, image) for path in annotations for image in self._images.named(path)}
            by_image = not has_lists and len(homes) > 1
        finders: dict[Path, FilesByStem] = {}
        for path in annotations:
            home = path.parent
            if home not in finders:
                places = [_images_of_split(home), *(child(above, *_IMAGE_FOLDERS) for above in (home.parent, base))]
                folders = [place / home.name for place in places if place and (place / home.name).is_dir()]
                finders[home] = FilesByStem([*folders, *filter(None, places), home])
            split = listed.pop(fold(path.stem), UNLISTED) if has_lists else by_path[path]
            record = self._record(path, split, finders[home])
            if by_image and record.files:
                record = dataclasses.replace(record, split=split_of_image(self.folder, Path(record.files[0])))
            yield record
        for stem, split in listed.items():
            yield Record(stem, split, problem="ImageSets lists it, but it has no annotation file")

    def _annotations(self, base: Path) -> list[Path]:
        """Those in `Annotations` and `val_annotations`, or else all. Any other XML is left for the account."""
        homes = [folder for folder in subfolders(base) if fold(without_split_words(folder.name)) == "annotations"]
        files = [path for home in homes for path in walk(home, (".xml",))] or list(walk(base, (".xml",)))
        return [path for path in files if self._images.named(path) or kind_of(path) == "VOC"]

    @functools.cached_property
    def _images(self) -> FilesByStem:
        return FilesByStem([self.folder])

    def _base(self) -> Path:
        """The folder with `Annotations`, which archives tend to nest, as in VOCdevkit/VOC2007."""
        base = self.folder
        while not child(base, "Annotations") and len(nested := subfolders(base)) == 1:
            base = nested[0]
        return base if child(base, "Annotations") else self.folder

    @staticmethod
    def _lists(base: Path) -> dict[str, Path]:
        sets = child(base, "ImageSets")
        main = sets and (child(sets, "Main") or sets)
        names = {"test": ["test.txt"], "train": ["train.txt", "trainval.txt"], "val": ["val.txt", "valid.txt"]}
        found = {split: child(main, *options) for split, options in names.items()} if main else {}
        return {split: path for split, path in found.items() if path}

    def _image_sets(self, base: Path) -> dict[str, str]:
        listed: dict[str, str] = {}
        lists = self._lists(base)
        for path in lists.values():  # the others there, such as cat_train.txt, follow from these
            self.ledger.use(*children(path.parent))
        overlap_is_meant = any(fold(path.stem) == "trainval" for path in lists.values())
        for split, path in lists.items():
            for line in read_lines(path):
                stem = fold(line.replace("\\", "/").rpartition("/")[2])
                stem = stem.removesuffix(".jpg").removesuffix(".png").removesuffix(".xml")
                if listed.get(stem, split) != split and not overlap_is_meant:
                    raise DataError(
                        f"{path} lists {line}, which is in the {listed[stem]} list too.", "Keep it in one of them."
                    )
                listed[stem] = split
        return listed

    def _record(self, path: Path, split: str, finder: FilesByStem) -> Record:
        image = finder.find(path.stem, any_suffix=True)
        try:
            root = read_xml(path)
            if not image.exists():  # the stem is trusted first: renaming files leaves <filename> stale
                named = finder.find(root.findtext("filename") or f"{path.stem}.jpg", any_suffix=True)
                elsewhere = self._images.of(path) or self._images.of(path.with_name(named.name or path.name))
                image = named if named.exists() else elsewhere or named
            objects = list(root.iter("object"))
            if not objects and (root.tag != "annotation" or root.find(".//bndbox") is not None):
                raise ValueError(f"it is not a VOC file: its <{root.tag}> holds no <object>")
            self._note_details(root, path)
            sides = [whole_number((root.findtext(f"size/{side}") or "").strip() or 0) for side in ("height", "width")]
            difficult = [self.ignore_difficult and _is_difficult(item) for item in objects]
            return Record(
                name=name_under(self.folder, image),
                split=split,
                files=(str(image),),
                size=(sides[0], sides[1]) if min(sides) > 0 else None,
                **labels_of(_shape(item, self.in_degrees) for item in objects),
                crowds=difficult,
                difficult=difficult,
                model_labelled=root.findtext("source/annotation") == MARK,
            )
        except (DataError, ValueError) as error:
            name = name_under(self.folder, image if image.exists() else path)
            return Record(name, split, problem=f"{path.name}: {first_line(error).rstrip('.')}")

    def _note_details(self, root: Element, path: Path) -> None:
        for item in root.iter("object"):
            if item.find("robndbox") is None and _turn_of(item):
                self.ledger.remark("label_unsupported", "the rotation of boxes is not read", path.name)
            for tag in ("keypoints", "part", "polygon"):
                if item.find(tag) is not None:
                    self.ledger.remark("label_detail_unread", f"<{tag}> is not read, only its object's box", path.name)


def _images_of_split(labels: Path) -> Path | None:
    """`val_images` for `val_annotations`."""
    split, names = split_named(labels.name), set(map(fold, _IMAGE_FOLDERS))
    beside = (folder for folder in subfolders(labels.parent) if split and split_named(folder.name) == split)
    return next((folder for folder in beside if fold(without_split_words(folder.name)) in names), None)


def _shape(item: Element, in_degrees: Callable[[float], float]) -> Shape:
    label, is_rotated = _text(item, "name"), item.find("robndbox") is not None
    shape = Shape(label, ())
    if is_rotated:  # roLabelImg's, turned clockwise about its centre
        x, y, width, height, angle = (number(_text(item, f"robndbox/{tag}")) for tag in ("cx", "cy", "w", "h", "angle"))
        corners = rotated(rectangle(x - width / 2, y - height / 2, width, height), in_degrees(angle), x, y)
        shape = Shape.rotated_box(label, corners, angle)
    if is_rotated and item.find("bndbox") is None:
        return shape
    return dataclasses.replace(shape, box=[number(_text(item, f"bndbox/{tag}")) for tag in _CORNERS])


def _turn_of(item: Element) -> str:
    """The angle that CVAT or another tool gives an upright box."""
    pairs = ((attribute.findtext("name"), attribute.findtext("value")) for attribute in item.iter("attribute"))
    angles = [item.findtext(f".//{tag}") for tag in ("angle", "rotation")]
    angles += [value for name, value in pairs if name == "rotation"]
    return next((angle for angle in angles if angle and angle.strip(" \n\t-.0")), "")


def _is_difficult(item: Element) -> bool:
    return fold(item.findtext("difficult") or "") in ("1", "true")


def _text(element: Element, tag: str) -> str:
    text = (element.findtext(tag) or "").strip()
    if not text:
        raise ValueError(f"an object has no <{tag}>")
    return text
