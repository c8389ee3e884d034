"""Predictions for arrays of any size. A frame too large for one pass goes as overlapping tiles."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from framework.core.lazy import tf
from framework.core.schema import decided
from framework.engine.inference import Inference
from framework.tasks.base import Prediction

Predict = Callable[[list[np.ndarray]], Prediction]
_TILE = 2048  # pixels of the model's input


class Predictor:
    """Takes an array for each of the model's inputs, in the data's range, at any size."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        specs = [tf.TensorSpec([None, None, field.channels]) for field in inference.inputs]
        self._function = tf.function(inference.__call__, [specs], autograph=False)

    def __call__(self, *arrays: np.ndarray) -> Prediction:
        plan = self.inference.plan
        if plan.input.fit != "crop":
            return self._once(list(arrays))
        scale, step = decided(plan.input.scale), max(plan.model.stride, 32)
        margin = math.ceil(max(decided(plan.input.size)) / step) * step
        return in_tiles(self._once, list(arrays), round(_TILE / scale), round(margin / scale))

    def _once(self, arrays: list[np.ndarray]) -> Prediction:
        found = {
            name: values.numpy()
            for name, values in self._function([array.astype(np.float32) for array in arrays]).items()
        }
        if "boxes" not in found:
            return found
        real = (found["scores"] > 0) & (found["boxes"][:, 2:] > found["boxes"][:, :2]).all(1)
        return {name: values[real] for name, values in found.items()}


def in_tiles(predict: Predict, images: list[np.ndarray], side: int, margin: int) -> Prediction:
    """Tiles are `side` plus a `margin` all round. A box belongs to the tile that holds its centre."""
    height, width = images[0].shape[:2]
    if max(height, width) <= side + 2 * margin:
        return predict(images)
    rows = []
    for top in range(0, height, side):
        rows.append([_tile(predict, images, np.array([left, top]), side, margin) for left in range(0, width, side)])
    if "boxes" not in rows[0][0]:
        return {name: np.vstack([np.hstack([tile[name] for tile in row]) for row in rows]) for name in rows[0][0]}
    merged = {name: np.concatenate([tile[name] for tile in itertools.chain(*rows)]) for name in rows[0][0]}
    best_first = np.argsort(-merged["scores"], kind="stable")
    return {name: values[best_first] for name, values in merged.items()}


def _tile(predict: Predict, images: list[np.ndarray], corner: np.ndarray, side: int, margin: int) -> Prediction:
    start, end = np.maximum(corner - margin, 0), corner + side + margin
    views = [image[start[1] : end[1], start[0] : end[0]] for image in images]
    found = predict(views)
    if "boxes" in found:
        found = found | {"boxes": found["boxes"] + np.tile(start, 2).astype(np.float32)}
        centres = (found["boxes"][:, :2] + found["boxes"][:, 2:]) / 2
        own = ((centres >= corner) & (centres < corner + side)).all(1)
        return {name: values[own] for name, values in found.items()}
    ((name, plane),) = found.items()
    enlargement = len(plane) / len(views[0])
    (x0, y0), (x1, y1) = (np.rint((point - start) * enlargement).astype(int) for point in (corner, corner + side))
    return {name: plane[y0:y1, x0:x1]}
