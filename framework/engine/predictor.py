"""Predictions for arrays of any size. A frame too large for one pass goes as overlapping tiles."""

import math
from collections.abc import Callable

import numpy as np

from framework.core.lazy import tf
from framework.core.schema import decided
from framework.engine.inference import Inference
from framework.tasks.predictions import Prediction, Predictions, Tile

Predict = Callable[[list[np.ndarray]], Prediction]
_TILE = 2048  # pixels of the model's input


class Predictor:
    """Takes an array for each of the model's inputs, in the data's range, at any size."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        specs = [tf.TensorSpec([None, None, field.channels]) for field in inference.inputs]
        self._function = tf.function(inference.__call__, [specs], autograph=False)

    def __call__(self, *arrays: np.ndarray) -> Prediction:
        plan, predictions = self.inference.plan, self.inference.predictions
        if plan.input.fit != "crop" or not predictions.tiled:
            return self._once(list(arrays))
        scale, step = decided(plan.input.scale), max(plan.model.stride, 32)
        margin = math.ceil(max(decided(plan.input.size)) / step) * step
        return in_tiles(self._once, predictions, list(arrays), round(_TILE / scale), round(margin / scale))

    def _once(self, arrays: list[np.ndarray]) -> Prediction:
        found = self._function([array.astype(np.float32) for array in arrays])
        return self.inference.predictions.trim({name: values.numpy() for name, values in found.items()})


def in_tiles(
    predict: Predict, predictions: Predictions, images: list[np.ndarray], side: int, margin: int
) -> Prediction:
    """Tiles are `side` plus a `margin` all round."""
    height, width = images[0].shape[:2]
    if max(height, width) <= side + 2 * margin:
        return predict(images)

    def tile(corner: np.ndarray) -> Tile:
        start, end = np.maximum(corner - margin, 0), np.minimum(corner + side + margin, [width, height])
        found = predict([image[start[1] : end[1], start[0] : end[0]] for image in images])
        return Tile(found, start, end, corner, corner + side)

    lefts, tops = range(0, width, side), range(0, height, side)
    return predictions.stitch([[tile(np.array([left, top])) for left in lefts] for top in tops])
