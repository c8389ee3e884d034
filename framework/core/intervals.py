"""95% intervals for scores."""

import math

LEVEL = 0.95
_Z = 1.959964


def t_quantile(freedom: int, coverage: float = LEVEL) -> float:
    """Student's t that holds so much on both sides together."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + coverage) / 2))


def wilson(share: float, count: float, quantile: float = _Z) -> tuple[float, float]:
    pull = quantile**2 / count
    centre, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - half) / (1 + pull), 0.0), min((centre + half) / (1 + pull), 1.0)


def interval(score: float, error: float, units: int, is_share: bool) -> tuple[float, float] | None:
    """From a standard error over independent units. A share stays in [0, 1], and few units never make it certain."""
    if is_share and 0 <= score <= 1:
        if min(score, 1 - score) < 1e-9:
            least = ((1 - LEVEL) / 2) ** (1 / units)  # Clopper and Pearson's, since Wilson's is too narrow here
            return (least, 1.0) if score > 0.5 else (0.0, 1 - least)
        if units < 2 or error < 1e-9:
            return wilson(score, units)
        return wilson(score, score * (1 - score) / error**2, t_quantile(units - 1))
    if units < 2:
        return None
    half = t_quantile(units - 1) * error
    return score - half, score + half
