"""The area under a ROC or precision-recall curve, over every threshold.

Keras's has 200, evenly spaced, and cannot rank the scores of a rare class or of a confident model.
"""

import numpy as np

_MOST_SCORES = 200_000  # that are kept apart, for each class
_STEPS_PER_LOGIT = 1024


class ExactAuc:
    """As scikit-learn's `roc_auc_score`, or for `PR` its `average_precision_score`."""

    def __init__(self, curve: str) -> None:
        self._curve, self._rounds = curve, False
        self._scores: np.ndarray = np.zeros(0)
        self._positives: np.ndarray = np.zeros(0)  # how many have each score
        self._totals: np.ndarray = np.zeros(0)

    def update_state(self, y_true: np.ndarray, y_pred: np.ndarray) -> None:
        scores = np.concatenate([self._scores, np.ravel(y_pred)])
        self._rounds = self._rounds or len(scores) > _MOST_SCORES
        self._scores, places = np.unique(_rounded(scores) if self._rounds else scores, return_inverse=True)
        self._positives = np.bincount(places, np.concatenate([self._positives, np.ravel(y_true)]))
        self._totals = np.bincount(places, np.concatenate([self._totals, np.ones(y_true.size)]))

    def result(self) -> float:
        """NaN where the curve is not defined."""
        positives, totals = self._positives[::-1], self._totals[::-1]
        negatives, found = totals - positives, np.cumsum(positives)
        if not positives.any():
            return np.nan
        if self._curve == "PR":
            return float(positives @ (found / np.cumsum(totals)) / positives.sum())
        if not negatives.any():
            return np.nan
        return float(negatives @ (found - positives / 2) / (positives.sum() * negatives.sum()))


def _rounded(scores: np.ndarray) -> np.ndarray:
    """Pixels are too many to keep. Rounding their log-odds keeps those near 0 and 1 apart."""
    with np.errstate(divide="ignore"):
        logits = np.round((np.log(scores) - np.log1p(-scores)) * _STEPS_PER_LOGIT) / _STEPS_PER_LOGIT
    return 1 / (1 + np.exp(-logits))
