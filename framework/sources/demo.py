"""Synthetic data for each task, written in a usual layout and read by the ordinary readers."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import yaml
from PIL import Image

from framework.core.console import say
from framework.core.ranges import BYTE, Range
from framework.core.schema import Auto, Count, SettingError
from framework.io.cache import cached_folder, digest
from framework.sources import scenes
from framework.sources.base import Contents, Record, Source
from framework.sources.formats.bosch import Bosch
from framework.sources.formats.coco import Coco
from framework.sources.formats.image_folder import ImageFolder
from framework.sources.formats.pairs.source import PairedFolders
from framework.sources.formats.tables.csv import Csv

_DRIVES = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Demo(Source):
    """Generated lights and signs. Scores on them show that the machinery works, and nothing about real photos."""

    range: Range | Auto = BYTE
    val_fraction: float = 0.2
    task: Literal[
        "detection", "classification", "segmentation", "multilabel", "numbers", "outlines", "keypoints", "corners"
    ] = "detection"
    """Street scenes in Bosch's layout, a folder per colour, before and after pictures with a mask, or a table of
    tags or of numbers. The last three are arrow signs in COCO's layout."""
    count: Count = 120
    """Records before the validation share is held out. The test split is a fifth of that."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.root:
            raise SettingError("the demo is generated and reads no root. Add data=auto, or a format such as data=voc")
        if not 0 <= self.val_fraction < 1:
            raise SettingError("val_fraction must be at least 0 and below 1")

    def resolve(self) -> Self:
        say("data: the demo is synthetic, so its scores say nothing about real photos.")
        return self

    def underlying(self) -> Source:
        folder = cached_folder("demo", digest(self.task, self.count, scenes.VERSION), self._write)
        reader, shared = _LAYOUTS[self.task][0], self.shared_settings()
        shared["root"] = str(folder)
        if reader is Coco:
            shared["box_format"] = "xywh"
        return reader(**shared).for_task((self.task,)).resolve()

    def contents(self) -> Contents:
        return self.underlying().contents()

    def records(self) -> Iterator[Record]:
        return self.underlying().records()

    def _write(self, folder: Path) -> None:
        write = _LAYOUTS[self.task][1]
        for stream, (split, count) in enumerate({"train": self.count, "test": max(self.count // 5, 1)}.items()):
            write(folder, split, [np.random.RandomState([stream, index]) for index in range(count)])


def _save(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def _write_streets(folder: Path, split: str, streams: list[np.random.RandomState]) -> None:
    entries: list[dict[str, Any]] = []
    for index, rng in enumerate(streams):
        drive = f"synthetic_drive_{index % _DRIVES}/" if split == "train" else ""
        path = f"./rgb/{split}/{drive}{index:05d}.png"
        pixels, lights = scenes.street(rng)
        _save(folder / path, pixels)
        boxes = [
            {"label": label, "occluded": False, **dict(zip(("x_min", "y_min", "x_max", "y_max"), box, strict=True))}
            for label, box in lights
        ]
        entries.append({"path": path, "boxes": boxes})
    if split == "train":
        _spoil([entry["boxes"] for entry in entries if entry["boxes"]])
    (folder / f"{split}.yaml").write_text(yaml.safe_dump(entries, default_flow_style=None))


def _spoil(frames: list[list[dict[str, Any]]]) -> None:
    """Typical label faults, for the checks to find. Lights cut by the frame's edge add boxes that leave it."""
    for boxes in frames[1:2]:
        boxes[0]["x_min"], boxes[0]["x_max"] = boxes[0]["x_max"], boxes[0]["x_min"]
    for boxes in frames[2:3]:
        boxes.append({**boxes[0], "x_max": boxes[0]["x_min"]})
    for boxes in frames[3:4]:
        boxes.append(dict(boxes[0]))


def _write_lights(folder: Path, split: str, streams: list[np.random.RandomState]) -> None:
    for index, rng in enumerate(streams):
        colour = scenes.COLOURS[index % len(scenes.COLOURS)]
        _save(folder / split / colour / f"{index:05d}.png", scenes.close_up(rng, colour))


def _write_changes(folder: Path, split: str, streams: list[np.random.RandomState]) -> None:
    for index, rng in enumerate(streams):
        for field, pixels in zip(("before", "after", "mask"), scenes.change(rng), strict=True):
            _save(folder / split / field / f"{index:05d}.png", pixels)


def _write_tags(folder: Path, split: str, streams: list[np.random.RandomState]) -> None:
    rows = ["file,tags"]
    for index, (pixels, colours) in enumerate(map(scenes.junction, streams)):
        _save(folder / split / f"{index:05d}.png", pixels)
        rows.append(f"{split}/{index:05d}.png,{';'.join(colours)}")
    (folder / f"{split}.csv").write_text("\n".join(rows))


def _write_numbers(folder: Path, split: str, streams: list[np.random.RandomState]) -> None:
    rows = ["file,metres,lux"]
    for index, (pixels, metres, lux) in enumerate(map(scenes.approach, streams)):
        _save(folder / split / f"{index:05d}.png", pixels)
        rows.append(f"{split}/{index:05d}.png,{metres:.2f},{lux:.0f}")
    (folder / f"{split}.csv").write_text("\n".join(rows))


def _write_signs(column: str, folder: Path, split: str, streams: list[np.random.RandomState]) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for index, (pixels, signs) in enumerate(map(scenes.signpost, streams)):
        _save(folder / split / f"{index:05d}.png", pixels)
        images.append({"id": index, "file_name": f"{index:05d}.png"})
        for sign in signs:
            names = {"id": len(annotations) + 1, "image_id": index, "category_id": scenes.SIGNS.index(sign.kind) + 1}
            annotations.append(names | _shape_of(sign, column))
    categories = [{"id": number, "name": name} for number, name in enumerate(scenes.SIGNS, 1)]
    if column == "keypoints":
        layout = {"keypoints": scenes.ARROW_POINTS, "skeleton": [[1, 2], [1, 3], [1, 4]]}
        categories = [category | layout for category in categories]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / split / "annotations.json").write_text(json.dumps(document))


def _shape_of(sign: scenes.Sign, column: str) -> dict[str, Any]:
    if column == "corners":
        return {"bbox": [*(sign.centre - sign.sides / 2), *sign.sides], "attributes": {"rotation": sign.degrees}}
    outline = sign.outline.round(2)
    box = [*outline.min(0), *np.ptp(outline, axis=0)]
    if column == "outlines":
        return {"bbox": box, "segmentation": [outline.ravel().tolist()]}
    return {"bbox": box, "keypoints": [value for x, y in sign.keypoints.round(2).tolist() for value in (x, y, 2)]}


_LAYOUTS: dict[str, tuple[type[Source], Callable[[Path, str, list[np.random.RandomState]], None]]] = {
    "detection": (Bosch, _write_streets),
    "classification": (ImageFolder, _write_lights),
    "segmentation": (PairedFolders, _write_changes),
    "multilabel": (Csv, _write_tags),
    "numbers": (Csv, _write_numbers),
    **{column: (Coco, functools.partial(_write_signs, column)) for column in ("outlines", "keypoints", "corners")},
}
