"""Whether it was training itself that went wrong. That is never a guess: the steps before must show it."""

import dataclasses
import itertools
from collections.abc import Sequence

from framework.core.console import count
from framework.guard.blame import Evidence, FailedStep, explain, gather_evidence
from framework.guard.verdict import Verdict


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trend:
    """The steps that led up to a fault."""

    losses: Sequence[float]
    usual_loss: float  # the most that the run's opening steps had
    growth: float  # of the weights' norm
    gradient_norms: Sequence[float] = ()
    advice: str

    @property
    def rise(self) -> float:
        return abs(self.losses[-1] / self.usual_loss) if self.losses and self.usual_loss else 1.0

    def verdict(self, sign: str) -> Verdict:
        facts = []
        if self.growth >= 2:
            facts.append(f"The weights have grown {self.growth:.3g} times.")
        if self.losses:
            recent = ", ".join(f"{loss:.3g}" for loss in self.losses[-6:])
            facts.append(f"The loss was at most {self.usual_loss:.3g} in the opening steps, and lately {recent}.")
        if ago := self._steps_since_leap():
            facts.append(
                f"It leapt from a calm run {count(ago, 'step')} ago: an outlier in that batch may have set it off."
            )
        return Verdict(
            cause="divergence",
            summary=" ".join([f"training diverged, and the data is not at fault in this step: {sign}.", *facts]),
            advice=self.advice,
            details={"gradient_norms": [*self.gradient_norms], "losses": [*self.losses], "weight_growth": self.growth},
        )

    def _steps_since_leap(self) -> int:
        for place, (last, loss) in enumerate(itertools.pairwise(self.losses), 1):
            if loss > 2 * self.usual_loss:
                return len(self.losses) - place if place > 3 and loss > 1000 * last else 0
        return 0


def judge(step: FailedStep, trend: Trend, raised: Exception | None = None, evidence: Evidence | None = None) -> Verdict:
    evidence = evidence or gather_evidence(step)
    origin = evidence.origin
    if (origin and origin.field) or (evidence.error and not origin):
        return explain(step, evidence, raised)
    sign = f"{origin.place} is no longer finite" if origin else "the step is no longer finite"
    overflow = bool(origin and origin.is_overflow)
    # After an explosion some examples overflow first, which does not make them the cause.
    if (trend.growth > 100 and trend.rise > 0.5) or (trend.rise > 100 and trend.growth > (1.2 if overflow else 2)):
        return trend.verdict(sign)
    verdict = explain(step, evidence, raised)
    if overflow and not verdict.examples and (trend.rise > 10 or (trend.growth > 5 and trend.rise > 0.5)):
        return trend.verdict(sign)
    return verdict
