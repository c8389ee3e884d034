"""Predictions as a data set. They become a source's records, which `convert` writes as it would any others."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from framework.core.console import silenced
from framework.core.errors import ConfigError
from framework.core.keypoints import KeypointLayout
from framework.core.schema import NOT_CONFIG, decided
from framework.core.shell import override
from framework.engine.predict.inference import Inference
from framework.index.dataset import DatasetIndex
from framework.io import coco_masks
from framework.io.masks import mask_picture
from framework.io.video import read_frames
from framework.runs.saved_config import data_roots
from framework.sources import Contents, Record, Source
from framework.sources.formats.outlines import Shape, labels_of, rectangle
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.image_to_image.predictions import MaskPredictions
from framework.tasks.multilabel.predictions import TagPredictions
from framework.tasks.predictions import Entry, Predictions
from framework.tasks.shapes.keypoints import Keypoints
from framework.workflows.convert.changes import Changes, box_text
from framework.workflows.convert.convert import (
    DATA_FORMATS,
    refuse_misfits,
    refuse_used_folder,
    refuse_writing_into,
    write_copy,
)
from framework.workflows.prediction.inputs import InputItem, turns_photos

_KINDS = {  # a subclass comes before its base
    BoxPredictions: "detection",
    TagPredictions: "multilabel",
    ClassPredictions: "classification",
    MaskPredictions: "segmentation",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Drafted(Source):
    described: Contents = dataclasses.field(metadata=NOT_CONFIG)
    drafts: list[Record] = dataclasses.field(metadata=NOT_CONFIG, repr=False)

    def contents(self) -> Contents:
        return self.described

    def records(self) -> Iterator[Record]:
        return iter(self.drafts)


class Draft:
    """A data set to be written in `out`. What would stand in its way is refused at once, before any prediction."""

    def __init__(self, inference: Inference, format_name: str, out: Path, paths: Sequence[Path]) -> None:
        self._inference, self._format, self._out = inference, format_name, out
        self._contents, self._changes = _contents(inference), Changes()
        self._shapes, holds_shapes = inference.task.shapes, DATA_FORMATS[format_name].shapes != "none"
        self._as_regions = holds_shapes and self._contents.task == "segmentation"
        if self._as_regions:  # painting them again leaves the first class wherever there is no other
            self._contents = Contents("detection", self._contents.inputs, self._contents.classes[1:])
            self._shapes = ("outlines",)
        refuse_misfits(self._contents, format_name)
        if self._shapes and not holds_shapes:
            fitting = " or ".join(name for name, other in DATA_FORMATS.items() if other.shapes != "none")
            raise ConfigError(
                f"{format_name} holds only upright boxes, and would lose this model's {self._shapes[0]}.",
                f"Use --format {fitting}",
            )
        refuse_used_folder(out)
        refuse_writing_into([*paths, *map(Path, data_roots(inference.plan.config()).values())], out)

    def write(self, found: Sequence[tuple[InputItem, Entry]], order: Sequence[int]) -> dict[str, Any]:
        """`found` has each video's frames in turn. The data set lists the images in `order`."""
        inference, names = self._inference, self._contents.classes
        channels = inference.inputs[0].channels
        with tempfile.TemporaryDirectory(prefix=".frames-", dir=self._out) as scratch, silenced():
            records = list(self._records(found, Path(scratch)))
            source = _Drafted(
                described=self._contents,
                drafts=[records[place] for place in order],
                classes=names,
                channels="auto" if channels in (1, 3) else channels,
                mask_values=tuple(inference.class_ids) if self._contents.task == "segmentation" else "auto",
                mask_coding=inference.plan.data.mask_coding,
                val_fraction=0.0,
                group_copies="exact",
            )
            index = DatasetIndex(source, turns_photos(inference.plan), denoise=False, shapes=self._shapes)
            written = write_copy(index, self._format, self._out, self._changes)
        if self._as_regions:
            written["overrides"] += f" +recipe=unet {override('data.classes', inference.problem.class_names)}"
        return written

    def _records(self, found: Sequence[tuple[InputItem, Entry]], scratch: Path) -> Iterator[Record]:
        for place, (item, entry) in enumerate(found):
            name, files, group = str(item), item.files, None
            if "frame" in entry:
                if entry["frame"] == 0:
                    frames = read_frames(item.files[0])
                name = f"{PurePosixPath(item.name).name}_frame{entry['frame']:06}.png"
                files, group = [scratch / f"{place}.png"], item.name
                files[0].write_bytes(imagecodecs.png_encode(np.ascontiguousarray(next(frames).pixels), level=1))
            if self._contents.task == "segmentation":
                files = [*files, Path(entry["mask"])]
            labels = self._labels(name, item, entry)
            yield Record(
                name, files=tuple(str(file.resolve()) for file in files), group=group, model_labelled=True, **labels
            )

    def _labels(self, name: str, item: InputItem, entry: Entry) -> dict[str, Any]:
        if self._as_regions:
            return dict(labels_of(self._regions(entry)))
        if "boxes" not in entry:
            return {"label": entry.get("class"), "tags": entry.get("labels", ())}
        return dict(labels_of(self._shape(name, entry, row, item) for row in range(len(entry["boxes"]))))

    def _regions(self, entry: Entry) -> Iterator[Shape]:
        """One for each class that the saved mask shows."""
        problem, pixels = self._inference.problem, np.atleast_3d(np.asarray(Image.open(entry["mask"])))
        numbers = np.arange(len(problem.class_names))[None]
        (codes,) = np.atleast_3d(np.asarray(mask_picture(numbers, self._inference.class_ids, problem.mask_colours)))
        for name, code in zip(problem.class_names[1:], codes[1:], strict=True):
            if entry["shares"][name]:
                yield Shape.of_runs(name, coco_masks.of_patch((pixels == code).all(2), 0, 0, *pixels.shape[:2]))

    def _shape(self, name: str, entry: Entry, row: int, item: InputItem) -> Shape:
        label, box = entry["classes"][row], entry["boxes"][row]
        if "corners" in entry:
            corners = np.ravel(entry["corners"][row]).tolist()
            return Shape(label, box, [corners], corners=corners)
        if "keypoints" in entry:
            return Shape(label, box, keypoints=_seen_points(entry["keypoints"][row], item.size))
        if "masks" not in entry:
            return Shape(label, box)
        if coco_masks.area_of(entry["masks"][row]):
            return Shape(label, box, entry["masks"][row])
        self._changes.add(name, "mask_empty", "fix", f"{box_text(box)} has an empty mask, so the box is its outline")
        return Shape(label, box, [rectangle(box[0], box[1], box[2] - box[0], box[3] - box[1])])


