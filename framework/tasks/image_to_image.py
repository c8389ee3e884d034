"""A class or a value for every pixel."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import middle, span
from framework.index.dataset import DatasetIndex
from framework.tasks.base import (
    NO_GROUND_TRUTH,
    Direction,
    MetricInputs,
    Scorer,
    Task,
    check_loss_name,
    per_example,
    ratio,
    users_loss,
)
from framework.tasks.confusion import Confusion
from framework.tasks.predictions import Prediction, Tensors


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageToImage(Task):
    """Segmentation, scored by mean IoU, or regression, scored by PSNR: whichever the data holds."""

    loss: str = "auto"
    """`auto` is cross-entropy with Dice for masks, and `l2` for images. Or `l1`, or the dotted name of
    `fn(y_true, y_pred)`, which gets one-hot masks and logits, or images scaled to [-1,1]."""

    kinds = ("segmentation", "regression")
    metrics: ClassVar[Mapping[str, Direction]] = {"iou": "max", "pixel_accuracy": "max", "psnr": "max", "mae": "min"}

    def __post_init__(self) -> None:
        check_loss_name(self.loss, ["auto", "l1", "l2"])

    @property
    def _segments(self) -> bool:
        return self.problem.kind == "segmentation"

    @property
    def metric(self) -> str:
        return "iou" if self._segments else "psnr"

    def output_shape(self) -> tuple[int | None, ...]:
        return *self.problem.size, self.problem.outputs

    def targets(self, example: Example) -> Tensors:
        mask, bounds = tf.squeeze(example.mask, -1), self.problem.target_range
        if self._segments:
            truth = tf.one_hot(mask, self.problem.outputs)
        else:
            truth = (example.target - tf.constant(middle(bounds), tf.float32)) / (span(bounds) / 2)
        known = tf.cast(mask >= 0, tf.float32)
        return {"truth": truth, "known": known, "count": tf.reduce_sum(known, [-2, -1])}

    @property
    def batch_targets(self) -> Callable[[Example], Tensors] | None:
        return self.targets if type(self).targets is ImageToImage.targets else None

    def metric_inputs(self, outputs: Any, targets: Tensors) -> MetricInputs:
        truth, said = targets["truth"], self.main_output(outputs)
        if self._segments:
            return truth, tf.nn.softmax(said), targets["known"]
        return self._as_pixels(truth), self._as_pixels(said), targets["known"]

    def losses(self, outputs: Any, targets: Tensors, image: Tensor) -> Tensors:
        truth, known = targets["truth"], targets["known"]
        if "." in self.loss:
            return users_loss(self.loss, truth, outputs, known)
        outputs = self.main_output(outputs)
        if self._segments and self.loss == "auto":
            logs = tf.nn.log_softmax(outputs)
            said = tf.exp(logs) * known[..., None]
            dice = (2 * tf.reduce_sum(said * truth, [1, 2]) + 1) / (tf.reduce_sum(said + truth, [1, 2]) + 1)
            return {
                "cross_entropy": -per_example(truth * logs),
                "dice": (1 - tf.reduce_mean(dice, -1)) * targets["count"],
            }
        errors = (tf.nn.softmax(outputs) if self._segments else outputs) - truth
        name, distances = ("l1", tf.abs(errors)) if self.loss == "l1" else ("l2", tf.square(errors))
        return {name: per_example(tf.reduce_mean(distances, -1) * known)}

    def predict(self, outputs: Any, image: Tensor) -> Tensors:
        outputs = self.main_output(outputs)
        if self._segments:
            return {"mask": tf.argmax(outputs, -1, tf.int32)[..., None]}
        return {"target": self._as_pixels(outputs)}

    def scorer(self, index: DatasetIndex, scales: np.ndarray) -> Scorer:
        return _Overlap(self.problem.class_names) if self._segments else _Fidelity(span(self.problem.target_range))

    def _as_pixels(self, scaled: Tensor) -> Tensor:
        bounds = self.problem.target_range
        return tf.clip_by_value(scaled * (span(bounds) / 2) + middle(bounds), *bounds)


class _Overlap:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._confusion = names, Confusion(len(names))

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        self._confusion.add(np.asarray(example.mask), prediction["mask"])

    def result(self) -> dict[str, Any]:
        totals = self._confusion.totals()
        per_class: dict[str, dict[str, Any]] = {
            name: {"iou": ratio(hits, said + true - hits), "count": int(true)}
            if true
            else {"iou": None, "count": 0, "note": NO_GROUND_TRUTH}
            for name, hits, said, true in zip(self._names, *totals, strict=True)
        }
        scores = [entry["iou"] for entry in per_class.values() if entry["count"]]
        accuracy = ratio(totals[0].sum(), totals[2].sum())
        return {
            "iou": ratio(sum(scores), len(scores)),
            "pixel_accuracy": accuracy,
            "per_class": per_class,
            **self._confusion.scores(),
        }


class _Fidelity:
    """The mean of each image's PSNR, with the target's range as the peak. A perfect image counts as 100 dB."""

    def __init__(self, peak: float) -> None:
        self._peak, self._psnr, self._mae, self._images = peak, 0.0, 0.0, 0

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        errors = prediction["target"] - np.asarray(example.target)
        known = np.asarray(example.mask) >= 0
        self._mae += np.abs(errors, errors).mean(dtype=np.float64, where=known)  # in place: a frame may be huge
        squared = np.square(np.divide(errors, self._peak, errors), errors).mean(dtype=np.float64, where=known)
        self._psnr -= 10 * math.log10(max(squared, 1e-10))
        self._images += 1

    def result(self) -> dict[str, Any]:
        return {"psnr": ratio(self._psnr, self._images), "mae": ratio(self._mae, self._images)}
