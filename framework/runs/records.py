"""`records.jsonl`: what the data was, so that a change to it can be pinned on its records."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from framework.core.errors import ConfigError, join_truncated
from framework.index.dataset import DatasetIndex
from framework.io.storage import replacing

RECORDS = "records.jsonl"


class RecordLine(TypedDict):
    index: int
    name: str
    split: str
    hash: str  # of its pixels and labels
    image: NotRequired[str]  # of its pixels alone. Older runs lack it


def write_records(folder: Path, index: DatasetIndex) -> None:
    """Each `RecordLine` is spelt out here, since `json.dumps` of each would take most of a large set's start."""
    splits, catalog = list(map(json.dumps, index.split_names)), index.catalog
    columns = index.names, index.splits.tolist(), catalog.hashes.data, catalog.pixel_hashes.data
    with replacing(folder / RECORDS) as file:
        for number, (name, split, whole, image) in enumerate(zip(*columns, strict=True)):
            file.write(
                f'{{"index": {number}, "name": {json.dumps(name)}, "split": {splits[split]}, '
                f'"hash": "{whole:016x}", "image": "{image:016x}"}}\n'.encode()
            )


def read_records(folder: Path, split: str | None = None) -> Iterator[RecordLine]:
    try:
        with (folder / RECORDS).open() as file:
            yield from (line for line in map(json.loads, file) if split in (None, line["split"]))
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{folder / RECORDS} is damaged.", "Restore it from a copy of the run.") from None


def record_hash(index: DatasetIndex, number: int) -> str:
    return f"{index.catalog.hashes[number]:016x}"


@dataclasses.dataclass(frozen=True)
class DataChanges:
    changed: list[str]
    added: list[str]
    removed: list[str]

    @classmethod
    def since(cls, folder: Path, index: DatasetIndex) -> "DataChanges":
        then = {line["name"]: line["hash"] for line in read_records(folder)}
        now = {name: record_hash(index, number) for number, name in enumerate(index.names)}
        changed = [name for name in now if then.get(name, now[name]) != now[name]]
        return cls(changed, [name for name in now if name not in then], [name for name in then if name not in now])

    @property
    def names(self) -> list[str]:
        return [*self.changed, *self.added, *self.removed]

    def __str__(self) -> str:
        parts = [
            f"{len(names):,} {how} ({join_truncated(names)})"
            for how, names in dataclasses.asdict(self).items()
            if names
        ]
        return "; ".join(parts) or "the same records stand in another order or split"