def _contents(inference: Inference) -> Contents:
    task, names, layout = inference.task, inference.problem.class_names, KeypointLayout()
    kind = next((kind for base, kind in _KINDS.items() if isinstance(inference.predictions, base)), None)
    if kind is None:
        raise ConfigError(
            "--format writes objects, classes, tags or masks, and this model predicts none of those.",
            "Leave it out: predictions.json has every result.",
        )
    if isinstance(task, Keypoints):
        swaps = () if inference.plan.data.flip_idx == "auto" else inference.plan.data.flip_idx  # after a new `data=`
        layout = KeypointLayout.named(decided(task.point_names)).with_details(swaps, sigmas=decided(task.sigmas))
    inputs, ids = tuple(spec.name for spec in inference.inputs), dict(zip(inference.class_ids, names, strict=True))
    return Contents(kind, inputs, names, ids, keypoints=layout)


def _seen_points(points: list[list[float]], size: tuple[int, int] | None) -> list[float]:
    """As in the drawings, an unsure point is not labelled. Nor is one outside the image, which YOLO refuses."""
    assert size  # the image has been read
    places, scores = np.array(points)[:, :2], np.array(points)[:, 2]
    is_seen = (scores >= Predictions.min_score) & ((places >= 0) & (places <= size[::-1])).all(1)
    return list((np.column_stack([places, np.full(len(places), 2)]) * is_seen[:, None]).ravel().tolist())
