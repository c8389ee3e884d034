"""A detector whose network yields [batch, anchors, 4 + classes]: an offset and class logits for each anchor."""

import dataclasses
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from framework.core.coordinates import real, swapped
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Auto, Positive, decided
from framework.models.detectors.anchors import Anchor, anchor_boxes
from framework.models.detectors.detector import Candidates, DetectionTask
from framework.models.detectors.heads.base import Columns
from framework.models.detectors.multibox import coding, columns, losses, refinement
from framework.models.detectors.multibox.criterion import AnchorCriterion
from framework.models.detectors.multibox.matching import AnchorMatcher
from framework.models.detectors.postprocessing import PostProcessor


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorDetector:
    """The `Detector` protocol, for a model that lays anchors over the image."""

    anchors: Annotated[tuple[Anchor, ...], Field(min_length=1)] | Auto = "auto"
    """A `[stride, width, height]` for each, in pixels of the input."""
    box_scales: tuple[Positive, Positive] = (4.0, 2.0)
    """The network's outputs are this many times the centre's and the size's offsets."""
    refine_boxes: bool = False
    """Take a second look at each box, which moves its sides and scores it again."""
    matcher: AnchorMatcher = AnchorMatcher()
    criterion: AnchorCriterion = AnchorCriterion()
    postprocessor: PostProcessor = PostProcessor()

    @property
    def positives_per_object(self) -> int:
        return self.matcher.top_k

    @property
    def targets_take_batches(self) -> bool:
        return type(self).targets is AnchorDetector.targets

    def anchor_view(self) -> tuple[np.ndarray, float]:
        return np.array([anchor[1:] for anchor in decided(self.anchors)]), self.matcher.match_iou

    def main_output(self, outputs: Any) -> Any:
        return outputs["anchors"] if isinstance(outputs, dict) else outputs

    def targets(self, example: Example, task: DetectionTask) -> Columns:
        """For one example, or for a padded batch."""
        given = example.boxes, example.classes, self._anchor_boxes(example.image)
        further: Columns = {}
        if example.image.shape.rank == 4:
            classes, boxes = self.matcher.for_batch(*given)
        else:
            classes, boxes, rows = self.matcher.for_example(*given)
            if task.head:
                further = columns.targets(task.head, example, classes, boxes, rows)
        return {"classes": classes, "boxes": boxes, "count": tf.reduce_sum(real(classes >= 0), -1)} | further

    def losses(self, outputs: Any, targets: Columns, image: Tensor, task: DetectionTask) -> Columns:
        anchor_rows, main = self._anchor_boxes(image), self.main_output(outputs)
        anchors, classes = coding.planes(anchor_rows)[:, None], targets["classes"]
        offsets, logits = tf.split(coding.planes(main), [4, main.shape[-1] - 4])
        boxes = coding.planes(targets["boxes"])
        predicted = coding.decode(offsets, anchors, self.box_scales)
        quality, giou = losses.iou_and_giou(predicted, boxes)
        further: Columns = {}
        if task.head:
            further, quality = columns.losses(
                task.head, outputs, targets, anchor_rows, quality, self.box_scales, _extent(image)
            )
        if self.refine_boxes:
            rows, scores = tf.transpose(predicted, [1, 2, 0]), tf.sigmoid(tf.reduce_max(logits, 0))
            weight = self.criterion.box_weight * tf.maximum(targets["count"], self.positives_per_object)
            further["refine"] = weight * refinement.loss(rows, scores, outputs["refinement"], targets, _extent(image))
        if self.criterion.box_loss == "giou":
            box = 1 - giou
        else:
            box = losses.smooth_l1(offsets - coding.encode(boxes, anchors, self.box_scales))
        return {
            "class": self.criterion.class_term(logits, classes, quality),
            "box": self.criterion.box_term(box, classes),
            **further,
        }

    def decode(self, outputs: Any, image: Tensor, task: DetectionTask) -> Candidates:
        main = self.main_output(outputs)
        classes, logits = main.shape[-1] - 4, tf.reshape(main[:, 4:], [-1])
        logits, places = tf.math.top_k(logits, tf.minimum(task.max_candidates(image), tf.size(logits)))
        rows, labels = places // classes, places % classes
        offsets, anchors = (tf.gather(values, rows) for values in (main[:, :4], self._anchor_boxes(image)))
        boxes, scores = coding.decode_rows(offsets, anchors, self.box_scales), tf.sigmoid(logits)
        if self.refine_boxes:
            boxes, scores = refinement.rescored(boxes, scores, outputs["refinement"], _extent(image))
        if not task.head:
            return boxes, scores, labels
        further = task.head.decode(tf.gather(outputs["values"], rows), anchors)
        return {"boxes": boxes, "scores": scores, "classes": labels} | further

    def refine(self, kept: Columns, outputs: Any, image: Tensor, task: DetectionTask) -> Columns:
        if not task.head:
            return kept
        refined = task.head.refine(kept, outputs.get("maps"), _extent(image))
        return {name: values for name, values in kept.items() if name != "encoded"} | refined

    def _anchor_boxes(self, image: Tensor) -> Tensor:
        anchors, size = decided(self.anchors), image.shape[-3:-1]
        if size.is_fully_defined():
            with tf.init_scope():
                known = anchor_boxes(anchors, *size).numpy()
            return tf.constant(known)
        return anchor_boxes(anchors, tf.shape(image)[-3], tf.shape(image)[-2])


def _extent(image: Tensor) -> Tensor:
    return swapped(real(tf.shape(image)[-3:-1]))
