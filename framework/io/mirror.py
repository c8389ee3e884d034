"""A copy of some objects in the cache. It is brought up to date under a lock, so processes on one machine share it."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from framework.core.console import count, progress, say
from framework.core.errors import DataError
from framework.io.cache import VARIABLE, cache_root, digest, entries_in, folder_bytes, stamp_of
from framework.io.retrying import retried
from framework.io.storage import NO_ROOM

_CONNECTIONS = 16
_CHUNK = 16 << 20  # bytes: the most that a kill or a broken connection costs
_MOUNT = "For a set that is larger than the disk, mount the bucket: see docs/datasets.md."
_leases: dict[Path, FileLock] = {}  # held until the process ends, so that no other evicts what it reads


@dataclasses.dataclass(frozen=True)
class Object:
    store: Any  # its fsspec file system
    path: str  # bucket/key
    size: int
    version: str
    is_encoded: bool = False  # GCS serves it unpacked, so neither its size nor a range applies

    @classmethod
    def of(cls, store: Any, info: Mapping[str, Any]) -> "Object":
        tag = next((info[key] for key in ("ETag", "generation", "mtime") if info.get(key)), "")
        return cls(
            store, info["name"], int(info["size"]), f"{info['size']} {tag}", info.get("contentEncoding") == "gzip"
        )


def is_refusal(error: Exception) -> bool:
    """Whether the store wants other credentials. Only S3's client always says so with a PermissionError."""
    return (
        isinstance(error, PermissionError)
        or getattr(error, "code", None) in (401, 403)
        or bool(re.search("Credential|Token|Refresh|Profile", type(error).__name__))
        or str(error).startswith(("Forbidden", "Bucket is requester pays"))
    )


def should_retry(error: Exception) -> bool:
    """A store's client raises errors of its own, so all are retried but those known to be permanent."""
    permanent = isinstance(error, FileNotFoundError | DataError) or is_refusal(error)
    return not permanent and getattr(error, "errno", None) not in NO_ROOM


