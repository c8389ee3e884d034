"""Splits that are stated apart from the records' folders: by `data.splits`, by lists of names, or by prefixes."""

import dataclasses
import glob
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from framework.core.errors import DataError, join_truncated
from framework.io.paths import fold, name_under, walk
from framework.io.text import read_lines
from framework.sources.base import Record, Source
from framework.sources.layout.file_kinds import is_image, is_split_list
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.guesses import guess
from framework.sources.layout.split_words import split_named
from framework.sources.layout.vocabulary import SPLIT_PREFIX

UNLISTED = "unlisted"
LIST_SUFFIXES = (".txt", ".list", ".lst")
_PREFIX = re.compile(rf"({'|'.join(sorted(SPLIT_PREFIX))})(?![a-z])[\W_]*([a-z]*)")


def matching(folder: Path, pattern: str, setting: str) -> list[Path]:
    """The files that a name, a folder or a pattern under the root stands for."""
    names = [pattern] if (folder / pattern).exists() else sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if files := [path for name in names for path in walk(folder / name)]:
        return files
    raise DataError(
        f"{setting}: nothing in {folder} matches {pattern}.", "Correct the pattern, or give the folder itself."
    )


def with_splits(source: Source, records: Iterator[Record]) -> Iterable[Record]:
    if not (first := next(records, None)):
        return ()
    records = itertools.chain([first], records)
    if source.record_splits():
        return _as_chosen(source, list(records))
    if not (source.keeps_ledger and is_image(first.name)):
        return records
    lists = [path for path in walk(source.path, LIST_SUFFIXES) if is_split_list(path)]
    lists = [path for path in lists if str(path) not in source.ledger.used]
    if not lists and not _prefix_of(first):
        return records
    whole = list(records)
    return _as_listed(source, whole, lists) or _as_prefixed(whole) or whole


def _moved(records: list[Record], splits: dict[int, str], rest: str | None) -> list[Record]:
    return [
        dataclasses.replace(record, split=splits.get(number, rest or record.split))
        for number, record in enumerate(records)
    ]


class _RecordNames:
    """From a line of a list to the records that it names. Lists carry other machines' paths, or bare stems."""

    def __init__(self, root: Path, records: list[Record]) -> None:
        self._numbers = defaultdict[Path, list[int]](list)
        for number, record in enumerate(records):
            self._numbers[_as_file(record.name)].append(number)
        self._files = FilesByStem([root], self._numbers)

    def find(self, line: str) -> list[int]:
        # A label or a mask's path may follow the name.
        for text in dict.fromkeys([line, re.split(r"[,;\t]", line)[0], line.rsplit(None, 1)[0], line.split()[0]]):
            if files := self._files.sharing_folders(_as_file(text)):
                return [number for file in files for number in self._numbers[file]]
        return []


def _as_file(name: str) -> Path:
    """A bare stem gets a suffix, so that a dot within it is not taken for one."""
    name = fold(name.replace("\\", "/").strip("\"'"))
    return Path(name if is_image(name) or name.endswith((".xml", ".txt", ".json")) else f"{name}.png")


def _as_chosen(source: Source, records: list[Record]) -> list[Record]:
    lookup, splits = _RecordNames(source.folder, records), dict[int, str]()
    by_file = {record.files[0]: number for number, record in enumerate(records) if record.files}
    for split, pattern in source.record_splits().items():
        files = matching(source.folder, pattern, f"data.splits.{split}")
        numbers = [by_file[str(path)] for path in files if str(path) in by_file]
        if not numbers and all(path.suffix.lower() in LIST_SUFFIXES for path in files):
            source.ledger.use(*files)
            numbers = [number for path in files for number in _listed(source, lookup, path)]
        if not numbers:
            raise DataError(
                f"data.splits.{split}: {pattern} names none of the records, which are named like {records[0].name}.",
                "Give a folder or pattern of images, or a text file that lists them.",
            )
        if twice := [number for number in numbers if splits.get(number, split) != split]:
            raise DataError(
                f"data.splits puts {records[twice[0]].name} in both {splits[twice[0]]} and {split}.", "Keep it in one."
            )
        splits |= dict.fromkeys(numbers, split)
    return _moved(records, splits, UNLISTED if "train" in splits.values() else "train")


