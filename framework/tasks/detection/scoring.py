"""Detections against the labels: COCO's scores, and Bosch's own protocol on its data."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from framework.core.example import Example
from framework.core.schema import Size
from framework.index.catalog.objects import Ignored, Objects
from framework.index.dataset import DatasetIndex
from framework.sources import Bosch
from framework.tasks.base import NO_GROUND_TRUTH
from framework.tasks.confusion import Confusion
from framework.tasks.curves import Curve
from framework.tasks.detection.errors import Breakdown
from framework.tasks.detection.influence import influence_on
from framework.tasks.detection.pairs import pair_up
from framework.tasks.detection.predictions import BoxPredictions, best_thresholds
from framework.tasks.detection.ranking import (
    ANY_CLASS,
    HIT,
    IGNORED,
    IOUS,
    SIZES,
    ImageResult,
    ShapeOverlaps,
    precision_at_recalls,
    rankings,
)
from framework.tasks.predictions import Prediction, Predictions

_MEANS = ("map50", "map", "map75")


class Detections(TypedDict):
    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray


def in_file_pixels(prediction: Prediction, scale: np.ndarray, size: np.ndarray) -> Detections:
    boxes, found = _boxes_in_file(prediction, scale, size)
    return {"boxes": boxes[found], "classes": prediction["classes"][found], "scores": prediction["scores"][found]}


def _boxes_in_file(prediction: Prediction, scale: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And which of them are detections."""
    boxes = (prediction["boxes"] / np.tile(scale, 2)).clip(0, np.tile(size[::-1], 2))
    return boxes, (prediction["scores"] > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)


def _scored(objects: Objects) -> tuple[np.ndarray, np.ndarray]:
    """Which objects count, and which are regions of no class. Those stay, whatever became of their labels."""
    dont_care = objects.flagged(Ignored.DONT_CARE) | (objects.flagged(Ignored.BY_NAME) & (objects.classes < 0))
    scored = dont_care | (objects.kept & (objects.classes >= 0))
    scored &= np.isfinite(objects.boxes).all(1) & (objects.boxes[:, 2:] > objects.boxes[:, :2]).all(1)
    return scored, dont_care


class DetectionScorer:
    def __init__(self, index: DatasetIndex, scales: np.ndarray) -> None:
        self._index, self._scales = index, scales
        self._frames: dict[int, ImageResult] = {}
        self._thresholds: dict[str, float | None] | None = None
        self.score_curves: list[Curve] = []  # once there is a result

    def use_thresholds(self, per_class: Mapping[str, Mapping[str, Any]]) -> None:
        """Take each class's threshold from the validation split's `per_class`, and fit none to these records."""
        self._thresholds = {name: scores.get("threshold") for name, scores in per_class.items()}

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        self._frames[record] = self.frame(record, prediction)

    def detections(self, record: int, prediction: Prediction) -> Prediction:
        """The rows that are in its `frame`, still in the pixels of the model's input."""
        is_found = _boxes_in_file(prediction, self._scales[record], self._index.sizes[record])[1]
        return {name: values[is_found] for name, values in prediction.items()}

    def frame(self, record: int, prediction: Prediction) -> ImageResult:
        index, objects = self._index, self._index.objects.of_records(record, record + 1)
        scored, dont_care = _scored(objects)
        return ImageResult(
            truth=objects.boxes[scored],
            truth_classes=np.where(dont_care, ANY_CLASS, objects.classes)[scored],
            crowds=(objects.crowds | dont_care)[scored],
            difficult=objects.flagged(Ignored.DIFFICULT)[scored],
            truth_areas=objects.areas[scored],
            **in_file_pixels(prediction, self._scales[record], index.sizes[record]),
        )

    def result(self) -> dict[str, Any]:
        frames, names = [self._frames[record] for record in sorted(self._frames)], self._index.classes.names
        scores = self._coco_scores(frames)
        return {**scores, **bosch_scores(frames, names)} if isinstance(self._index.source, Bosch) else scores

    def influence(self, metric: str) -> np.ndarray | None:
        return influence_on(metric, list(self._frames.values()), len(self._index.classes.names))

    def _coco_scores(self, frames: list[ImageResult]) -> dict[str, Any]:
        """With the confusions and the errors by kind."""
        names = self._index.classes.names
        scores = coco_scores(frames, names, self._thresholds)
        thresholds = best_thresholds(scores["per_class"], names)
        breakdown = Breakdown.of(frames, thresholds)
        self.score_curves = breakdown.curves()
        return scores | confusion_scores(_by_boxes(frames), thresholds) | {"errors": breakdown.errors()}


class Truth(NamedTuple):
    """One image's labels, for an overlap function."""

    objects: Objects
    rows: np.ndarray  # those that are scored
    regions: np.ndarray  # for each: the overlap with it is the share of a detection that lies in it
    size: Size  # the image's height and width