class Mirror:
    def __init__(self, name: str, key: str, budget_gb: float) -> None:
        self._name, self._budget_gb, self._folder = name, budget_gb, cache_root() / "remote" / key
        self.files = self._folder / "files"  # each object lies here at bucket/key
        self._journal, self._parts = self._folder / "copied.jsonl", self._folder / "parts"
        self._stopping = threading.Event()

    def update(self, objects: Mapping[str, Object], folders: set[str]) -> None:
        """Fetch what is new, changed or damaged, and remove what is gone. `folders` exist even if they are empty."""
        with self._locked():
            copied = {path: entry for path, entry in self._read_journal() if path in objects}
            copied = {path: entry for path, entry in copied.items() if entry == self._entry(objects[path])}
            missing = [remote for path, remote in objects.items() if path not in copied]
            self._remove_all_but(set(copied), folders, {self._part_of(remote) for remote in missing})
            self._journal.write_text("".join(f"{json.dumps(line)}\n" for line in copied.items()))
            if not missing:
                say(f"data: the copy of {self._name} in the cache is up to date.")
                return
            needed = sum(remote.size for remote in missing) - folder_bytes(self._parts)
            self._make_room(sum(remote.size for remote in objects.values()), needed)
            say(f"data: copying {len(missing):,} of {count(len(objects), 'file')} ({_size(needed)}) of {self._name}")
            self._fetch_all(missing, needed)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        lock = _lock_of(self._folder)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            say(f"data: waiting for another process, which is copying {self._name}")
            lock.acquire()
        try:
            self._parts.mkdir(parents=True, exist_ok=True)
            if not _is_leased(self._folder, f"{os.getpid()}.lease"):
                _leases[self._folder] = FileLock(self._folder / f"{os.getpid()}.lease", thread_local=False)
                _leases[self._folder].acquire()
            yield
        finally:
            lock.release()

    def _entry(self, remote: Object) -> list[object]:
        return [remote.version, stamp_of(f"{self.files}/{remote.path}")]

    def _part_of(self, remote: Object) -> Path:
        return self._parts / digest(remote.path, remote.version)

    def _read_journal(self) -> Iterator[tuple[str, list[object]]]:
        if not self._journal.exists():
            return
        for line in self._journal.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # a kill may have cut it short
                path, entry = json.loads(line)
                yield path, entry

    def _remove_all_but(self, files: set[str], folders: set[str], parts: set[Path]) -> None:
        for part in set(self._parts.iterdir()) - parts:
            part.unlink()
        for parent, _, names in os.walk(self.files, topdown=False):
            folder = Path(parent).relative_to(self.files).as_posix()
            for name in (name for name in names if f"{folder}/{name}" not in files):
                Path(parent, name).unlink()
            if not any(Path(parent).iterdir()):
                Path(parent).rmdir()
        for folder in folders:
            (self.files / folder).mkdir(parents=True, exist_ok=True)

    def _make_room(self, total: int, needed: int) -> None:
        """The copies that were used longest ago go first, unless a process still reads them."""
        budget = self._budget_gb * 1e9
        others = [path for path in entries_in(self._folder.parent) if path != self._folder]
        sizes = {path: folder_bytes(path / "files") + folder_bytes(path / "parts") for path in others}
        for other in sorted(others, key=lambda path: path.stat().st_mtime):
            if total > budget or total + sum(sizes.values()) <= budget:  # nothing would help, or there is room
                break
            with contextlib.suppress(Timeout), _lock_of(other).acquire(timeout=0):
                if not _is_leased(other, "*.lease"):
                    say(f"cache: removing the copy of another set ({_size(sizes.pop(other))}), to make room.")
                    shutil.rmtree(other, ignore_errors=True)
        if total + sum(sizes.values()) > budget:
            in_use = f", beside {_size(sum(sizes.values()))} that other runs are reading," if total <= budget else ""
            raise DataError(
                f"{self._name} holds {_size(total)}, which{in_use} is over cache.remote_gb={self._budget_gb:g}.",
                "Raise cache.remote_gb, or point data.root at a part of it.",
                _MOUNT,
            )
        if needed > (free := shutil.disk_usage(self._folder).free):
            raise DataError(
                f"copying {self._name} takes {_size(needed)} more, and {cache_root()} has {_size(free)} free.",
                f"Set {VARIABLE} to a folder with more room.",
                _MOUNT,
            )

    def _fetch_all(self, objects: list[Object], needed: int) -> None:
        noting, waiting = threading.Lock(), iter(objects)  # each thread takes the next
        with progress("copy", unit="B", unit_scale=True, total=needed) as bar, self._journal.open("a") as journal:

            def fetch() -> None:
                for remote in waiting:
                    for received in self._fetch(remote):
                        with noting:
                            bar.update(received)
                    with noting:
                        print(json.dumps([remote.path, self._entry(remote)]), file=journal, flush=True)

            with ThreadPoolExecutor(_CONNECTIONS) as pool:
                try:
                    for worker in as_completed([pool.submit(fetch) for _ in range(_CONNECTIONS)]):
                        worker.result()
                finally:  # after an error or Ctrl-C, the others stop at their next chunk
                    self._stopping.set()

    def _fetch(self, remote: Object) -> Iterator[int]:
        """Gives the length of each chunk as it arrives. A file gets its name only once it is whole."""
        part, target = self._part_of(remote), self.files / remote.path
        if remote.is_encoded:  # in one request: gcsfs would split a large object into ranges
            retried(lambda: remote.store.get_file(remote.path, str(part), concurrency=1), should_retry)
            yield remote.size
        else:
            yield from self._in_chunks(remote, part)
        target.parent.mkdir(parents=True, exist_ok=True)
        part.replace(target)

    def _in_chunks(self, remote: Object, part: Path) -> Iterator[int]:
        """Unlike `get_file`, this goes on where a killed copy stopped."""
        with part.open("ab") as file:
            while (start := file.tell()) < remote.size:
                if self._stopping.is_set():
                    raise InterruptedError
                yield file.write(retried(functools.partial(_chunk, remote, start), should_retry))
                file.flush()
        if (
            remote.size > _CHUNK
            and Object.of(remote.store, retried(lambda: remote.store.info(remote.path), should_retry)) != remote
        ):
            part.unlink()
            raise _changed(remote)


def _chunk(remote: Object, start: int) -> bytes:
    """The last range reaches past the end, so that an object that has grown is noticed."""
    content: bytes = remote.store.cat_file(remote.path, start=start, end=start + _CHUNK)
    if len(content) != min(_CHUNK, remote.size - start):
        raise _changed(remote)
    return content


def _changed(remote: Object) -> DataError:
    return DataError(f"{remote.path} changed while it was copied.", "Run the command again once it is written.")


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))


def _is_leased(folder: Path, pattern: str) -> bool:
    """The system drops a lease when its process ends, and here the file goes too."""
    for path in folder.glob(pattern):
        try:
            with FileLock(path, timeout=0):
                path.unlink(missing_ok=True)
        except Timeout:
            return True
    return False


def _size(size: float) -> str:
    return str(tqdm.format_sizeof(size, "B"))
