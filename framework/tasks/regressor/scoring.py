"""Errors in the labels' own units."""

from typing import Any

import numpy as np

from framework.core.example import Example
from framework.tasks.base import ratio
from framework.tasks.influence import of_ratio
from framework.tasks.predictions import Prediction


class NumberScorer:
    """`baseline_mae` is the error of always answering the training data's centre."""

    def __init__(self, names: tuple[str, ...], centre: tuple[float, ...]) -> None:
        self._names, self._centre = names, centre
        self._pairs: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, record: int, prediction: Prediction, example: Example) -> None:
        self._pairs.append((np.asarray(example.numbers), prediction["numbers"]))

    def influence(self, metric: str) -> np.ndarray | None:
        truth, said = np.array(self._pairs, float).transpose(1, 0, 2)
        errors, ones, varies = said - truth, np.ones_like(truth), np.ptp(truth, 0) > 0
        if metric == "mae":
            each = of_ratio(np.abs(errors), ones)
        elif metric == "baseline_mae":
            each = of_ratio(np.abs(truth - self._centre), ones)
        elif metric == "rmse":
            each = of_ratio(errors**2, ones) / (2 * np.sqrt(np.mean(errors**2, 0)).clip(1e-300))
        elif metric == "r2":
            each = -of_ratio(errors[:, varies] ** 2, (truth - truth.mean(0))[:, varies] ** 2)
        else:
            return None
        return np.asarray(each.mean(1))

    def result(self) -> dict[str, Any]:
        if not self._pairs:
            return {"mae": None, "rmse": None, "r2": None}
        truth, said = np.array(self._pairs, float).transpose(1, 2, 0)
        per_number = {
            name: {
                "mae": float(np.abs(errors).mean()),
                "rmse": float(np.sqrt(np.mean(errors**2))),
                "r2": float(1 - np.mean(errors**2) / true.var()) if np.ptp(true) else None,
                "baseline_mae": float(np.abs(true - centre).mean()),
                "count": len(true),
            }
            for name, true, errors, centre in zip(self._names, truth, said - truth, self._centre, strict=True)
        }

        def mean(score: str) -> float | None:
            known = [value for scores in per_number.values() if (value := scores[score]) is not None]
            return ratio(sum(known), len(known))

        return {score: mean(score) for score in ("mae", "rmse", "r2", "baseline_mae")} | {"per_class": per_number}
