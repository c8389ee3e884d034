"""Predictions with a value for each pixel: a mask or a picture."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from framework.core.coordinates import real, swapped, whole
from framework.core.lazy import Tensor, tf
from framework.core.masks import mask_picture
from framework.core.ranges import span
from framework.fields.painting import to_picture
from framework.tasks.predictions import Entry, Prediction, Predictions, Tensors, Tile


class _PlanePredictions(Predictions):
    tiled = True
    resampling: ClassVar[str]

    def restore(self, prediction: Tensors, shown: Tensor, frame: Tensor) -> Tensors:
        width, height = tf.unstack(whole(shown))
        return {  # through float, since TFLite resizes no integers
            name: tf.cast(
                tf.image.resize(real(plane[:height, :width]), swapped(whole(frame)), self.resampling), plane.dtype
            )
            for name, plane in prediction.items()
        }

    def summary(self, entry: Entry) -> str:
        return str(entry.get("mask") or entry["target"])

    def stitch(self, rows: Sequence[Sequence[Tile]]) -> Prediction:
        return {
            name: np.vstack([np.hstack([_own_part(tile, name) for tile in row]) for row in rows])
            for name in rows[0][0].prediction
        }


def _own_part(tile: Tile, name: str) -> np.ndarray:
    plane = tile.prediction[name]
    enlargement = len(plane) / (tile.end - tile.start)[1]
    (x0, y0), (x1, y1) = (np.rint((point - tile.start) * enlargement).astype(int) for point in (tile.low, tile.high))
    return plane[y0:y1, x0:x1]


class MaskPredictions(_PlanePredictions):
    """`mask`, of class numbers."""

    resampling = "nearest"

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        names, mask = self.problem.class_names, prediction["mask"][..., 0]
        return {
            "mask": mask_picture(mask, class_ids, self.problem.mask_colours),
            "shares": dict(zip(names, np.bincount(mask.ravel(), minlength=len(names)) / mask.size, strict=True)),
        }

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        return {"share of pixels": float((found["mask"] != expected["mask"]).mean())}


class PicturePredictions(_PlanePredictions):
    """`target`, in the range of the training targets."""

    resampling = "bilinear"

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        return {"target": to_picture(prediction["target"], self.problem.target_range)}

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        gap = np.abs(found["target"] - expected["target"]).max()
        return {"share of the range": float(gap / span(self.problem.target_range))}
