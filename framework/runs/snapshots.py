"""Whole batches on disk, written off the training thread and kept within a budget."""

import collections
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from framework.io.storage import write_arrays

Arrays = Callable[[], dict[str, np.ndarray]]
_BACKLOG = 4


class Snapshots:
    def __init__(self, folder: Path, every: int, latest: int, budget_bytes: float, kept: Collection[int] = ()) -> None:
        """`kept` holds the steps of the incidents before a resume."""
        self._folder, self._every, self._budget = folder, every, budget_bytes
        self._ring: collections.deque[tuple[int, Arrays]] = collections.deque(maxlen=latest)
        self._writer = ThreadPoolExecutor(1, "snapshots")
        self._pending: collections.deque[Future[None]] = collections.deque()
        self._sizes = {path: path.stat().st_size for path in sorted(folder.glob("step-*.npz"))}
        self._latest = {path for path in self._sizes if not self._is_periodic(int(path.stem[5:]))}
        self._latest -= set(map(self._path, kept))

    def offer(self, step: int, arrays: Arrays) -> None:
        self._ring.append((step, arrays))
        if self._is_periodic(step):
            self._submit(self._write, step, arrays)

    def keep(self, step: int, arrays: Arrays) -> None:
        """An incident's batch, which no later ring replaces."""
        self._submit(self._write, step, arrays)

    def save_latest(self) -> None:
        """The ring lives in memory, since writing every batch would slow every step."""
        if self._ring:
            self._submit(self._replace_latest, [entry for entry in self._ring if not self._is_periodic(entry[0])])

    def close(self) -> None:
        self._writer.shutdown()
        while self._pending:
            self._pending.popleft().result()

    def _is_periodic(self, step: int) -> bool:
        return bool(self._every) and step % self._every == 0

    def _submit(self, work: Callable[..., None], *arguments: object) -> None:
        while self._pending and (self._pending[0].done() or len(self._pending) >= _BACKLOG):
            self._pending.popleft().result()  # a full disk surfaces here
        self._pending.append(self._writer.submit(work, *arguments))

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:09d}.npz"

    def _replace_latest(self, ring: list[tuple[int, Arrays]]) -> None:
        for path in self._latest:
            self._remove(path)
        self._latest = {self._path(step) for step, _ in ring if self._path(step) not in self._sizes}
        for step, arrays in ring:
            if self._path(step) in self._latest:
                self._write(step, arrays)

    def _write(self, step: int, arrays: Arrays) -> None:
        path = self._path(step)
        write_arrays(path, arrays())
        self._sizes[path] = path.stat().st_size
        while sum(self._sizes.values()) > self._budget:
            self._remove(next(iter(self._sizes)))

    def _remove(self, path: Path) -> None:
        self._sizes.pop(path, None)
        path.unlink(missing_ok=True)
