"""An ordered thread map that holds a bounded number of items."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads() -> int:
    return min(cpu_count(), 16)


def thread_map(work: Callable[[T], R], items: Iterable[T], chunk: int = 32) -> Iterator[R]:
    workers, source = map_threads(), iter(items)
    pending: collections.deque[Future[list[R]]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        while group := list(itertools.islice(source, chunk)):
            pending.append(pool.submit(list, map(work, group)))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
