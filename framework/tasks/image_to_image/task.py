"""A class or a value for every pixel."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import UNBOUNDED, Range, middle, span
from framework.index.dataset import DatasetIndex
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.masks import MaskAuditor
from framework.tasks.base import Direction, MetricInputs, Scorer, Task, check_loss_name, per_example, users_loss
from framework.tasks.image_to_image.scoring import MaskScorer, PictureScorer
from framework.tasks.predictions import Tensors


@declares(Capability.SCORES_WITHOUT_PIXELS)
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
        return (
            MaskScorer(self.problem.class_names) if self._segments else PictureScorer(span(self.problem.target_range))
        )

    def auditor(self, index: DatasetIndex, scales: np.ndarray) -> Auditor:
        return MaskAuditor(self.predictions) if self._segments else Auditor(self.predictions, "wrong_target")

    def _as_pixels(self, scaled: Tensor) -> Tensor:
        bounds = self.problem.target_range
        return tf.clip_by_value(scaled * (span(bounds) / 2) + middle(bounds), *bounds)
