"""Progress and logs. All of it goes to standard error, which leaves standard output for results."""

import contextlib
import contextvars
import io
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, TextIO

from tqdm import tqdm

from framework.core.secrets import redacted

_NOTED = contextvars.ContextVar[list[str]]("noted")
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{remaining} left, {rate_noinv_fmt}{postfix}]"


@contextlib.contextmanager
def _reader_may_leave(stream: TextIO) -> Iterator[None]:
    """As in `train ... | head`. The text is lost, and the work and its exit status stay as they would have been."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())


def show_result(text: str) -> None:
    with _reader_may_leave(sys.stdout):
        print(text)


@contextlib.contextmanager
def noting() -> Iterator[list[str]]:
    """Records the messages printed inside it, so that a cache hit can repeat them."""
    token = _NOTED.set(said := list[str]())
    try:
        yield said
    finally:
        _NOTED.reset(token)


def say(text: str = "") -> None:
    text = redacted(text)
    _NOTED.get([]).append(text)
    with _reader_may_leave(sys.stderr):
        tqdm.write(text, file=sys.stderr)


def score_text(score: float) -> str:
    """An error is in the labels' own units, which may be very small."""
    return f"{score:.3e}" if 0 < abs(score) < 1e-3 else f"{score:.4f}"


def warn(text: str) -> None:
    say(f"warning: {text}")


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Hides a trial pass's messages, which the real pass will print."""
    with contextlib.redirect_stderr(io.StringIO()), noting():
        yield


class _Lines(io.TextIOBase):
    """Turns a bar's redrawings into lines of a log file."""

    def write(self, text: str) -> int:
        if text.strip():
            with _reader_may_leave(sys.stderr):
                print(text.strip(), file=sys.stderr)
        return len(text)


def progress(label: str, items: Iterable[Any] | None = None, unit: str = " records", **options: Any) -> "tqdm[Any]":
    # A log file gets a line now and then; a terminal gets a live bar, unless the work is over at once.
    live = sys.stderr.isatty()
    options |= (
        {"file": sys.stderr, "mininterval": 0.2} if live else {"file": _Lines(), "mininterval": 20, "position": 0}
    )
    if options.get("total") or isinstance(items, Sized):
        options["bar_format"] = _BAR
    return tqdm(
        items,
        label,
        unit=unit,
        leave=False,
        delay=options["mininterval"],
        maxinterval=60,
        dynamic_ncols=live,
        **options,
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    from tabulate import tabulate

    cells = [list(map(str, row)) for row in (header, *rows)]
    return textwrap.indent(tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True), "  ")


def plural(number: int, noun: str) -> str:
    if number == 1:
        return noun
    hisses = noun.endswith(("x", "s", "ch")) and noun != "epoch"
    return noun + ("es" if hisses else "s")


def count(number: int, noun: str) -> str:
    return f"{number:,} {plural(number, noun)}"
