"""Whether a difference between settings is more than the luck of the seeds."""

import math
import statistics
from collections.abc import Sequence

import numpy as np


def t_quantile(freedom: int, coverage: float = 0.95) -> float:
    """Student's t that holds so much on both sides together. With t = sqrt(n) tan(a), the density is cos(a)^(n-1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.concatenate([[0], np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))])
    return math.sqrt(freedom) * math.tan(np.interp(coverage * mass[-1], mass, edges))


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Of the mean, at 95%. One value gives none."""
    if len(differences) < 2:
        return None
    mean = statistics.fmean(differences)
    margin = t_quantile(len(differences) - 1) * statistics.stdev(differences) / math.sqrt(len(differences))
    return mean - margin, mean + margin