class ShapeScorer(DetectionScorer):
    """COCO's scores by an overlap function, under a prefix. Plain `map` and the confusions are those of the boxes."""

    def __init__(
        self,
        index: DatasetIndex,
        scales: np.ndarray,
        prefix: str,
        predictions: BoxPredictions,
        overlap: Callable[[Truth, Prediction], ShapeOverlaps],
    ) -> None:
        super().__init__(index, scales)
        self._prefix, self._predictions, self._overlap = f"{prefix}_", predictions, overlap

    def frame(self, record: int, prediction: Prediction) -> ImageResult:
        frame, scale, size = super().frame(record, prediction), self._scales[record], self._index.sizes[record]
        objects = self._index.objects.of_records(record, record + 1)
        truth = Truth(objects, np.flatnonzero(_scored(objects)[0]), frame.regions, (int(size[0]), int(size[1])))
        found = self._predictions.scaled(self.detections(record, prediction), *1 / scale)
        return dataclasses.replace(frame, shapes=self._overlap(truth, found))

    def result(self) -> dict[str, Any]:
        frames, names = [self._frames[record] for record in sorted(self._frames)], self._index.classes.names
        scores = self._coco_scores(frames)
        of_shapes = {self._prefix + name: scores.pop(name) for name in _MEANS}
        of_boxes = {name: score for name, score in coco_scores(_by_boxes(frames), names).items() if name in _MEANS}
        return of_shapes | of_boxes | scores

    def influence(self, metric: str) -> np.ndarray | None:
        frames, classes = list(self._frames.values()), len(self._index.classes.names)
        if metric.startswith(self._prefix):
            return influence_on(metric.removeprefix(self._prefix), frames, classes)
        return influence_on(metric, _by_boxes(frames), classes)


def _by_boxes(frames: list[ImageResult]) -> list[ImageResult]:
    return [dataclasses.replace(frame, shapes=None) for frame in frames]


def coco_scores(
    frames: list[ImageResult], names: tuple[str, ...], thresholds: Mapping[str, float | None] | None = None
) -> dict[str, Any]:
    """Without `thresholds`, each class gets the one that gives its best F1 on these frames."""
    per_class: dict[str, dict[str, Any]] = {}
    curves, averages = {}, np.full((len(names), len(SIZES), len(IOUS)), np.nan)
    for number, (name, ranking) in enumerate(zip(names, rankings(frames, len(names)), strict=True)):
        if not (count := int(ranking.counts[0])):
            per_class[name] = {"ap50": None, "ap": None, "count": 0, "note": NO_GROUND_TRUTH}
            if thresholds is not None:
                per_class[name]["threshold"] = thresholds.get(name)
            continue
        for size in np.flatnonzero(ranking.counts):
            averages[number, size] = [_average(outcomes, ranking.counts[size]) for outcomes in ranking.coco[:, size].T]
        entry = {"ap50": _mean(averages[number, 0, :1]), "ap": _mean(averages[number, 0]), "count": count}
        curve = ranking.curve()
        threshold = curve.for_best_f1() if thresholds is None else thresholds.get(name)
        precision, recall = curve.at(threshold or Predictions.min_score)
        per_class[name] = entry | {"threshold": threshold, "precision": precision or 0.0, "recall": recall}
        curves[name] = precision_at_recalls(curve.hits, count)[::5].round(4).tolist()
    sizes = {size: _mean(averages[:, band]) for band, size in enumerate(("small", "medium", "large"), 1)}
    return {
        "map50": _mean(averages[:, 0, 0]),
        "map": _mean(averages[:, 0]),
        "map75": _mean(averages[:, 0, 5]),
        "per_class": per_class,
        "per_size": {size: NO_GROUND_TRUTH if score is None else score for size, score in sizes.items()},
        "precision_at_recall": curves,
    }


def _mean(averages: np.ndarray) -> float | None:
    scored = averages[~np.isnan(averages)]
    return float(scored.mean()) if scored.size else None


def _average(outcomes: np.ndarray, count: int) -> float:
    return float(precision_at_recalls(outcomes[outcomes != IGNORED] == HIT, count).mean())


def confusion_scores(frames: list[ImageResult], thresholds: np.ndarray) -> dict[str, Any]:
    """The last class is nothing: its row holds the false alarms, and its column the misses."""
    nothing = len(thresholds)
    confusion = Confusion(nothing + 1)
    for frame in frames:
        order = np.argsort(-frame.scores, kind="stable")
        order = order[frame.scores[order] >= thresholds[frame.classes[order]]]
        objects = ~frame.crowds
        truth, said = frame.truth_classes[objects], frame.classes[order]
        found_by, is_stray = pair_up(frame.truth[objects], truth, frame.boxes[order], said)
        is_stray &= ~frame.excused()[order]
        confusion.add(
            np.append(truth, np.full(is_stray.sum(), nothing)),
            np.append(np.append(said, nothing)[found_by], said[is_stray]),
        )
    return confusion.scores()


def bosch_scores(frames: list[ImageResult], names: tuple[str, ...]) -> dict[str, Any]:
    """IoU 0.5, frames without a box skipped, all-point AP. The weighted score is one AP over all classes pooled."""
    frames = [frame for frame in frames if len(frame.truth)]
    ranked = [ranking.pascal_hits() for ranking in rankings(frames, len(names))]
    per_class = {name: _all_point_ap(*entry) for name, entry in zip(names, ranked, strict=True)}
    present = [score for score in per_class.values() if score is not None]
    scores, hits, counts = zip(*ranked, strict=True)
    return {
        "bosch_map": float(np.mean(present)) if present else None,
        "bosch_weighted_map": _all_point_ap(np.concatenate(scores), np.concatenate(hits), sum(counts)),
        "bosch_per_class": {name: NO_GROUND_TRUTH if score is None else score for name, score in per_class.items()},
    }


def _all_point_ap(scores: np.ndarray, hits: np.ndarray, count: int) -> float | None:
    if not count:
        return None
    hits = hits[np.argsort(-scores, kind="stable")]
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / count)
