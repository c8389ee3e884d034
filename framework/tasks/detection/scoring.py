"""Detections against the labels: COCO's scores, and Bosch's own protocol on its data."""

import dataclasses
from typing import Any

import numpy as np

from framework.core.boxes import pairwise_iou
from framework.core.example import Example
from framework.index.dataset import DatasetIndex
from framework.sources import Bosch
from framework.tasks.base import NO_GROUND_TRUTH
from framework.tasks.predictions import Prediction


@dataclasses.dataclass(frozen=True)
class ImageResult:
    """One image's labels and detections, in the pixels of its file."""

    truth: np.ndarray
    truth_classes: np.ndarray
    crowds: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray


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
        return {**scores, **bosch_scores(frames, names)} if isinstance(self._index.source, Bosch) else scores


def coco_scores(frames: list[ImageResult], names: tuple[str, ...]) -> dict[str, Any]:
    precision = _coco_precision(frames, len(names))  # [IoU 0.5 to 0.95, recall, class, size]
    per_class: dict[str, dict[str, Any]] = {}
    curves = {}
    for number, name in enumerate(names):
        scores, hits, count = _ranked_hits(frames, number)
        if not count:
            per_class[name] = {"ap50": None, "ap": None, "count": 0, "note": NO_GROUND_TRUTH}
            continue
        entry = {"ap50": _mean(precision[0, :, number, 0]), "ap": _mean(precision[:, :, number, 0]), "count": count}
        per_class[name] = entry | _best_threshold(scores, hits, count)
        curves[name] = precision[0, ::5, number, 0].round(4).tolist()
    sizes = {size: _mean(precision[..., band]) for band, size in enumerate(("small", "medium", "large"), 1)}
    return {
        "map50": _mean(precision[0, ..., 0]),
        "map": _mean(precision[..., 0]),
        "map75": _mean(precision[5, ..., 0]),
        "per_class": per_class,
        "per_size": {size: NO_GROUND_TRUTH if score is None else score for size, score in sizes.items()},
        "precision_at_recall": curves,
    }


def _mean(precision: np.ndarray) -> float | None:
    scored = precision[precision >= 0]  # COCO marks "no ground truth" with -1
    return float(scored.mean()) if scored.size else None


def _coco_precision(frames: list[ImageResult], classes: int) -> np.ndarray:
    from faster_coco_eval import COCO, COCOeval_faster

    def dataset(rows: list[tuple[int, np.ndarray, int, dict[str, Any]]]) -> Any:
        annotations = [
            {"id": number, "image_id": image, "category_id": int(label), "iscrowd": 0, **more}
            | {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()], "area": float((box[2:] - box[:2]).prod())}
            for number, (image, box, label, more) in enumerate(rows, 1)
        ]
        images, categories = ([{"id": number} for number in range(count)] for count in (len(frames), classes))
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    truth = [
        (image, box, label, {"iscrowd": int(crowd)})
        for image, frame in enumerate(frames)
        for box, label, crowd in zip(frame.truth, frame.truth_classes, frame.crowds, strict=True)
    ]
    found = [
        (image, box, label, {"score": float(score)})
        for image, frame in enumerate(frames)
        for box, label, score in zip(frame.boxes, frame.classes, frame.scores, strict=True)
    ]
    evaluator = COCOeval_faster(dataset(truth), dataset(found), "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [max([100, *(len(frame.scores) for frame in frames)])]
    evaluator.evaluate()
    evaluator.accumulate()
    return np.asarray(evaluator.eval["precision"])[..., -1]


def _ranked_hits(frames: list[ImageResult], number: int) -> tuple[np.ndarray, np.ndarray, int]:
    """One class's scores, best first; whether each found a box at IoU 0.5 that none before it had; and the boxes."""
    scores, hits, count = [], [], 0
    for frame in frames:
        own, mine = frame.truth_classes == number, np.flatnonzero(frame.classes == number)
        crowds, taken = frame.crowds[own], set()
        count += int((~crowds).sum())
        mine = mine[np.argsort(-frame.scores[mine], kind="stable")]
        for score, overlaps in zip(frame.scores[mine], pairwise_iou(frame.boxes[mine], frame.truth[own]), strict=True):
            best = int(overlaps.argmax()) if overlaps.max(initial=0) >= 0.5 else None
            if best is None or not crowds[best]:
                scores.append(score)
                hits.append(best is not None and best not in taken)
                taken.add(best)
    order = np.argsort(-np.array(scores), kind="stable")
    return np.array(scores)[order], np.array(hits, bool)[order], count


def _best_threshold(scores: np.ndarray, hits: np.ndarray, count: int) -> dict[str, float | None]:
    if not hits.any():
        return {"threshold": None, "precision": 0.0, "recall": 0.0}
    found, said = hits.cumsum(), np.arange(1, len(hits) + 1)
    best = (found / (said + count)).argmax()  # half of F1
    return {"threshold": float(scores[best]), "precision": found[best] / said[best], "recall": found[best] / count}


def bosch_scores(frames: list[ImageResult], names: tuple[str, ...]) -> dict[str, Any]:
    """IoU 0.5, frames without a box skipped, all-point AP. The weighted score is one AP over all classes pooled."""
    frames = [frame for frame in frames if len(frame.truth)]
    ranked = [_ranked_hits(frames, number) for number in range(len(names))]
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
