"""The part of a run's state that lives on the host. It is saved in every checkpoint."""

import dataclasses
import math
import statistics
from collections.abc import Mapping
from typing import Any, cast

from framework.engine.train.step import Limits, Outcome, TrainStep
from framework.plan.settings import GuardSettings
from framework.runs.documents import Notes

_REMEMBERED = 50
_SMOOTHED = 9
NOTE_NORM_EVERY = 500
_SETTLED = 10  # steps that must follow before an early loss counts as the baseline
_UNTRAINED_LOSS = 20  # higher than the initial loss of any shipped task


@dataclasses.dataclass
class Progress:
    step: int = 0
    evaluated: int = 0  # the step of the last evaluation
    best_step: int = 0
    best_score: float | None = None
    evaluations_since_best: int = 0
    quarantine: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # record, from which step
    lost_boxes: dict[str, int] = dataclasses.field(default_factory=dict)
    lost_points: dict[str, int] = dataclasses.field(default_factory=dict)
    first_step: int = 0  # of the first update; a fork counts its opening steps from there
    first_loss: float = 0.0
    opening_loss: float = 0.0  # the highest
    zero_terms: list[str] = dataclasses.field(default_factory=list)  # of the loss, in every step so far
    weight_norm: float = 0.0  # when it was last noted
    latest_weight_norm: float | None = None
    losses: list[float] = dataclasses.field(default_factory=list)
    norms: list[float] = dataclasses.field(default_factory=list)
    best_loss: float | None = None  # smoothed

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "Progress":
        return cls(**{field.name: notes[field.name] for field in dataclasses.fields(cls) if field.name in notes})

    def notes(self) -> Notes:
        return cast(Notes, dataclasses.asdict(self))

    @property
    def quarantined(self) -> list[int]:
        return [record for record, _ in self.quarantine]

    @property
    def usual_loss(self) -> float:
        """The first batch alone says little: it may hold no box."""
        return max(self.first_loss, self.opening_loss)

    def advance(self, outcome: Outcome) -> None:
        self.step += 1
        candidates = outcome.terms if self.step == 1 else self.zero_terms
        self.zero_terms = [name for name in candidates if outcome.terms.get(name) == 0]
        if not outcome.updated:
            return
        self.losses = [*self.losses, outcome.loss][-_REMEMBERED:]
        self.norms = [*self.norms, outcome.gradient_norm][-_REMEMBERED:]
        if self.best_loss is None:
            self.first_step, self.first_loss = self.step, outcome.loss
        if self.step - self.first_step < _REMEMBERED + _SETTLED:
            self.opening_loss = max([self.opening_loss, *self.losses[:-_SETTLED]])
        self.latest_weight_norm = outcome.weight_norm
        smoothed = statistics.median(self.losses[-_SMOOTHED:])
        self.best_loss = smoothed if self.best_loss is None else min(self.best_loss, smoothed)

    def note_weight_norm(self, train_step: TrainStep) -> None:
        if not self.weight_norm or self.step % NOTE_NORM_EVERY == 0:
            self.weight_norm = max(train_step.weight_norm(), 1)

    def limits(self, guard: GuardSettings) -> Limits:
        return Limits(self.loss_limit(guard), guard.weight_growth * self.weight_norm)

    def tightest_limits(self, guard: GuardSettings) -> Limits:
        """No step that `steps_ahead` allows has lower limits than these, whatever the losses before it."""
        return Limits(self._least_high_loss, guard.weight_growth * self.weight_norm)

    def steps_ahead(self) -> int:
        """How many steps after the next may be launched with it. None while they would likely have to be retaken."""
        if self.best_loss is None or max(self.losses[-_SMOOTHED:]) > self._least_high_loss:
            return 0
        return -(self.step + 1) % NOTE_NORM_EVERY

    def is_spike(self, loss: float, guard: GuardSettings) -> bool:
        """Late in training a batch with one hard example is many times the median, and no news."""
        if len(self.losses) < _SMOOTHED:
            return False
        usual = statistics.median(self.losses)
        return usual > 0 and loss > max(guard.spike_factor * usual, self.first_loss / 2)

    def loss_limit(self, guard: GuardSettings) -> float:
        """A loss above this would be one too many in a row that is far above the best, and above the start."""
        if self.best_loss is None or self.best_loss <= 0:
            return math.inf
        # With no baseline yet, a high loss may come from the data, unless the weights have moved.
        is_young = self.step - self.first_step < _REMEMBERED
        if is_young and (self.latest_weight_norm or math.inf) < 1.2 * self.weight_norm:
            return math.inf
        limit, needed = self._high_loss(guard), min(guard.divergence_steps - 1, _REMEMBERED)
        recent = self.losses[len(self.losses) - needed :]
        return limit if len(self.losses) >= needed and all(loss > limit for loss in recent) else math.inf

    def _high_loss(self, guard: GuardSettings) -> float:
        return max(guard.divergence_factor * (self.best_loss or 0), self._least_high_loss)

    @property
    def _least_high_loss(self) -> float:
        """After the first update, this never falls."""
        return max(3 * self.usual_loss, _UNTRAINED_LOSS)
