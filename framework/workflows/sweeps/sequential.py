"""When to look at an effect, and when to stop spending seeds on it.

Each look has a fixed share of the error rate, and the shares add up to 1 at most. So all the intervals hold together,
whichever look is the last.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

from framework.runs.sweep import Look
from framework.workflows.sweeps.statistics import Difference

_FIRST_LOOK, _GROWTH = 3, 1.5
_GIVE_UP_FROM = 5  # seeds: fewer say too little about the noise


def planned_looks(budget: int) -> list[Look]:
    """After 3, 5, 8, 12, 18... seeds, and at the budget. One share is kept for seeds that are added later."""
    counts = [_FIRST_LOOK]
    while counts[-1] < budget:
        counts.append(math.ceil(counts[-1] * _GROWTH))
    counts[-1] = budget
    return [Look(seeds, 1 / (len(counts) + 1)) for seeds in counts]


def with_more_seeds(looks: Sequence[Look], more: int) -> list[Look]:
    """One more look, which gets half of what is left."""
    return [*looks, Look(looks[-1].seeds + more, (1 - sum(look.share for look in looks)) / 2, added=True)]


@dataclasses.dataclass(frozen=True)
class Standing:
    """Where an effect stands after the looks that could be taken."""

    effect: Difference | None = None
    error_rate: float = 0.0  # of the last of them
    seeds: int = 0  # that it had
    wants: int | None = None  # the seeds of the next look; None when there is to be none

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.effect.interval(self.error_rate) if self.effect else None

    @property
    def sign(self) -> int:
        """1 or -1 if the interval lies to one side of 0."""
        if not (self.effect and self.interval):
            return 0
        # Without the records' results, seeds that agree exactly show no noise at all. Then it takes the sign test.
        if self.effect.split_error is None and not self.effect.spread and 2 / 2**self.effect.pairs > self.error_rate:
            return 0
        return (self.interval[0] > 0) - (self.interval[1] < 0)


def judge(
    looks: Sequence[Look], error_rate: float, seeds_done: int, effect_over: Callable[[int], Difference | None]
) -> Standing:
    """`effect_over(n)` is the effect over the first n seeds. Giving up early can only lower the error rate."""
    standing, last = Standing(), looks[-1]
    for look in looks:
        if look.seeds > seeds_done:
            return dataclasses.replace(standing, wants=look.seeds)
        effect = effect_over(look.seeds)
        standing = Standing(effect, error_rate * look.share, look.seeds)
        if not effect or standing.sign or standing.interval in (None, (0, 0)):
            break
        hoped = abs(effect.mean) + math.hypot(effect.spread / math.sqrt(effect.pairs), effect.split_error or 0)
        is_hopeless = hoped < effect.margin(error_rate * last.share, last.seeds)
        if is_hopeless and look.seeds >= _GIVE_UP_FROM and not last.added:
            break
    return standing
