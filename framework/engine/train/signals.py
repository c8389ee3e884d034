"""Signals as requests to stop after the current step."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# submitit's warning that a job's time is nearly up. Windows has no such signal.
_TIME_IS_UP = [number for number in signal.Signals if number.name == "SIGUSR2"]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_TIME_IS_UP)


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yields the signals received so far. A second Ctrl-C interrupts at once.

    A launcher's own handler of SIGUSR2, which requeues the job and exits, is called once the work inside is saved.
    """
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for number in _TIME_IS_UP:
            if number in received and callable(previous[number]):
                signal.raise_signal(number)
