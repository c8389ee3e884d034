"""Failures that are explained to the user, each with its exit status. Anything else is a bug of ours."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from framework.core.secrets import redacted


class InterlockError(Exception):
    """Says what is wrong and where; `advice` says what to type next."""

    exit_status = 1

    def __init__(self, problem: str, *advice: str, document: Mapping[str, Any] | None = None) -> None:
        super().__init__(redacted("\n  ".join([problem, *filter(None, advice)])))
        self.document = document  # what `--json` prints in place of the bare message


class ConfigError(InterlockError):
    exit_status = 2


class DataError(InterlockError):
    exit_status = 3


class NumericError(InterlockError):
    exit_status = 4


class MismatchError(InterlockError):
    exit_status = 5


class WorkerLostError(InterlockError):
    exit_status = 6


class StoppedError(InterlockError):
    """A signal asked the run to stop, and it saved first."""

    def __init__(self, signal_number: int, problem: str, *advice: str) -> None:
        super().__init__(problem, *advice)
        self.exit_status = 128 + signal_number


class RecordError(Exception):
    """One record cannot be read. This becomes a finding, and the other records are still read."""


def nearest(word: object, choices: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.55)
    return by_folded[matches[0]] if matches else None


def suggest(word: object, choices: Iterable[str], prefix: str = "") -> str:
    """The nearest right name, and all of them."""
    choices = list(choices)
    match = nearest(word, choices)
    guess = f"Did you mean {prefix}{match}? " if match else ""
    return f"{guess}Choose from: {join_truncated(choices, 30)}." if choices else ""


def join_truncated(items: Iterable[object], limit: int = 5) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def missing_extra(purpose: str, extra: str) -> ConfigError:
    return ConfigError(
        f"{purpose} needs the `{extra}` extra.", f'In a clone of Interlock, run: pip install ".[{extra}]"'
    )
