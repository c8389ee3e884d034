"""Predictions with a value for each pixel: a mask or a picture."""

from collections.abc import Sequence

import numpy as np

from framework.core.coordinates import real, swapped, whole
from framework.core.lazy import Tensor, tf
from framework.core.ranges import BYTE, span
from framework.fields.painting import to_picture
from framework.io.masks import mask_picture
from framework.tasks.predictions import ArrayFile, Axis, Entry, Prediction, Predictions, Tensors, Tile


class _PlanePredictions(Predictions):
    tiled = True

    def resized(self, plane: Tensor, size: Tensor) -> Tensor:
        return tf.image.resize(plane, size)

    def restore(self, prediction: Tensors, shown: Tensor, frame: Tensor) -> Tensors:
        width, height = tf.unstack(whole(shown))
        size = swapped(whole(frame))
        return {name: self.resized(plane[:height, :width], size) for name, plane in prediction.items()}

    def summary(self, entry: Entry) -> str:
        return str(entry.get("mask") or entry["target"])

    def stitch(self, rows: Sequence[Sequence[Tile]]) -> Prediction:
        return {
            name: np.vstack([np.hstack([_own_part(tile, name) for tile in row]) for row in rows])
            for name in rows[0][0].prediction
        }

    def join(self, tiles: Tensors, down: Axis, across: Axis) -> Tensors:
        return {name: _joined(planes, down, across) for name, planes in tiles.items()}


def _joined(planes: Tensor, down: Axis, across: Axis) -> Tensor:
    channels = planes.shape[-1]
    blocks = tf.reshape(planes, [down.tiles, across.tiles, down.window, across.window * channels])
    plane = tf.reshape(
        tf.transpose(blocks, [0, 2, 1, 3]), [down.tiles * down.window, across.tiles * across.window, channels]
    )
    for dimension, axis in enumerate((down, across)):
        places = tf.range(axis.length)
        owners = places // axis.share
        plane = tf.gather(plane, owners * axis.window + places - tf.gather(axis.starts, owners), axis=dimension)
    return plane


def _own_part(tile: Tile, name: str) -> np.ndarray:
    (x0, y0), (x1, y1) = tile.low - tile.start, tile.high - tile.start
    return tile.prediction[name][y0:y1, x0:x1]


class MaskPredictions(_PlanePredictions):
    """`mask`, of class numbers."""

    def resized(self, plane: Tensor, size: Tensor) -> Tensor:
        """TensorFlow's nearest neighbours. Its own op becomes invalid ONNX, which also breaks ties differently."""
        for axis in (1, 0):
            length = tf.shape(plane)[axis]
            places = (real(tf.range(size[axis])) + 0.5) * (real(length) / real(size[axis]))
            plane = tf.gather(plane, tf.minimum(tf.cast(places, tf.int32), length - 1), axis=axis)
        return plane

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        names, mask = self.problem.class_names, prediction["mask"][..., 0]
        return {
            "mask": mask_picture(mask, class_ids, self.problem.mask_colours),
            "shares": dict(zip(names, np.bincount(mask.ravel(), minlength=len(names)) / mask.size, strict=True)),
        }

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        if found["mask"].shape != expected["mask"].shape:
            return {"share of pixels": 1.0}
        return {"share of pixels": float((found["mask"] != expected["mask"]).mean())}


class PicturePredictions(_PlanePredictions):
    """`target`, in the range of the training targets."""

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        values, bounds = prediction["target"], self.problem.target_range
        if bounds == BYTE and values.shape[-1] in (1, 3):
            return {"target": to_picture(values, bounds)}
        return {"target": to_picture(values, bounds), "values": ArrayFile(values)}

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        if found["target"].shape != expected["target"].shape:
            return {"share of the range": 1.0}
        gap = np.abs(found["target"] - expected["target"]).max()
        return {"share of the range": float(gap / span(self.problem.target_range))}
