"""Whether a difference between settings is more than the luck of the seeds, and of the validation records."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Literal

import numpy as np

from framework.core.intervals import t_quantile

ERROR_RATE = 0.05
_MOST_SEEDS = 200  # worth advising


def _z_quantile(error_rate: float) -> float:
    return statistics.NormalDist().inv_cdf(1 - error_rate / 2)


@dataclasses.dataclass(frozen=True)
class Difference:
    """The mean of paired differences in a score, and the two kinds of noise in it."""

    mean: float
    pairs: int
    spread: float  # of one pair's difference
    least_spread: float = 0.0  # what records that change from seed to seed would cause by themselves
    split_error: float | None = None  # the standard error from the choice of records, which no seed reduces

    @classmethod
    def over_seeds(cls, differences: Sequence[float], by_record: np.ndarray | None = None) -> "Difference":
        """`by_record` is [seeds, records]. Its variance is divided as in a two-way analysis with random effects."""
        seeds, mean = len(differences), statistics.fmean(differences)
        spread = statistics.stdev(differences) if seeds > 1 else 0.0
        if by_record is None or min(by_record.shape) < 2:
            return cls(mean, seeds, spread)
        records, centred = by_record.shape[1], by_record - by_record.mean(1, keepdims=True)
        lasting = centred.mean(0)
        residual = np.square(centred - lasting).sum() / ((seeds - 1) * (records - 1))
        between_records = max(lasting.var(ddof=1) - residual / seeds, 0.0)
        return cls(mean, seeds, spread, math.sqrt(residual / records), math.sqrt(between_records / records))

    @classmethod
    def over_folds(cls, differences: Sequence[float], folds: int) -> "Difference":
        """Folds share training records, so they agree more than fresh data would: Nadeau and Bengio's correction."""
        plain = cls.over_seeds(differences)
        return dataclasses.replace(plain, spread=plain.spread * math.sqrt(1 + plain.pairs / max(folds - 1, 1)))

    def seed_margin(self, error_rate: float = ERROR_RATE, pairs: int | None = None) -> float:
        """Accuracy moves in whole records, so a few seeds can agree exactly by chance. Hence the least spread."""
        pairs = pairs or self.pairs
        by_seeds = t_quantile(pairs - 1, 1 - error_rate) * self.spread
        return max(by_seeds, _z_quantile(error_rate) * self.least_spread) / math.sqrt(pairs)

    def split_margin(self, error_rate: float = ERROR_RATE) -> float:
        return _z_quantile(error_rate) * (self.split_error or 0.0)

    def margin(self, error_rate: float = ERROR_RATE, pairs: int | None = None) -> float:
        return math.hypot(self.seed_margin(error_rate, pairs), self.split_margin(error_rate))

    def interval(self, error_rate: float = ERROR_RATE) -> tuple[float, float] | None:
        """One pair gives none."""
        if self.pairs < 2:
            return None
        return self.mean - self.margin(error_rate), self.mean + self.margin(error_rate)

    def limited_by(self, error_rate: float = ERROR_RATE) -> Literal["seeds", "split"] | None:
        """Which makes more of the interval. None without each record's result, and when there is no noise."""
        if self.split_error is None or not self.margin(error_rate):
            return None
        return "split" if self.split_margin(error_rate) > self.seed_margin(error_rate) else "seeds"

    def more_seeds(self, error_rate: float = ERROR_RATE) -> int | None:
        """How many would take 0 out of the interval, if the mean and the noise stayed. None if no sane number would."""
        totals = range(self.pairs, self.pairs + _MOST_SEEDS + 1)
        return next((total - self.pairs for total in totals if self.margin(error_rate, total) < abs(self.mean)), None)
