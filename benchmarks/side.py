"""One side of a comparison, in a process of its own, since TensorFlow's settings are made once per process.

A side is a function that takes the data's folder and returns a round. It runs one for each line that it reads.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil


class Done(NamedTuple):
    count: float
    seconds: float | None = None  # when only a part of the round counts
    sent: int = 0  # bytes in a batch


Round = Callable[[], int | Done]


class Measurement(NamedTuple):
    count: float
    seconds: float
    cpu_seconds: float
    sent: int
    memory: int  # resident, with mapped files and worker processes

    def rate(self, per_cpu_second: bool) -> float:
        return self.count / (self.cpu_seconds if per_cpu_second else self.seconds)


def wait_until_idle() -> None:
    """Prefetching goes on after a round. It must not slow the other side, and its CPU time is this side's."""
    before = -1.0
    while (now := time.process_time()) > before + 0.01:
        before = now
        time.sleep(0.1)


def main() -> None:
    module, name = sys.argv[1].split(".")
    answers, sys.stdout = sys.stdout, sys.stderr
    one_round = getattr(importlib.import_module(f"benchmarks.{module}"), name)(Path(sys.argv[2]))
    for _ in sys.stdin:
        began, cpu_before = time.perf_counter(), time.process_time()
        done, seconds = one_round(), time.perf_counter() - began
        done = Done(done) if isinstance(done, int) else done
        wait_until_idle()
        memory = sum(own.memory_info().rss for own in [psutil.Process(), *psutil.Process().children()])
        measured = Measurement(done.count, done.seconds or seconds, time.process_time() - cpu_before, done.sent, memory)
        print(json.dumps(measured), file=answers, flush=True)


if __name__ == "__main__":
    main()
