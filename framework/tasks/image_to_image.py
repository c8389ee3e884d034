"""A class or a value for every pixel."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import UNBOUNDED, Range, middle, span
from framework.index.dataset import DatasetIndex
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.masks import MaskAuditor
from framework.tasks.base import Direction, MetricInputs, Scorer, Task, check_loss_name, per_example, ratio, users_loss
from framework.tasks.confusion import Confusion
from framework.tasks.influence import of_mean, of_mean_ratio, of_ratio
from framework.tasks.predictions import Prediction, Tensors

_BACKGROUNDS = ("background", "bg", "none", "unlabeled", "unlabelled", "0", "#000000")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageToImage(Task):
    """Segmentation, scored by mean IoU, or regression, scored by PSNR: whichever the data holds."""

    loss: str = "auto"
    """`auto` is cross-entropy with Dice for masks, and `l2` for images. Or `l1`, or the dotted name of
    `fn(y_true, y_pred)`, which gets one-hot masks and logits, or images scaled to [-1,1]."""

    kinds = ("segmentation", "regression")
    metrics: ClassVar[Mapping[str, Direction]] = {
        **dict.fromkeys(("iou", "foreground_iou", "precision", "recall", "f1", "pixel_accuracy", "psnr"), "max"),
        "mae": "min",
    }
    score_limits: ClassVar[Mapping[str, Range]] = {"psnr": UNBOUNDED}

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

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return MaskAuditor(self.predictions) if self._segments else Auditor(self.predictions, "wrong_target")

    def _as_pixels(self, scaled: Tensor) -> Tensor:
        bounds = self.problem.target_range
        return tf.clip_by_value(scaled * (span(bounds) / 2) + middle(bounds), *bounds)


class _Overlap:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._confusion = names, Confusion(len(names))
        self._tallies: list[np.ndarray] = []  # for each record: its place, its classes, and their `totals`

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        own = Confusion(len(self._names))
        own.add(np.asarray(example.mask), prediction["mask"])
        self._confusion.merge(own)
        totals = np.array(own.totals())
        classes = np.flatnonzero(totals.any(0))
        self._tallies.append(np.vstack([np.full(len(classes), len(self._tallies)), classes, totals[:, classes]]))

    def influence(self, metric: str) -> np.ndarray | None:
        (records, classes, hits, said, true), size = np.hstack(self._tallies), len(self._tallies)
        if metric == "pixel_accuracy":
            return of_ratio(np.bincount(records, hits, size), np.bincount(records, true, size))
        wholes = dict.fromkeys(("iou", "foreground_iou"), said + true - hits)
        wholes |= {"precision": said, "recall": true, "f1": (said + true) / 2}
        counted = np.bincount(classes, true, len(self._names)) > 0
        if metric != "iou" and (background := _background(self._names)):
            counted[self._names.index(background)] = False
        return of_mean_ratio(records, classes, hits, wholes[metric], counted, size) if metric in wholes else None

    def result(self) -> dict[str, Any]:
        hits, said, true = self._confusion.totals()
        ious = [ratio(*own) if count else None for *own, count in zip(hits, said + true - hits, true, strict=True)]
        per_class = self._confusion.per_class(self._names)
        per_class = {name: {"iou": iou, **own} for iou, (name, own) in zip(ious, per_class.items(), strict=True)}
        present = [name for name, own in per_class.items() if own["count"]]
        things = [name for name in present if name != _background(self._names)]

        def mean(key: str, names: list[str]) -> float | None:
            return ratio(sum(per_class[name][key] or 0.0 for name in names), len(names))

        return {
            "iou": mean("iou", present),
            "foreground_iou": mean("iou", things),
            **{key: mean(key, things) for key in ("precision", "recall", "f1")},
            "pixel_accuracy": ratio(hits.sum(), true.sum()),
            "per_class": per_class,
            **self._confusion.scores(),
        }


def _background(names: tuple[str, ...]) -> str | None:
    """The class that is named so, or has the value 0. Among named classes such as road and sky, there is none."""
    return next((name for name in names if name.casefold().strip("_") in _BACKGROUNDS), None)


class _Fidelity:
    """The mean of each image's PSNR, with the target's range as the peak. A perfect image counts as 100 dB."""

    def __init__(self, peak: float) -> None:
        self._peak = peak
        self._each: dict[str, list[float]] = {"psnr": [], "mae": []}

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        errors = prediction["target"] - np.asarray(example.target)
        known = np.asarray(example.mask) >= 0
        # In place: a frame may be huge.
        self._each["mae"].append(np.abs(errors, errors).mean(dtype=np.float64, where=known))
        squared = np.square(np.divide(errors, self._peak, errors), errors).mean(dtype=np.float64, where=known)
        self._each["psnr"].append(-10 * math.log10(max(squared, 1e-10)))

    def influence(self, metric: str) -> np.ndarray | None:
        return of_mean(np.array(self._each[metric])) if metric in self._each else None

    def result(self) -> dict[str, Any]:
        return {name: ratio(sum(values), len(values)) for name, values in self._each.items()}
