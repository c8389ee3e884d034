"""Boxes at any angle."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.core.example import Example
from framework.core.lazy import tf
from framework.core.rotated import rotated_area, rotated_iou
from framework.models.detectors.heads.corners import CornerHead
from framework.tasks.base import Direction
from framework.tasks.detection.ranking import ShapeOverlaps
from framework.tasks.detection.scoring import Truth
from framework.tasks.kinds import DefaultFraming
from framework.tasks.predictions import Entry, Prediction
from framework.tasks.shapes.base import ShapePredictions, ShapeTask, metrics_of

_ENOUGH_SIDE = 20  # pixels. The second look places a box finely, so more steps gain more than more pixels


class RotatedPredictions(ShapePredictions):
    """`corners` is [objects, 4, 2], clockwise. They may leave the image, while `boxes` holds what is in it."""

    places: ClassVar[Mapping[str, str]] = {"corners": "xy"}

    def further_entry(self, rows: Prediction) -> Entry:
        return {"corners": rows["corners"].astype(float).round(2).tolist()}

    def further_result(self, entry: Entry, row: int) -> dict[str, Any]:
        return {"segmentation": [[value for corner in entry["corners"][row] for value in corner]]}

    def labelled(self, example: Example, rows: Prediction) -> Example:
        return self.with_shapes(example, rows, "corners", rows["corners"])


@declares(Capability.SCORES_WITHOUT_PIXELS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class RotatedBoxes(ShapeTask):
    """Detection of rectangles at any angle. Suppression and COCO's mAP go by the exact IoU of the polygons."""

    shapes = ("corners",)
    column = "corners"
    metrics: ClassVar[Mapping[str, Direction]] = metrics_of("rotated")
    predictions_type = RotatedPredictions
    most_taught = 2048

    @property
    def framing(self) -> DefaultFraming:
        return dataclasses.replace(super().framing, keeps_aspect=True, enough_side=_ENOUGH_SIDE)

    @property
    def head(self) -> CornerHead:
        return CornerHead(**self.head_settings)

    def overlaps(self, truth: Truth, found: Prediction) -> ShapeOverlaps:
        """An upright object has the corners of its box."""
        objects, corners = truth.objects, found["corners"].astype(float)
        labels = np.zeros((len(truth.rows), 4, 2))
        for place, row in enumerate(truth.rows.tolist()):
            labels[place] = objects.corners[row] if len(objects.corners[row]) else objects.upright_corners(row)
        with tf.device("CPU"):
            sizes, true_sizes = rotated_area(corners).numpy(), rotated_area(labels).numpy()

            def overlap(part: slice) -> np.ndarray:
                ious = rotated_iou(tf.constant(corners[part, None]), tf.constant(labels[None])).numpy()
                shared = ious / (1 + ious) * (sizes[part, None] + true_sizes)
                return np.where(truth.regions, shared / np.maximum(sizes[part, None], 1e-9), ious)

            return ShapeOverlaps.of(overlap, sizes, true_sizes)
