"""Predictions with a row for each object."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from framework.core.boxes import pairwise_iou
from framework.core.coordinates import corners, real
from framework.core.errors import join_truncated
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.tasks.predictions import Axis, Entry, ImageIds, Prediction, Predictions, Tensors, Tile

_COMPARED = 10, 1000  # boxes of an export: the least, however unsure they are, and the most
_NMS_MARGIN = 0.02


@dataclasses.dataclass(frozen=True)
class BoxPredictions(Predictions):
    """`boxes`, `scores` and `classes`, best first. Rows that only pad have score 0."""

    least_score: float = 0.0  # that the task lets through
    rival_iou: float = 0.5  # of two boxes that overlap so much, either may have suppressed the other

    tiled = True
    places: ClassVar[Mapping[str, str]] = {}  # further columns that hold places, and what their last axis is: "xy-"

    def scaled(self, prediction: Tensors, x: Tensor, y: Tensor) -> Tensors:
        """With its further places magnified. It takes arrays too."""
        factors = {name: _along(axes, x - 1, y - 1) + 1 for name, axes in self.places.items()}
        return prediction | {name: prediction[name] * factor for name, factor in factors.items()}

    def restore(self, prediction: Tensors, shown: Tensor, frame: Tensor) -> Tensors:
        """A box that lay wholly in the padding becomes an unused row."""
        boxes = tf.minimum(prediction["boxes"] * corners(frame / shown), corners(frame))
        scores = prediction["scores"] * real(tf.reduce_min(boxes[:, 2:] - boxes[:, :2], 1) > 0)
        restored = self.scaled(prediction, *tf.unstack(frame / shown, 2))
        restored |= {"boxes": boxes * real(scores > 0)[:, None], "scores": scores}
        order = tf.math.top_k(scores, scores.shape[0] or tf.size(scores)).indices
        return {name: tf.gather(values, order) for name, values in restored.items()}

    def trim(self, prediction: Prediction) -> Prediction:
        boxes = prediction["boxes"]
        return _rows(prediction, (prediction["scores"] > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1))

    def stitch(self, rows: Sequence[Sequence[Tile]]) -> Prediction:
        """A box belongs to the tile that holds its centre."""
        parts = []
        for tile in itertools.chain(*rows):
            boxes = tile.prediction["boxes"] + np.tile(tile.start, 2).astype(np.float32)
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            moved = tile.prediction | {"boxes": boxes}
            moved |= {name: moved[name] + _along(axes, *tile.start.tolist()) for name, axes in self.places.items()}
            parts.append(_rows(moved, ((centres >= tile.low) & (centres < tile.high)).all(1)))
        merged = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return _rows(merged, np.argsort(-merged["scores"], kind="stable"))

    def join(self, tiles: Tensors, down: Axis, across: Axis) -> Tensors:
        places = tf.range(down.tiles * across.tiles)
        rows = places // across.tiles
        columns = places - rows * across.tiles
        starts = real(tf.stack([tf.gather(across.starts, columns), tf.gather(down.starts, rows)], 1))[:, None]
        lows = real(tf.stack([columns * across.share, rows * down.share], 1))[:, None]
        highs = lows + real(tf.stack([across.share, down.share]))
        boxes = tiles["boxes"] + tf.concat([starts, starts], 2)
        centres = (boxes[:, :, :2] + boxes[:, :, 2:]) / 2
        is_inside = tf.reduce_min(real(centres >= lows) * real(centres < highs), 2)
        joined = tiles | {"boxes": boxes, "scores": tiles["scores"] * is_inside}
        for name, axes in self.places.items():
            x, y = (tf.reshape(start, [-1] + [1] * (len(tiles[name].shape) - 1)) for start in tf.split(starts, 2, 2))
            joined[name] += _along(axes, x, y)
        return {name: tf.reshape(values, [-1, *values.shape[2:]]) for name, values in joined.items()}

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        kept = _rows(prediction, prediction["scores"] >= min_score)
        return {
            "boxes": kept["boxes"].astype(float).round(2).tolist(),
            "scores": kept["scores"].tolist(),
            "classes": [self.problem.class_names[number] for number in kept["classes"]],
            **self.further_entry(kept),
        }

    def further_entry(self, rows: Prediction) -> Entry:
        """What an entry says of the objects besides their boxes, scores and classes."""
        return {}

    def further_result(self, entry: Entry, row: int) -> dict[str, Any]:
        """And what COCO's results say of one of them."""
        return {}

    def labelled(self, example: Example, rows: Prediction) -> Example:
        """The example with these rows as its labels."""
        return example.replace(**rows)

    def summary(self, entry: Entry) -> str:
        counts: Counter[str] = Counter(entry["classes"])
        return join_truncated(f"{number} {name}" for name, number in counts.items()) or "nothing"

    def documents(self, entries: Sequence[Entry], class_ids: Sequence[int], image_ids: ImageIds) -> dict[str, Any]:
        """COCO results."""
        ids, results = dict(zip(self.problem.class_names, class_ids, strict=True)), []
        for entry, image_id in zip(entries, image_ids(), strict=True):
            image = {"image_id": image_id, "file_name": entry["image"]}
            for row, (x0, y0, x1, y1) in enumerate(entry["boxes"]):
                box = [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]
                result = {"category_id": ids[entry["classes"][row]], "bbox": box, "score": entry["scores"][row]}
                results.append(image | result | self.further_result(entry, row))
        return {"coco.json": results}

    def as_labels(self, example: Example, prediction: Prediction, min_score: float) -> Example:
        return self.labelled(example, _rows(prediction, prediction["scores"] >= min_score))

    def thresholds(self, metrics: Mapping[str, Any]) -> np.ndarray | None:
        return best_thresholds(metrics["per_class"], self.problem.class_names) if "per_class" in metrics else None

    def is_confident(self, prediction: Prediction, thresholds: np.ndarray) -> np.ndarray:
        return np.asarray(prediction["scores"] >= thresholds[prediction["classes"]])

    def as_reported(self, example: Example, prediction: Prediction, metrics: Mapping[str, Any]) -> Example:
        return self.labelled(example, self._confident(prediction, metrics))

    def above(self, cutoff: float) -> Self:
        return dataclasses.replace(self, least_score=max(self.least_score, cutoff))

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        """Rounding can tip a suppression either way, which shifts every rank below it. So boxes are held by place."""
        is_sure = expected["scores"] >= max(self.min_score, self.least_score + _NMS_MARGIN)
        sure = self.trim(_rows(expected, np.flatnonzero(is_sure)[: _COMPARED[1]]))
        overlaps = _overlaps_in_class(sure, self.trim(found)).max(1, initial=0)
        return {
            "score": max(self._unexplained(found, expected), self._unexplained(expected, found)),
            "1 - IoU of confident boxes": float(1 - np.median(overlaps)) if len(overlaps) else 0.0,
            **self._further_differences(self.trim(found), self.trim(expected)),
        }

    def _further_differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        """The median over the best objects whose boxes agree. Places are held against the size of the box."""
        best = _rows(expected, np.arange(len(expected["scores"])) < _COMPARED[0])
        overlaps = _overlaps_in_class(best, found)
        rows = np.flatnonzero(overlaps.max(1, initial=0) > 0.99)
        gaps = dict.fromkeys((name for name in best if name not in ("boxes", "scores", "classes")), 0.0)
        if not len(rows):
            return gaps
        ours, theirs = _rows(best, rows), _rows(found, overlaps[rows].argmax(1))
        sizes = (ours["boxes"][:, 2:] - ours["boxes"][:, :2]).max(1)
        for name in gaps:
            gap = np.abs(ours[name] - theirs[name]).reshape(len(rows), -1).max(1)
            gaps[name] = float(np.median(gap / sizes if name in self.places else gap))
        return gaps

    def _unexplained(self, one: Prediction, other: Prediction) -> float:
        """How far a best box of one outscores what the other has in its place, or could have cut off its list."""
        compared = np.clip((one["scores"] >= self.min_score).sum(), *_COMPARED)
        best = self.trim(_rows(one, np.arange(len(one["scores"])) < compared))
        floor = other["scores"][-1:].max(initial=self.least_score)
        rivals = self.trim(other)
        is_rival = _overlaps_in_class(best, rivals) > max(self.rival_iou - _NMS_MARGIN, 0)
        gaps = best["scores"] - (is_rival * rivals["scores"]).max(1, initial=floor)
        return float(gaps.max(initial=0)) if np.isfinite(one["scores"]).all() else math.inf

    def _confident(self, prediction: Prediction, metrics: Mapping[str, Any]) -> Prediction:
        thresholds = best_thresholds(metrics.get("per_class", {}), self.problem.class_names)
        return self.trim(_rows(prediction, self.is_confident(prediction, thresholds)))


def best_thresholds(per_class: Mapping[str, Mapping[str, Any]], names: Sequence[str]) -> np.ndarray:
    """A class that was never found, or never labelled, gets the usual least score."""
    return np.array([per_class.get(name, {}).get("threshold") or Predictions.min_score for name in names], np.float32)


def _along(axes: str, x: Tensor, y: Tensor) -> Tensor:
    """`x` for each x among the axes, `y` for each y, and 0 for the rest."""
    is_x, is_y = (np.array([axis == letter for axis in axes], np.float32) for letter in "xy")
    return x * is_x + y * is_y


def _overlaps_in_class(one: Prediction, other: Prediction) -> np.ndarray:
    return np.asarray(pairwise_iou(one["boxes"], other["boxes"]) * (one["classes"][:, None] == other["classes"]))


def _rows(prediction: Prediction, chosen: np.ndarray) -> Prediction:
    return {name: values[chosen] for name, values in prediction.items()}
