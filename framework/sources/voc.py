"""Pascal VOC: an XML file per image."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from framework.core.errors import DataError, first_line
from framework.core.paths import Finder, child, fold, name_under, split_of, subfolders, walk
from framework.core.ranges import BYTE, Range
from framework.core.schema import Auto
from framework.core.text import number, read_lines, read_xml, whole_number
from framework.sources.base import Contents, Record, Source

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Voc(Source):
    """`Annotations/`, `JPEGImages/` and `ImageSets/Main/`, or XML files beside their images."""

    range: Range | Auto = BYTE
    ignore_difficult: bool = True
    """Neither teach nor score objects marked `difficult`."""

    def contents(self) -> Contents:
        return Contents("detection")

    def records(self) -> Iterator[Record]:
        base = self._base()
        annotations = list(walk(child(base, "Annotations") or base, (".xml",)))
        if not annotations:
            raise self.not_found("VOC annotations (.xml)")
        listed = self._image_sets(base)
        has_lists = bool(listed)
        finders: dict[Path, Finder] = {}
        for path in annotations:
            home = path.parent
            if home not in finders:
                places = [child(above, "JPEGImages", "images", "img") for above in (home.parent, base)]
                folders = [place / home.name for place in places if place and (place / home.name).is_dir()]
                finders[home] = Finder([*folders, *filter(None, places), home])
            split = listed.pop(fold(path.stem), "unlisted") if has_lists else split_of(self.path, path)
            yield self._record(path, split, finders[home])
        for stem, split in listed.items():
            yield Record(stem, split, problem="ImageSets lists it, but it has no annotation file")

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

    def _record(self, path: Path, split: str, finder: Finder) -> Record:
        image = finder.find(path.stem, any_suffix=True)
        try:
            root = read_xml(path)
            if not image.exists():  # the stem is trusted first: renaming files leaves <filename> stale
                image = finder.find(root.findtext("filename") or f"{path.stem}.jpg", any_suffix=True)
            objects = root.findall("object")
            sides = [whole_number((root.findtext(f"size/{side}") or "").strip() or 0) for side in ("height", "width")]
            return Record(
                name=name_under(self.folder, image),
                split=split,
                files=(str(image),),
                size=(sides[0], sides[1]) if min(sides) > 0 else None,
                boxes=[[number(_text(item, f"bndbox/{tag}")) for tag in _CORNERS] for item in objects],
                box_labels=[_text(item, "name") for item in objects],
                crowds=[self.ignore_difficult and _is_difficult(item) for item in objects],
            )
        except (DataError, ValueError) as error:
            name = name_under(self.folder, image if image.exists() else path)
            return Record(name, split, problem=f"{path.name}: {first_line(error).rstrip('.')}")


def _is_difficult(item: Element) -> bool:
    return fold(item.findtext("difficult") or "") in ("1", "true")


def _text(element: Element, tag: str) -> str:
    text = (element.findtext(tag) or "").strip()
    if not text:
        raise ValueError(f"an object has no <{tag}>")
    return text
