"""The auditor of boxes: a missed object, a spurious box, a wrong class or a loose box, each with its correction."""

import numpy as np

from framework.core.boxes import pairwise_iou
from framework.core.example import Example
from framework.index.dataset import DatasetIndex
from framework.tasks.auditing.base import Auditor, Doubt, Training
from framework.tasks.auditing.box_evidence import box_doubts
from framework.tasks.detection.ranking import ImageResult
from framework.tasks.detection.scoring import in_file_pixels
from framework.tasks.predictions import Prediction, Predictions

_CONTEXT, _LEAST_WINDOW = 3, 64  # the page shows so many times a box's size around it, and so many pixels at least
_ENOUGH_BOXES = 200  # to learn from how the model and the labels usually differ


class BoxAuditor(Auditor):
    """All boxes are in the pixels of the files."""

    def __init__(self, predictions: Predictions, index: DatasetIndex, scales: np.ndarray) -> None:
        super().__init__(predictions)
        self._index, self._scales = index, scales
        self.frames: dict[int, ImageResult] = {}

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        objects = self._index.objects.of_records(record, record + 1)
        judged = objects.kept & (objects.boxes[:, 2:] > objects.boxes[:, :2]).all(1)
        ignored = objects.crowds | (objects.classes < 0)
        found = in_file_pixels(prediction, self._scales[record], self._index.sizes[record])
        self.frames[record] = ImageResult(objects.boxes[judged], objects.classes[judged], ignored[judged], **found)

    def doubts(self, training: Training) -> dict[int, list[Doubt]]:
        groups = [[record for record in self.frames if (record in training) == trained] for trained in (True, False)]
        if min(sum(len(self.frames[record].truth) for record in group) for group in groups) < _ENOUGH_BOXES:
            groups = [list(self.frames)]
        names, doubts = self.predictions.problem.class_names, dict[int, list[Doubt]]()
        for group in groups:
            doubts |= dict(zip(group, box_doubts([self.frames[record] for record in group], names), strict=True))
        return doubts

    def views(self, record: int, prediction: Prediction, example: Example, doubt: Doubt) -> dict[str, Example]:
        """Close up, from the file, since one box among many is hard to find and may be tiny."""
        index, frame, subject = self._index, self.frames[record], doubt.suggestion
        box, extent = np.array(subject["box"]), index.sizes[record, ::-1]
        sides = np.minimum(max(_CONTEXT * (box[2:] - box[:2]).max(), _LEAST_WINDOW), extent).astype(int)
        corner = ((box[:2] + box[2:] - sides) / 2).clip(0, extent - sides).astype(int)
        (x0, y0), (x1, y1), images = corner, corner + sides, index.read(record)
        window = index.example([image[y0:y1, x0:x1] for image in images]).replace(fields=example.fields)
        near = pairwise_iou(np.array([[x0, y0, x1, y1]]), frame.truth)[0] > 0
        classes, offset = np.where(frame.crowds, -1, frame.truth_classes), np.tile(corner, 2)
        number = self.predictions.problem.class_names.index(subject["class"])
        return {
            "as labelled": window.replace(boxes=frame.truth[near] - offset, classes=classes[near]),
            f"model-labelled: {subject['action']}": window.replace(
                boxes=box[None] - offset, classes=np.array([number])
            ),
        }
