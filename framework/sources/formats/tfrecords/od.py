"""TFRecords in the layout of the Object Detection API."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from framework.core.boxes import BoxUnits
from framework.core.capabilities import Capability, declares
from framework.core.errors import DataError, RecordError, join_truncated
from framework.core.lazy import tf
from framework.io.paths import children, walk
from framework.io.text import whole_number
from framework.io.textproto import read_textproto
from framework.io.tfrecord_messages import Features
from framework.sources.base import Contents, NativeLoader, Payload, Record
from framework.sources.formats.arrays.shapes import class_label
from framework.sources.formats.tfrecords.shards import ShardSource, one_number, one_string, required
from framework.sources.layout.guesses import choose, guess

IMAGE, MODEL_LABELLED = "image/encoded", "image/model_labelled"
CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
_TEXT, _ID = "image/object/class/text", "image/object/class/label"
_DETAILS = ("image/object/mask", "image/object/keypoint/x", "image/object/group_of", "image/object/bbox/angle")


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class OdTfrecord(ShardSource):
    """`image/encoded` with `image/object/...` lists, and a label map beside them if there is one."""

    box_units: BoxUnits = "fractions"
    label_map: str | None = "auto"
    """A `.pbtxt` file, under the root or absolute. With null, the classes are those that the records name."""

    path_settings = ("root", "label_map")

    def resolve(self) -> Self:
        self.samples(1)  # refuses shards that hold no readable record
        label_map = self.label_map
        if label_map == "auto":
            nearby = walk(self.path) if self.path.is_dir() else children(self.folder)
            maps = {path: read_textproto(path).get("item") for path in nearby if path.suffix.lower() == ".pbtxt"}
            distinct = {repr(items): self.name_of(path) for path, items in reversed(maps.items()) if items}
            if distinct:
                label_map = choose(
                    "data.label_map", sorted(distinct.values()), "which label map applies", "it is the only one"
                )
            else:
                label_map = guess("data.label_map", None, "there is none, so the records name the classes")
        return dataclasses.replace(super().resolve(), label_map=label_map)

    def contents(self) -> Contents:
        ids = {number: shown for number, _, shown in self._items}
        return Contents("detection", classes=tuple(dict.fromkeys(ids.values())), class_ids=ids)

    def watched(self) -> list[Path]:
        return super().watched() + ([self.folder / self.label_map] if self.label_map else [])

    def labels(self, features: Features) -> dict[str, Any]:
        one_string(features, IMAGE)
        size = one_number(features, "image/height"), one_number(features, "image/width")
        known: dict[str, Any] = {"size": size if all(size) else None}
        known["model_labelled"] = bool(one_number(features, MODEL_LABELLED))
        if not any(
            word in key.lower() and len(features[key])
            for key in features
            for word in ("box", "object", "min", "max", "label", "class")
        ):
            return known  # background, whose empty lists some writers leave out
        for key in _DETAILS:
            if len(values := features.get(key, ())) and (isinstance(values, list) or np.any(values)):
                self.ledger.remark("label_detail_unread", f"the key {key} is not read")
        corners = [required(features, key) for key in CORNERS]
        labels = features[_TEXT] if len(features.get(_TEXT, ())) else required(features, _ID)
        lengths = {
            key.rpartition("/")[2]: len(values)
            for key, values in zip((*CORNERS, "class"), (*corners, labels), strict=True)
        }
        if len(set(lengths.values())) > 1:
            raise RecordError(
                f"its lists differ in length: {join_truncated(f'{length} {name}' for name, length in lengths.items())}"
            )
        if any(isinstance(values, list) and values for values in corners):
            raise RecordError("its box coordinates are bytes, not numbers")
        crowds, difficult = (_flags(features, f"image/object/{key}", len(labels)) for key in ("is_crowd", "difficult"))
        known |= {"crowds": (crowds | difficult).tolist(), "difficult": (difficult & ~crowds).tolist()}
        shown = {name: shown for _, name, shown in self._items}
        names = [shown.get(label, label) if isinstance(label, str) else label for label in map(class_label, labels)]
        return known | {"boxes": np.column_stack(corners).tolist(), "box_labels": names}

    def load(self, record: Record) -> Sequence[Payload]:
        return [one_string(self.features_of(record), IMAGE)]

    def native_loader(self) -> NativeLoader:
        return lambda files, row: {
            "image": self.read_natively(files[0], row, {IMAGE: tf.io.FixedLenFeature([], tf.string)})[IMAGE]
        }

    @functools.cached_property
    def _items(self) -> list[tuple[int, str, str]]:
        return read_label_map(self.folder / self.label_map) if self.label_map else []


def _flags(features: Features, key: str, boxes: int) -> np.ndarray:
    values = features.get(key, ())
    return np.asarray(values) == 1 if len(values) == boxes else np.zeros(boxes, bool)


def read_label_map(path: Path) -> list[tuple[int, str, str]]:
    """Each class's id, name, and name for display. Id 0 is the API's background."""
    try:
        items = [
            (whole_number(item["id"][0]), item.get("name") or item["display_name"], item)
            for item in read_textproto(path)["item"]
        ]
        named = [
            (number, str(name[0]).strip(), str(item.get("display_name", name)[0]).strip())
            for number, name, item in items
        ]
    except (KeyError, TypeError, ValueError, IndexError, AttributeError):
        raise DataError(f"{path} is not a label map.", "Each entry should read: item { id: 1 name: 'thing' }") from None
    return sorted(item for item in named if item[0] != 0 or item[1].lower() != "background")
