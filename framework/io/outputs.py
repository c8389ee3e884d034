"""Which files Interlock wrote. It replaces no others, and never reads its own as a part of the user's data.

A hidden ledger in each folder lists what was written there, by content, so a file that the user has edited is theirs.
Runs and sweeps rewrite their files all the time. They own fixed names instead, which they claim when they begin.
"""

import dataclasses
import json
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import xxhash

from framework.core.errors import ConfigError, join_truncated

LEDGER = ".interlock-outputs"
SEAL = ".seal"  # marks an entry of the cache
CHECK_FILES = ("check.json", "check.html")
RUN_FILES = (
    *CHECK_FILES,
    *("config.yaml", "manifest.json", "records.jsonl", "seen.npz", "steps.jsonl", "evaluations.jsonl"),
    *("metrics.json", "validation.csv", "curves.npz", "report.html", "ending.json", "mlflow.json", "wandb.json"),
    *("checkpoints", "lineage", "snapshots", "incidents", "replays", "tensorboard"),
)
COMPARISON_FILES = ("compare.json", "compare.csv", "compare.html")
SWEEP_FILES = (
    *COMPARISON_FILES,
    "sweep.json",
    "multirun.yaml",
    "from",
    "job-logs",
    "ablation.json",
    "study.log",
    "probes.json",
    "tune.json",
    "tune.html",
)
_SHARED = "shared\n"  # a ledger's first line, where the user's files were there first
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}


@dataclasses.dataclass(frozen=True)
class _Owner:
    """A kind of folder that owns fixed names. It is known by a word near the start of one of its files."""

    kind: str
    file: str
    word: bytes
    names: tuple[str, ...]

    def is_at(self, folder: Path) -> bool:
        try:
            with (folder / self.file).open("rb") as file:
                return self.word in file.read(512)
        except OSError:
            return False


_RUN = _Owner("run", "manifest.json", b'"data_fingerprint"', RUN_FILES)
_SWEEP = _Owner("sweep", "sweep.json", b'"jobs"', SWEEP_FILES)
_CHECK = _Owner("check", "check.json", b'{\n  "task": ', CHECK_FILES)
_OWNERS = (_RUN, _SWEEP, _CHECK)