def _listed(source: Source, lookup: _RecordNames, path: Path) -> list[int]:
    found = {line: lookup.find(line) for line in read_lines(path)}
    if absent := [line for line, numbers in found.items() if not numbers]:
        source.ledger.remark(
            "label_detail_unread",
            f"{len(absent):,} of the {len(found):,} lines of {name_under(source.folder, path)} name no record: "
            + join_truncated(absent, 2),
        )
    return [number for numbers in found.values() for number in numbers]


def _as_listed(source: Source, records: list[Record], lists: list[Path]) -> list[Record] | None:
    lookup, by_folder = _RecordNames(source.folder, records), defaultdict[Path, list[Path]](list)
    for path in lists:
        lines = read_lines(path)
        if str(path) not in source.ledger.used and 2 * sum(bool(lookup.find(line)) for line in lines) > len(lines):
            by_folder[path.parent].append(path)
    splits: dict[int, str] = {}
    obeyed: list[Path] = []
    # VOC keeps one folder of lists for each task. Several years side by side have one each, for other records.
    task = source.contents().task
    for folder in sorted(by_folder, key=lambda folder: (task not in fold(folder.name), len(folder.parts))):
        listed = _of_one_folder(source, lookup, by_folder[folder])
        if listed.keys().isdisjoint(splits):
            splits |= listed
            obeyed += by_folder[folder]
    source.ledger.use(*obeyed)
    present = {record.split for record in records}
    names = join_truncated(name_under(source.folder, path) for path in obeyed)
    if all(records[number].split == split for number, split in splits.items()) and present != {"train"}:
        return None
    if "val" in present or any(records[number].split not in ("train", split) for number, split in splits.items()):
        source.ledger.remark("label_detail_unread", f"the folders decide the splits, and these lists differ: {names}")
        return None
    if not splits or (len(splits) == len(records) and len(set(splits.values())) == 1):
        return None  # a lone split is the training data, whatever its name
    chosen = {_split_of_list(path): name_under(source.folder, path) for path in obeyed}
    chosen = {split: name for split, name in chosen.items() if split in splits.values()}
    guess("data.splits", chosen, f"the records are listed in {names}")
    if "train" in splits.values():
        splits = {number: UNLISTED for number, record in enumerate(records) if record.split == "train"} | splits
    return _moved(records, splits, None)


def _of_one_folder(source: Source, lookup: _RecordNames, lists: list[Path]) -> dict[int, str]:
    """A record in two lists is held out, unless the whole of one list is in the others."""
    members = defaultdict[str, set[int]](set)
    for path in lists:
        members[_split_of_list(path)].update(_listed(source, lookup, path))
    splits = dict.fromkeys(members["train"] or members["trainval"] - members["val"], "train")
    for split in ("val", "test"):
        twice = members[split] & splits.keys()
        is_repeat = twice == members[split] and (split == "test" or len(twice) == len(splits))
        if twice:
            outcome = "so that list is not followed" if is_repeat else f"and count as {split}"
            message = f"{len(twice):,} records of the {split} list are in another list too, {outcome}"
            source.ledger.remark("label_detail_unread", message)
        splits |= {} if is_repeat else dict.fromkeys(members[split], split)
    return splits


def _split_of_list(path: Path) -> str:
    name = fold(path.stem).replace("list", " ")
    return "trainval" if "trainval" in name else split_named(name) or "train"


def _prefix_of(record: Record) -> re.Match[str] | None:
    return _PREFIX.match(fold(PurePosixPath(record.name).stem))


def _as_prefixed(records: list[Record]) -> list[Record] | None:
    prefixes = [prefix for record in records if record.split == "train" and (prefix := _prefix_of(record))]
    splits = [split_named(prefix[1]) or "train" for prefix in prefixes]
    if len(prefixes) < len(records) or "train" not in splits or len(set(splits)) < 2:
        return None
    # In `test_tube_1` and `train_station_2`, the word belongs to the one after it.
    if len({prefix[2] for prefix in prefixes}) == len(set(splits)) == len({prefix.groups() for prefix in prefixes}):
        return None
    patterns = {split: f"**/{prefix[1]}*.*" for split, prefix in zip(splits, prefixes, strict=True)}
    guess("data.splits", patterns, "every file's name starts with a split")
    return _moved(records, dict(enumerate(splits)), None)
