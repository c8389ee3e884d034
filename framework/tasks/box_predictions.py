"""Predictions with a row for each object."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.boxes import pairwise_iou
from framework.core.coordinates import corners
from framework.core.errors import join_truncated
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.tasks.predictions import Entry, Prediction, Predictions, Tensors, Tile


@dataclasses.dataclass(frozen=True)
class BoxPredictions(Predictions):
    """`boxes`, `scores` and `classes`, best first. Rows that only pad have score 0."""

    least_score: float = 0.0  # that the task lets through

    tiled = True

    def restore(self, prediction: Tensors, shown: Tensor, frame: Tensor) -> Tensors:
        return prediction | {"boxes": tf.minimum(prediction["boxes"] * corners(frame / shown), corners(frame))}

    def trim(self, prediction: Prediction) -> Prediction:
        boxes = prediction["boxes"]
        return _rows(prediction, (prediction["scores"] > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1))

    def stitch(self, rows: Sequence[Sequence[Tile]]) -> Prediction:
        """A box belongs to the tile that holds its centre."""
        parts = []
        for tile in itertools.chain(*rows):
            boxes = tile.prediction["boxes"] + np.tile(tile.start, 2).astype(np.float32)
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            parts.append(
                _rows(tile.prediction | {"boxes": boxes}, ((centres >= tile.low) & (centres < tile.high)).all(1))
            )
        merged = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return _rows(merged, np.argsort(-merged["scores"], kind="stable"))

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        kept = _rows(prediction, prediction["scores"] >= min_score)
        return {
            "boxes": kept["boxes"].astype(float).round(2).tolist(),
            "scores": kept["scores"].tolist(),
            "classes": [self.problem.class_names[number] for number in kept["classes"]],
        }

    def summary(self, entry: Entry) -> str:
        counts: Counter[str] = Counter(entry["classes"])
        return join_truncated(f"{number} {name}" for name, number in counts.items()) or "nothing"

    def documents(self, entries: Sequence[Entry], class_ids: Sequence[int]) -> dict[str, Any]:
        """COCO results. An image's id is its name, as a number where it is one: the rule of COCO's own files."""
        ids, results = dict(zip(self.problem.class_names, class_ids, strict=True)), []
        for entry in entries:
            stem = Path(entry["image"]).stem
            image = {"image_id": int(stem) if stem.isdecimal() else stem, "file_name": entry["image"]}
            for (x0, y0, x1, y1), score, name in zip(entry["boxes"], entry["scores"], entry["classes"], strict=True):
                box = [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]
                results.append(image | {"category_id": ids[name], "bbox": box, "score": score})
        return {"coco.json": results}

    def as_labels(self, example: Example, prediction: Prediction, min_score: float) -> Example:
        return example.replace(**_rows(prediction, prediction["scores"] >= min_score))

    def best_min_score(self, metrics: Mapping[str, Any]) -> float:
        thresholds = [own["threshold"] for own in metrics.get("per_class", {}).values() if own.get("threshold")]
        return float(np.median(thresholds)) if thresholds else self.min_score

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        """Boxes of nearly equal score may change places, so scores are held by rank and confident boxes by overlap."""
        sure = self.trim(_rows(expected, expected["scores"] >= self.min_score))
        overlaps = pairwise_iou(sure["boxes"], found["boxes"]) * (sure["classes"][:, None] == found["classes"])
        scores = [np.maximum(prediction["scores"][:10], self.least_score) for prediction in (found, expected)]
        return {
            "score": float(np.abs(scores[0] - scores[1]).max()),
            "1 - IoU of confident boxes": float(1 - np.median(overlaps.max(1))) if len(overlaps) else 0.0,
        }


def _rows(prediction: Prediction, chosen: np.ndarray) -> Prediction:
    return {name: values[chosen] for name, values in prediction.items()}
