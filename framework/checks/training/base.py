"""What a check on training is: evidence in, symptoms out. `train` and `guard.fit` run the same ones."""

import dataclasses
import enum
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from framework.checks.base import Action, Check, Fault, ModelView
from framework.checks.training.evidence import Evidence
from framework.checks.training.probes import drawing_privately
from framework.core.console import warn
from framework.core.errors import first_line
from framework.index.dataset import DatasetIndex

Moment = Literal["start", "epoch", "validated", "halfway", "end", "halt"]


class Rank(enum.IntEnum):
    """Once something is found, the checks of any later rank would only report what follows from it."""

    CAUSE = 1
    MECHANISM = 2
    EFFECT = 3
    LAST_RESORT = 4


@dataclasses.dataclass(frozen=True)
class Symptom:
    message: str
    evidence: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # the numbers behind the message
    _: dataclasses.KW_ONLY
    advice: str = ""  # where the check's own does not say enough
    subject: str = ""  # the part at fault, such as an output. Only the first finding about a part is told
    doubtful: bool = False  # then it is only a warning, although the check's action is `error`
    look_for: str = ""  # a regular expression for the line of a script to change
    pictures: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by caption
    curves: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)  # by name
    axis: str = ""  # what the curves run along


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingCheck(Check):
    """Subclass this with `examine`. It works under `validate`, and in `guard.fit(checks=[...])`."""

    moments: ClassVar[tuple[Moment, ...]] = ("start",)
    rank: ClassVar[Rank | None] = Rank.CAUSE  # None for a fault that does not keep a model from fitting its batches
    needs_model: ClassVar[bool] = True
    needs_loaded_weights: ClassVar[bool] = False  # it cannot judge a model whose pretrained weights are still to come
    abstains_on_error: ClassVar[bool] = False  # an exception means that it cannot judge, and is not reported
    trusts_valid_networks: ClassVar[bool] = False  # no model that declares VALID_NETWORK is built for its sake

    usual_action: ClassVar[Action] = "warn"
    advice = ""
    can_drop = False
    about_training = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return iter(())  # the records alone cannot show it

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        raise NotImplementedError

    @property
    def code(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbingCheck(TrainingCheck):
    """Tries things that a healthy model need not bear, and looks for faults that a valid network cannot have."""

    abstains_on_error = True
    trusts_valid_networks = True


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    code: str
    symptom: Symptom
    advice: str
    rank: Rank | None = None
    line: str | None = None

    @property
    def what_to_do(self) -> str:
        return "\n  ".join(filter(None, [self.advice, self.line and f"See {self.line}"]))

    def __str__(self) -> str:
        return "\n  ".join(filter(None, [self.symptom.message, self.what_to_do]))

    def document(self) -> dict[str, Any]:
        symptom = self.symptom
        heading = {"code": self.code, "message": symptom.message, "subject": symptom.subject}
        return heading | {"evidence": dict(symptom.evidence), "advice": self.advice, "line": self.line}


class Examiner:
    """Runs the checks that are due, causes first, and tells of each fault once."""

    def __init__(self, checks: Mapping[str, TrainingCheck]) -> None:
        ranked = sorted(checks.items(), key=lambda entry: entry[1].rank or Rank.CAUSE)
        self._checks = {code: check for code, check in ranked if check.chosen_action != "ignore"}
        self.found: list[Diagnosis] = []

    def look(
        self, evidence: Evidence, moment: Moment, line_for: Callable[[str], str | None] | None = None
    ) -> list[Diagnosis]:
        """What is new. `line_for` finds a symptom's line in a script."""
        if moment == "end":  # the model may have outgrown what was seen halfway
            self.found = [found for found in self.found if not found.rank or found.rank < Rank.EFFECT]
        known = len(self.found)
        with drawing_privately() as evidence.drawn:
            for code, check in list(self._checks.items()):
                if moment not in check.moments or self._is_explained(check):
                    continue
                for symptom in self._symptoms(code, evidence, moment):
                    line = line_for(symptom.look_for) if line_for else None
                    self._note(Diagnosis(code, symptom, symptom.advice or check.advice, check.rank, line))
        return self.found[known:]

    def _symptoms(self, code: str, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        try:
            yield from self._checks[code].examine(evidence, moment)
        except Exception as error:  # a model owes nothing to a trial, and no check may end a training
            logging.getLogger(__name__).debug("%s could not judge", code, exc_info=True)
            if not self._checks[code].abstains_on_error:
                warn(f"the check {code} raised {type(error).__name__}: {first_line(error)}. It is left out.")
                del self._checks[code]

    def _is_explained(self, check: TrainingCheck) -> bool:
        return any(found.rank and check.rank and found.rank < check.rank for found in self.found)

    def _note(self, new: Diagnosis) -> None:
        if (new.symptom.subject or new.code) not in {found.symptom.subject or found.code for found in self.found}:
            self.found.append(new)
