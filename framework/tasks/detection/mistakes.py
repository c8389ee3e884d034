"""One image's errors of each kind, as pictures for a report."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from framework.core.boxes import pairwise_intersection, pairwise_iou
from framework.core.console import count
from framework.core.example import Example
from framework.fields import Boxes, fields_of
from framework.index.catalog.objects import POINT_COLUMNS
from framework.tasks.detection.errors import ERRORS, Kind, judge, missed
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.detection.ranking import ImageResult
from framework.tasks.predictions import Mistake, Prediction

_SAME_OBJECT = 0.25  # in IoU: an example has other rows than the labels, and may have tightened their boxes
_WHOLE_UP_TO, _CLOSE_UP = 1440, 720  # pixels along a side


class Errors(NamedTuple):
    """Those of one kind in one image. `labels` and `detections` are the rows to show."""

    kind: Kind
    severity: float
    text: str
    labels: np.ndarray
    detections: np.ndarray
    worst: np.ndarray  # its box, in the file's pixels


def errors_in(frame: ImageResult, thresholds: np.ndarray) -> Iterator[Errors]:
    """A wrong detection is the worse the surer the model is, and a miss the less the model suspected it."""
    verdicts, is_kept = judge(frame), frame.scores >= thresholds[frame.classes]
    kinds, objects = verdicts
    for kind in ERRORS:
        if not len(rows := np.flatnonzero(is_kept & (kinds == kind))):
            continue
        scores, labels = frame.scores[rows], np.unique(objects[rows])
        text, worst = f"{count(len(rows), 'detection')}, up to {scores.max():.2f}", frame.boxes[rows[scores.argmax()]]
        if kind == Kind.BACKGROUND:
            labels = np.arange(len(frame.truth))
        if kind == Kind.DUPLICATE:
            rows = np.append(rows, np.flatnonzero((kinds == Kind.RIGHT) & np.isin(objects, labels)))
        yield Errors(kind, float(scores.sum()), text, labels, rows, worst)
    if len(labels := missed(frame, verdicts, is_kept)):
        suspicion = np.zeros(len(frame.truth))
        np.maximum.at(suspicion, objects[kinds == Kind.RIGHT], frame.scores[kinds == Kind.RIGHT])
        severity, worst = float((1 - suspicion[labels]).sum()), frame.truth[labels[suspicion[labels].argmin()]]
        yield Errors(Kind.MISSED, severity, count(len(labels), "object"), labels, np.flatnonzero(is_kept), worst)


def pictured(
    errors: Errors,
    truth: np.ndarray,
    scale: np.ndarray,
    example: Example,
    found: Prediction,
    predictions: BoxPredictions,
) -> Mistake:
    """`truth` and `found` have the rows of the image's result. `scale` is how much the example magnifies its file."""
    ious = pairwise_iou(truth[errors.labels] * np.tile(scale, 2), np.asarray(example.boxes))
    labelled = _with_rows(example, (ious >= ious.max(1, initial=_SAME_OBJECT, keepdims=True)).any(0))
    said = predictions.labelled(example, {name: values[errors.detections] for name, values in found.items()})
    window = _window(example, errors.worst * np.tile(scale, 2))
    captions = ("Missed", "Prediction") if errors.kind == Kind.MISSED else ("Truth", "Errors")
    return Mistake(errors.severity, errors.text, _within(labelled, window), _within(said, window), captions)


def _window(example: Example, box: np.ndarray) -> np.ndarray:
    """The whole frame, unless it is so large that an object would be lost in it."""
    extent = np.array(next(iter(example.images.values())).shape[1::-1])
    if extent.max() <= _WHOLE_UP_TO:
        return np.array([0, 0, *extent])
    sides = np.minimum(max(_CLOSE_UP, int(2 * (box[2:] - box[:2]).max())), extent)
    corner = ((box[:2] + box[2:] - sides) / 2).astype(int).clip(0, extent - sides)
    return np.array([*corner, *corner + sides])


def _within(example: Example, window: np.ndarray) -> Example:
    """Its pixels are a copy, so that it does not keep the frame or its batch in memory."""
    x0, y0, x1, y1 = window
    example = _with_rows(example, pairwise_intersection(np.asarray(example.boxes), window[None])[:, 0] > 0)
    moved = {"boxes": example.boxes - [x0, y0, x0, y0]}
    for name in POINT_COLUMNS.keys() & example.labels.keys():
        moved[name] = example.labels[name] - [x0, y0, 0][: POINT_COLUMNS[name]]
    return example.replace(**moved).map_images(lambda image: np.array(image[y0:y1, x0:x1]))


def _with_rows(example: Example, rows: np.ndarray) -> Example:
    field = next(field for field in fields_of(example) if isinstance(field, Boxes))
    names = example.labels.keys() & {*field.keys, "scores"}
    return example.replace(**{name: np.asarray(example.labels[name])[rows] for name in names})
