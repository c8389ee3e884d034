"""Predictions for arrays of any size. A frame too large for one pass goes as overlapping tiles."""

from collections.abc import Callable

import numpy as np

from framework.core.lazy import tf
from framework.core.schema import decided
from framework.engine.inference import Inference
from framework.engine.tiling import Tiling
from framework.tasks.predictions import Prediction, Predictions, Tile

Predict = Callable[[list[np.ndarray]], Prediction]


class Predictor:
    """Takes an array for each of the model's inputs, in the data's range, at any size."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        specs = [tf.TensorSpec([None, None, field.channels]) for field in inference.inputs]
        self._function = tf.function(inference.__call__, [specs], autograph=False)

    def __call__(self, *arrays: np.ndarray) -> Prediction:
        plan = self.inference.plan
        if not (tiling := Tiling.of(self.inference.task, plan.input.fit)):
            return self._once(list(arrays))
        tiling = tiling.before_scaling(decided(plan.input.scale) * self.inference.enlargement)
        return in_tiles(self._once, self.inference.predictions, list(arrays), tiling)

    def _once(self, arrays: list[np.ndarray]) -> Prediction:
        found = self._function([array.astype(np.float32) for array in arrays])
        return self.inference.predictions.trim({name: values.numpy() for name, values in found.items()})


def in_tiles(predict: Predict, predictions: Predictions, images: list[np.ndarray], tiling: Tiling) -> Prediction:
    height, width = images[0].shape[:2]
    if max(height, width) <= tiling.longest:
        return predict(images)

    def predicted(tile: Tile) -> Tile:
        (x0, y0), (x1, y1) = tile.start, tile.end
        return tile._replace(prediction=predict([image[y0:y1, x0:x1] for image in images]))

    return predictions.stitch([list(map(predicted, row)) for row in tiling.rows(height, width)])
