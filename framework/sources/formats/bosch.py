"""The Bosch Small Traffic Lights set, in its official layout."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from framework.core.capabilities import Capability, declares
from framework.core.errors import DataError
from framework.core.ranges import BYTE, Range
from framework.core.schema import Auto
from framework.io.paths import child, expanded, fold, name_under
from framework.io.text import number, read_yaml
from framework.sources.base import Contents, Record, Source
from framework.sources.formats.sidecars import MALFORMED, why_malformed
from framework.sources.layout.files_by_stem import FilesByStem

COLOURS = ("Off", "Green", "Yellow", "Red")
RAW_LABELS = (
    *("off", "Green", "GreenLeft", "GreenRight", "GreenStraight", "GreenStraightLeft", "GreenStraightRight"),
    *("Yellow", "Red", "RedLeft", "RedRight", "RedStraight", "RedStraightLeft"),
)
SINGLE_CLASS = "TrafficLight"
FRAME = (720, 1280)
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_HOW_TO_GET_IT = (
    "1. Download the RGB archives (registration; non-commercial licence) by the link at",
    "   https://github.com/bosch-ros-pkg/bstld",
    "2. Join and unpack each one in a single folder, so that it holds train.yaml, test.yaml and rgb/:",
    "   cat dataset_train_rgb.zip.0* > train.zip && unzip train.zip",
    "3. Add data.root=THAT_FOLDER to this command.",
    "To try Interlock first, use data=demo, which needs nothing.",
)


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Bosch(Source):
    """`train.yaml`, `additional_train.yaml` and `test.yaml` beside `rgb/`. Validation is whole drives from train."""

    range: Range | Auto = BYTE
    labels: Literal["colours", "raw", "single"] = "colours"
    """Four colours, the 13 labels of the files, or one class for every light."""
    additional: bool = False
    """Train on `additional_train.yaml` too. Otherwise it is a split of its own."""

    keeps_ledger = True

    def resolve(self) -> Self:
        if not self.root or not expanded(self.root).exists():
            where = f"{self.root} does not exist" if self.root else "data.root is not set"
            raise DataError(f"data=bosch needs the Bosch Small Traffic Lights set, and {where}.", *_HOW_TO_GET_IT)
        if not self._label_files():
            raise DataError(f"{self.path} holds none of Bosch's label files, such as train.yaml.", *_HOW_TO_GET_IT)
        return super().resolve()

    def contents(self) -> Contents:
        classes = {"colours": COLOURS, "raw": RAW_LABELS, "single": (SINGLE_CLASS,)}
        return Contents("detection", classes=classes[self.labels])

    def watched(self) -> list[Path]:
        return [self.folder]

    def records(self) -> Iterator[Record]:
        finder = FilesByStem([self.folder])
        self.ledger.use(*self._label_files().values())
        for split, path in self._label_files().items():
            entries = read_yaml(path) or []
            if not isinstance(entries, list):
                raise DataError(f"{path} is not a list of frames, each with a path and boxes, as Bosch's files are.")
            split = "train" if split == "additional_train" and self.additional else split
            for row, entry in enumerate(entries):
                try:
                    yield self._record(entry, split, finder)
                except MALFORMED as error:
                    yield Record(f"{path.name}#{row}", split, problem=why_malformed(error))

    def _label_files(self) -> dict[str, Path]:
        if self.path.is_file():
            return {"train": self.path}
        found = {split: child(self.path, f"{split}.yaml") for split in ("train", "additional_train", "test")}
        return {split: path for split, path in found.items() if path}

    def _record(self, entry: Any, split: str, finder: FilesByStem) -> Record:
        written = entry["path"].replace("\\", "/")
        if split == "test" and written.startswith("/") and "/rgb/" not in written:
            written = f"rgb/test/{PurePosixPath(written).name}"  # some copies name the labellers' own disks
        image = finder.find(written)
        boxes = [] if entry["boxes"] in ("", "null", "~") else entry["boxes"]
        return Record(
            name=name_under(self.folder, image),
            split=split,
            files=(str(image),),
            group=image.parent.name,
            size=None if image.exists() else FRAME,
            boxes=[[number(box[corner]) for corner in _CORNERS] for box in boxes],
            box_labels=[self._class_of(box["label"]) for box in boxes],
        )

    def _class_of(self, label: str) -> str:
        word = fold(label)
        word = "off" if word == "false" else word  # a bare `off` that went through a YAML loader and back
        known = re.fullmatch(r"(off|green|yellow|red)[ _-]?(straight)?[ _-]?(left|right)?", word)
        if not known:
            return label
        names = {"colours": known[1].title(), "raw": "off" if word == "off" else label, "single": SINGLE_CLASS}
        return names[self.labels]
