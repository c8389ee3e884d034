"""How a source decides an `auto` setting: by evidence that is kept, or else by asking."""

import contextlib
import contextvars
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from framework.core.errors import DataError, join_truncated
from framework.core.shell import override

Value = TypeVar("Value")
_MOST_OFFERED = 4


@dataclasses.dataclass(frozen=True)
class Guess:
    setting: str  # as it is typed, such as `data.target`
    value: Any  # as JSON holds it
    evidence: str

    def __str__(self) -> str:
        return f"{override(self.setting, self.value)}, since {self.evidence}"


class AmbiguousError(DataError):
    """The files can be read in several ways, and the message has the setting that chooses."""


_COLLECTED = contextvars.ContextVar[list[Guess]]("guesses")


@contextlib.contextmanager
def collecting() -> Iterator[list[Guess]]:
    """The guesses that are made meanwhile, each once. Whoever collects them prints and saves them."""
    guesses: list[Guess] = []
    token = _COLLECTED.set(guesses)
    try:
        yield guesses
    finally:
        _COLLECTED.reset(token)


def guess(setting: str, value: Value, evidence: str) -> Value:
    made, collected = Guess(setting, json.loads(json.dumps(value)), evidence), _COLLECTED.get([])
    if made not in collected:
        collected.append(made)
    return value


def choose(setting: str, candidates: Sequence[Value], what: str, evidence: str, others: Sequence[Value] = ()) -> Value:
    """The one candidate for `what`. With several the choice is the user's, and with none it is among `others`."""
    if len(candidates) == 1:
        return guess(setting, candidates[0], evidence)
    raise question(setting, candidates or others, what)


def question(setting: str, options: Sequence[object], what: str) -> AmbiguousError:
    lines = [override(setting, option) for option in options[:_MOST_OFFERED] or ["NAME"]]
    rest = f", or another of {join_truncated(options, 30)}" if len(options) > _MOST_OFFERED else ""
    return AmbiguousError(f"cannot tell {what}.", f"Set {' or '.join(lines)}{rest}")
