"""What `--min-score` asks for: a threshold, or a goal to fit one to, for all classes or for each."""

import contextlib
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from framework.core.errors import ConfigError

MinScore = float | str | Mapping[str, float | str] | None
MIN_SCORE_HELP = (
    "a score (by default 0.3 for boxes, 0.5 for tags); by class, as in RBC=0.5,WBC=0.7; "
    "or fitted on val: recall:0.95, precision:0.9, or best for the best F1"
)
_TARGETS = ("recall", "precision")
_FORMS = "Give a score from 0 to 1, best, recall:0.95 or precision:0.9. For each class, write RBC=0.5,WBC=recall:0.9"


class Rule(NamedTuple):
    goal: str  # score, best, or one of the targets
    value: float = 0.0

    def __str__(self) -> str:
        return {"score": f"{self.value:g}", "best": "best"}.get(self.goal, f"{self.goal}:{self.value:g}")


Rules = dict[str | None, Rule]  # by class. That under None is for the classes that are not named


def lowest_score(asked: MinScore) -> float:
    """That the task has to let through. A fitted threshold is never below what it lets through already."""
    return min((rule.value for rule in rules_in(asked).values() if rule.goal == "score"), default=1.0)


def rules_in(asked: MinScore) -> Rules:
    if asked is None:
        return {}
    if isinstance(asked, Mapping):
        return {str(name): _required(value) for name, value in asked.items()}
    if not isinstance(asked, str):
        return {None: _required(asked)}
    rules: Rules = {}
    pieces: list[str] = []
    for piece in asked.split(","):
        pieces.append(piece)
        name, equals, value = ",".join(pieces).rpartition("=")
        if not equals and not _rule(value):
            continue  # a class's name may hold a comma
        key, pieces = name.strip() if equals else None, []
        if key in rules:
            raise ConfigError(f"--min-score {asked} gives two thresholds for {key or 'all classes'}.", _FORMS)
        rules[key] = _required(value)
    if pieces:
        raise _refusal(",".join(pieces))
    return rules


def as_text(rules: Rules) -> str:
    return ",".join(str(rule) if name is None else f"{name}={rule}" for name, rule in rules.items())


def _required(value: object) -> Rule:
    if rule := _rule(value):
        return rule
    raise _refusal(value)


def _rule(value: object) -> Rule | None:
    if isinstance(value, Real):
        return Rule("score", float(value)) if 0 <= float(value) <= 1 else None
    goal, colon, number = str(value).strip().rpartition(":")
    if not colon and number == "best":
        return Rule("best")
    with contextlib.suppress(ValueError):
        if not colon:
            return _rule(float(number))
        if goal in _TARGETS and 0 < float(number) <= 1:
            return Rule(goal, float(number))
    return None


def _refusal(value: object) -> ConfigError:
    return ConfigError(f"the least score cannot be {value if value != '' else 'empty'}.", _FORMS)
