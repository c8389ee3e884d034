"""Overlap of masks, and fidelity of pictures."""

import math
from typing import Any

import numpy as np

from framework.core.example import Example
from framework.tasks.base import ratio
from framework.tasks.confusion import Confusion
from framework.tasks.influence import of_mean, of_mean_ratio, of_ratio
from framework.tasks.predictions import Prediction

_BACKGROUNDS = ("background", "bg", "none", "unlabeled", "unlabelled", "0", "#000000")


class MaskScorer:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._confusion = names, Confusion(len(names))
        self._tallies: list[np.ndarray] = []  # for each record: its place, its classes, and their `totals`

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        confusion = Confusion(len(self._names))
        confusion.add(np.asarray(example.mask), prediction["mask"])
        self._confusion.merge(confusion)
        totals = np.array(confusion.totals())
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
        ious = [ratio(*terms) if count else None for *terms, count in zip(hits, said + true - hits, true, strict=True)]
        per_class = self._confusion.per_class(self._names)
        per_class = {name: {"iou": iou, **scores} for iou, (name, scores) in zip(ious, per_class.items(), strict=True)}
        present = [name for name, scores in per_class.items() if scores["count"]]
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


class PictureScorer:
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