class _Ledger:
    """It is only ever appended to, so a reader goes on from where it stopped."""

    def __init__(self) -> None:
        self.is_shared = False
        self.versions = defaultdict[str, dict[str, int]](dict)  # by name: the size of each content written
        self._length, self._last_line = 0, b""

    def catch_up(self, path: Path) -> "_Ledger":
        with path.open("rb") as file:
            file.seek(self._length - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # the folder was deleted, and made anew
                return _Ledger().catch_up(path)
            for line in file:
                if line.endswith(b"\n"):
                    self._enter(line)
        return self

    def _enter(self, line: bytes) -> None:
        self._length, self._last_line = self._length + len(line), line
        self.is_shared |= line == _SHARED.encode()
        try:
            name, size, digest = json.loads(line)
            self.versions[name][digest] = size
        except (ValueError, TypeError):  # a line that cannot be read vouches for no file
            return


_ledgers: dict[Path, _Ledger] = {}
_reading = threading.Lock()


def _ledger_in(folder: Path) -> _Ledger:
    path = folder.absolute() / LEDGER
    with _reading:
        try:
            _ledgers[path] = _ledgers.get(path, _Ledger()).catch_up(path)
        except OSError:
            _ledgers.pop(path, None)
        return _ledgers.get(path, _Ledger())


def claim(paths: Iterable[Path], advice: str = "Choose another --out, or move what is there.") -> None:
    """Refuse now, before anything is written, if one of these outputs would take the place of another's file."""
    clashes = []
    for path in paths:
        owner = _owner_of(path)
        if owner and owner is not _CHECK:
            raise ConfigError(f"{path} is a part of a {owner.kind}, and would be lost. Nothing was written.", advice)
        if not owner:
            clashes += _in_the_way(path)
    _refuse(clashes, advice)


def refuse_foreign(path: Path) -> None:
    """The writer's own check, which also holds for an output that nobody claimed."""
    if not _owner_of(path):
        _refuse(_in_the_way(path), "Move it, or write to another folder.")


def note_written(path: Path, content: Path) -> None:
    """Call it before `content` is moved to `path`: a kill in between then loses nothing."""
    if _owner_of(path):
        return
    ledger = path.parent / LEDGER
    text = json.dumps([path.name, _size_of(content), _digest_of(content)]) + "\n"
    if not ledger.exists() and not all(map(_is_output_folder, _listing(path.parent))):
        text = _SHARED + text
    with ledger.open("a") as file:
        file.write(text)


def users_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a folder holds, without litter or our outputs. A folder of outputs alone was asked for, and shows them."""
    entries = list(_listing(folder))
    outputs = _outputs_among(Path(folder), entries)
    others = [entry for entry in entries if entry.name not in outputs and not _is_output_folder(entry)]
    return others or entries


def _listing(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            yield from (entry for entry in listing if entry.name[0] != "." and entry.name.lower() not in _LITTER)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return


def _outputs_among(folder: Path, entries: Collection[os.DirEntry[str]]) -> set[str]:
    """Going by sizes, since data is listed often and outputs may be large."""
    names, versions = {entry.name for entry in entries}, _ledger_in(folder).versions
    outputs = {name for name in names & versions.keys() if _size_of(folder / name) in versions[name].values()}
    for owner in _OWNERS:
        if owner.file in names and owner.is_at(folder):
            outputs.update(owner.names)
    return outputs


def _is_output_folder(entry: os.DirEntry[str]) -> bool:
    """Whether it holds outputs and nothing else. The user's callbacks may add to a run that has a folder to itself."""
    if not entry.is_dir(follow_symlinks=False):
        return False
    folder = Path(entry.path)
    if os.path.lexists(folder / SEAL):
        return True
    if _RUN.is_at(folder) or _SWEEP.is_at(folder):
        if not _ledger_in(folder).is_shared:
            return True
    elif not (os.path.lexists(folder / LEDGER) or _CHECK.is_at(folder)):
        return _all_of_any(map(_is_output_folder, _readable(folder)))  # which stops at the user's first file
    entries = list(_readable(folder))
    outputs = _outputs_among(folder, entries)
    return _all_of_any(inner.name in outputs or _is_output_folder(inner) for inner in entries)


def _readable(folder: Path) -> Iterator[os.DirEntry[str]]:
    return _listing(folder) if os.access(folder, os.R_OK) else iter(())


def _all_of_any(answers: Iterator[bool]) -> bool:
    return next(answers, False) and all(answers)


def _owner_of(path: Path) -> _Owner | None:
    path = path.parent.resolve() / path.name
    for part in (path, *path.parents):
        for owner in _OWNERS:
            if part.name in owner.names and owner.is_at(part.parent):
                return owner
    return None


def _in_the_way(path: Path) -> list[Path]:
    """The files, at this path or under it, that are not as Interlock wrote them."""
    if not os.path.lexists(path):
        nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        return [] if nearest.is_dir() else [nearest]
    if path.is_symlink():
        return [path]
    versions = _ledger_in(path.parent).versions.get(path.name)
    if versions and _digest_of(path) in versions:
        return []
    if path.is_dir():
        return [clash for inner in sorted(path.iterdir()) if inner.name != LEDGER for clash in _in_the_way(inner)]
    return [path]


def _refuse(clashes: list[Path], advice: str) -> None:
    if clashes:
        listed = join_truncated(dict.fromkeys(clashes), 3)
        raise ConfigError(f"{listed} would be lost: Interlock replaces only what it wrote, and nobody edited.", advice)


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else -1


def _digest_of(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    if path.is_dir():
        for inner in sorted(path.iterdir()):
            hasher.update(os.fsencode(f"{inner.name}/{_digest_of(inner)}/"))
    else:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
    return hasher.hexdigest()
