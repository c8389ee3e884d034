"""How much each record moves a score: the score's derivative by that record's weight.

A score such as mAP is no mean over records. To first order it is the mean of `score + records * influence`, so the
spread of those values says how much another split of the same size would differ.
"""

import numpy as np


def of_mean(values: np.ndarray) -> np.ndarray:
    return of_ratio(values, np.ones(len(values)))


def of_ratio(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """On `parts.sum(0) / wholes.sum(0)`. Each has a row for each record."""
    total = wholes.sum(0)
    return np.asarray((parts - parts.sum(0) / total * wholes) / total)


def of_mean_ratio(
    records: np.ndarray, classes: np.ndarray, parts: np.ndarray, wholes: np.ndarray, counted: np.ndarray, size: int
) -> np.ndarray:
    """On the mean of such ratios over the classes that are `counted`, from an entry for each class of each record."""
    part, whole = (np.bincount(classes, values, len(counted)) for values in (parts, wholes))
    whole = np.where(counted & (whole > 0), whole, np.inf)[classes]
    return np.bincount(records, (parts - part[classes] / whole * wholes) / whole, size) / counted.sum()


def of_average_precision(hits: np.ndarray, records: np.ndarray, truths: np.ndarray, envelope: bool) -> np.ndarray:
    """`hits` and `records` are of the predictions, best first, and `truths` counts what each record has to find.

    With `envelope`, a hit counts the best precision at its recall or beyond.
    """
    ranks = np.arange(1, len(hits) + 1)
    precision, source = hits.cumsum() / ranks, ranks - 1
    if envelope:
        peaks = np.flatnonzero(precision >= np.maximum.accumulate(precision[::-1])[::-1])
        source = peaks[np.searchsorted(peaks, source)]
    uses = np.bincount(source[hits], minlength=len(hits)) / ranks

    def from_here_on(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1]

    earned = hits * precision[source]
    each = earned + hits * from_here_on(uses) - from_here_on(uses * precision)
    return np.asarray((np.bincount(records, each, len(truths)) - earned.sum() / truths.sum() * truths) / truths.sum())
