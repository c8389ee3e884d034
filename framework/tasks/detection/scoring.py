"""Detections against the labels: COCO's scores, and Bosch's own protocol on its data."""

from typing import Any

import numpy as np

from framework.core.example import Example
from framework.index.dataset import DatasetIndex
from framework.sources import Bosch
from framework.tasks.base import NO_GROUND_TRUTH
from framework.tasks.box_pairs import pair_up
from framework.tasks.box_predictions import best_thresholds
from framework.tasks.confusion import Confusion
from framework.tasks.detection.influence import influence_on
from framework.tasks.detection.ranking import HIT, IGNORED, IOUS, SIZES, ImageResult, rankings
from framework.tasks.predictions import Prediction

_RECALLS = np.linspace(0, 1, 101)


def in_file_pixels(prediction: Prediction, scale: np.ndarray, size: np.ndarray) -> Prediction:
    boxes = (prediction["boxes"] / np.tile(scale, 2)).clip(0, np.tile(size[::-1], 2))
    found = (prediction["scores"] > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    return {"boxes": boxes[found], "classes": prediction["classes"][found], "scores": prediction["scores"][found]}


class DetectionScorer:
    def __init__(self, index: DatasetIndex, scales: np.ndarray) -> None:
        self._index, self._scales = index, scales
        self._frames: dict[int, ImageResult] = {}

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        index, own = self._index, self._index.boxes_of(record)
        own = own[(index.box_classes[own] >= 0) & (index.boxes[own, 2:] > index.boxes[own, :2]).all(1)]
        found = in_file_pixels(prediction, self._scales[record], index.sizes[record])
        self._frames[record] = ImageResult(index.boxes[own], index.box_classes[own], index.catalog.crowds[own], **found)

    def result(self) -> dict[str, Any]:
        frames, names = [self._frames[record] for record in sorted(self._frames)], self._index.classes.names
        scores = coco_scores(frames, names)
        scores |= confusion_scores(frames, best_thresholds(scores["per_class"], names))
        return {**scores, **bosch_scores(frames, names)} if isinstance(self._index.source, Bosch) else scores

    def influence(self, metric: str) -> np.ndarray | None:
        return influence_on(metric, list(self._frames.values()), len(self._index.classes.names))


def coco_scores(frames: list[ImageResult], names: tuple[str, ...]) -> dict[str, Any]:
    per_class: dict[str, dict[str, Any]] = {}
    curves, averages = {}, np.full((len(names), len(SIZES), len(IOUS)), np.nan)
    for number, (name, ranking) in enumerate(zip(names, rankings(frames, len(names)), strict=True)):
        if not (count := int(ranking.counts[0])):
            per_class[name] = {"ap50": None, "ap": None, "count": 0, "note": NO_GROUND_TRUTH}
            continue
        for size in np.flatnonzero(ranking.counts):
            averages[number, size] = [_precision(own, ranking.counts[size]).mean() for own in ranking.coco[:, size].T]
        entry = {"ap50": _mean(averages[number, 0, :1]), "ap": _mean(averages[number, 0]), "count": count}
        per_class[name] = entry | _best_threshold(*ranking.pascal_hits())
        curves[name] = _precision(ranking.coco[:, 0, 0], count)[::5].round(4).tolist()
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


def _precision(outcomes: np.ndarray, count: int) -> np.ndarray:
    """The best that can be had at each of COCO's 101 recalls or beyond."""
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1
    found = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    return np.append(envelope, 0.0)[np.searchsorted(found / count, _RECALLS)]


def _best_threshold(scores: np.ndarray, hits: np.ndarray, count: int) -> dict[str, float | None]:
    if not hits.any():
        return {"threshold": None, "precision": 0.0, "recall": 0.0}
    found, said = hits.cumsum(), np.arange(1, len(hits) + 1)
    best = (found / (said + count)).argmax()  # half of F1
    return {"threshold": float(scores[best]), "precision": found[best] / said[best], "recall": found[best] / count}


def confusion_scores(frames: list[ImageResult], thresholds: np.ndarray) -> dict[str, Any]:
    """The last class is nothing: its row holds the false alarms, and its column the misses."""
    nothing = len(thresholds)
    confusion = Confusion(nothing + 1)
    for frame in frames:
        order = np.argsort(-frame.scores, kind="stable")
        order = order[frame.scores[order] >= thresholds[frame.classes[order]]]
        truth, said = np.where(frame.crowds, -1, frame.truth_classes), frame.classes[order]
        found_by, is_stray = pair_up(frame.truth, truth, frame.boxes[order], said)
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
