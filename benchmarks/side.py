"""One side of a comparison, in a process of its own, since TensorFlow's settings are made once per process.

It runs a round for each line that it reads, and answers with the rate and its private memory.
"""

import importlib
import sys
import time
from pathlib import Path

import psutil


def main() -> None:
    module, name = sys.argv[1].split(".")
    answers, sys.stdout = sys.stdout, sys.stderr
    one_round = getattr(importlib.import_module(f"benchmarks.{module}"), name)(Path(sys.argv[2]))
    for _ in sys.stdin:
        began = time.perf_counter()
        rate = one_round() / (time.perf_counter() - began)
        time.sleep(0.15)  # so that prefetching has stopped before the other side starts
        memory = psutil.Process().memory_info()
        print(rate, memory.rss - getattr(memory, "shared", 0), file=answers, flush=True)


if __name__ == "__main__":
    main()
