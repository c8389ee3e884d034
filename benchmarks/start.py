"""A warm start, from the command to the end of step 1, against a plain Keras script's.

python -m benchmarks.start [--records 100000]
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.scale import write_records
from benchmarks.side import Done, Round

RECORDS = 100_000
_SCRIPT = Path(__file__).with_name("plain_script.py")


class Start(NamedTuple):
    seconds: float
    cpu_seconds: float


def until_step_1(arguments: list[str], steps: Path) -> Start:
    """The process is stopped once it has written to `steps`."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log, psutil.Popen([sys.executable, *arguments], stdout=log, stderr=log) as run:
        while not (steps.exists() and steps.stat().st_size):
            if run.poll() is not None:
                log.seek(0)
                raise subprocess.SubprocessError(log.read())
            time.sleep(0.02)
        start = Start(time.perf_counter() - began, sum(run.cpu_times()[:4]))
        run.kill()
    return start


def our_start(overrides: str) -> Start:
    with tempfile.TemporaryDirectory() as run:
        arguments = ["-m", "framework", "train", *overrides.split(), f"hydra.run.dir={run}"]
        return until_step_1(arguments, Path(run, "steps.jsonl"))


def plain_start(data: Path) -> Start:
    with tempfile.TemporaryDirectory() as run:
        return until_step_1([str(_SCRIPT), str(data / "rows.h5"), f"{run}/steps"], Path(run, "steps"))


def ours(folder: Path) -> Round:
    start = functools.partial(our_start, write_records(folder / "our_start", RECORDS))
    return lambda: Done(3600, start().seconds)


def plain(folder: Path) -> Round:
    write_records(folder / "plain_start", RECORDS)
    return lambda: Done(3600, plain_start(folder / "plain_start").seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=RECORDS)
    records = parser.parse_args().records
    with tempfile.TemporaryDirectory() as name:
        os.environ["INTERLOCK_CACHE"] = f"{name}/cache"
        overrides = write_records(data := Path(name, "data"), records)
        starts = {"cold": our_start(overrides), "warm": our_start(overrides), "plain Keras": plain_start(data)}
    for kind, start in starts.items():
        print(f"{kind}: {start.seconds:.1f} s, {start.cpu_seconds:.1f} CPU s")
    ratios = (warm / usual for warm, usual in zip(starts["warm"], starts["plain Keras"], strict=True))
    print("warm over plain: {:.2f}, and {:.2f} in CPU time".format(*ratios))


if __name__ == "__main__":
    main()
