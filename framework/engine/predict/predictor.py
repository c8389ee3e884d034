"""Predictions for arrays of any size. Tiles go one at a time, so only the frame itself is ever held whole."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.engine.devices.dispatch import flat_call
from framework.engine.predict.inference import Inference
from framework.engine.predict.tiling import Tiling
from framework.tasks.predictions import Prediction, Predictions, Tensors, Tile

Predict = Callable[[list[np.ndarray]], Prediction]


class Found(NamedTuple):
    prediction: Prediction  # with the rows that only pad it
    cutoff: float  # a cap may have left out objects of up to this score


class Predictor:
    """Takes an array for each of the model's inputs, in the data's range, at any size.

    Objects below `least_score` may be left out.
    """

    def __init__(self, inference: Inference, least_score: float = 0.0) -> None:
        self.inference, self._task = inference, inference.task.sparing(least_score)
        self._framed, self._view = _for_any_size(inference.framed), _for_any_size(self._predicted)
        self._at_once = _for_any_size(self._untiled)
        self._restored = tf.function(inference.predictions.restore, autograph=False, reduce_retracing=True)

    def __call__(self, *arrays: np.ndarray) -> Prediction:
        return self.inference.predictions.trim(self.found(*arrays).prediction)

    def found(self, *arrays: np.ndarray) -> Found:
        with tf.device(self.inference.device):  # or TensorFlow would take a GPU, whatever `runtime.device` says
            return self._found(arrays)

    def _found(self, arrays: Sequence[np.ndarray]) -> Found:
        inference, cutoffs = self.inference, []
        arrays = [array if array.dtype == np.uint8 else np.asarray(array, np.float32) for array in arrays]
        if not inference.tiling:
            prediction, cutoff = self._at_once(arrays)
            return Found(_in_numpy(prediction), float(cutoff))
        images, shown, extent = self._framed(arrays)

        def predict(views: list[np.ndarray]) -> Prediction:
            prediction, cutoff = self._view(views)
            cutoffs.append(float(cutoff))
            return _in_numpy(prediction)

        whole = in_tiles(predict, inference.predictions, list(map(np.asarray, images)), inference.tiling)
        return Found(_in_numpy(self._restored(whole, shown, extent)), max(cutoffs))

    def _untiled(self, arrays: list[Tensor]) -> tuple[Tensors, Tensor]:
        images, shown, extent = self.inference.framed(arrays)
        prediction, cutoff = self._predicted(images)
        return self.inference.predictions.restore(prediction, shown, extent), cutoff

    def _predicted(self, views: list[Tensor]) -> tuple[Tensors, Tensor]:
        inference = self.inference
        image = inference.normalised(views)
        outputs = tf.nest.map_structure(lambda batch: batch[0], inference.outputs(image[None]))
        prediction = self._task.predict(outputs, image)
        return prediction, self._task.cutoff(outputs, image, prediction)


def in_tiles(predict: Predict, predictions: Predictions, images: list[np.ndarray], tiling: Tiling | None) -> Prediction:
    height, width = images[0].shape[:2]
    if not tiling or max(height, width) <= tiling.longest:
        return predict(images)

    def predicted(tile: Tile) -> Tile:
        (x0, y0), (x1, y1) = tile.start, tile.end
        return tile._replace(prediction=predict([image[y0:y1, x0:x1] for image in images]))

    return predictions.stitch([list(map(predicted, row)) for row in tiling.rows(height, width)])


def _for_any_size(function: Callable[[list[Tensor]], Any]) -> Callable[[list[np.ndarray]], Any]:
    """It is traced once for each dtype."""
    traced = tf.function(function, autograph=False)

    @functools.cache  # TensorFlow takes longer to find a trace again than to run a small one
    def concrete(*forms: tuple[int, Any]) -> Any:
        specs = [tf.TensorSpec([None, None, channels], dtype) for channels, dtype in forms]
        return flat_call(traced.get_concrete_function(specs))

    def call(images: list[np.ndarray]) -> Any:
        forms = ((image.shape[-1], image.dtype) for image in images)
        return concrete(*forms)(list(map(tf.convert_to_tensor, images)))

    return call


def _in_numpy(prediction: Tensors) -> Prediction:
    return {name: values.numpy() for name, values in prediction.items()}
