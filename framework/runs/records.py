"""`records.jsonl`: what the data was, so that a change to it can be pinned on its records."""

import dataclasses
import json
from pathlib import Path

from framework.core.errors import join_truncated
from framework.core.storage import replacing
from framework.index.dataset import DatasetIndex


def write_records(path: Path, index: DatasetIndex) -> None:
    with replacing(path) as file:
        for number, name in enumerate(index.names):
            entry = {"index": number, "name": name, "split": index.split_of(number), "hash": _hash(index, number)}
            entry["image"] = f"{index.catalog.pixel_hashes[number]:016x}"
            file.write(json.dumps(entry).encode() + b"\n")


def names_in_split(path: Path, split: str) -> set[str]:
    with path.open() as file:
        return {entry["name"] for entry in map(json.loads, file) if entry["split"] == split}


def trained_twins(path: Path, index: DatasetIndex) -> dict[int, str]:
    """The records whose image the run trained on, under any name, each with that name."""
    with path.open() as file:
        trained = (entry for entry in map(json.loads, file) if entry["split"] == "train")
        names = {
            int(entry.get("image", entry["hash"]), 16): entry["name"] for entry in trained
        }  # old runs lack `image`
    keys = zip(index.catalog.pixel_hashes.tolist(), index.catalog.hashes.tolist(), strict=True)
    return {
        record: name for record, (image, whole) in enumerate(keys) if (name := names.get(image) or names.get(whole))
    }


def _hash(index: DatasetIndex, number: int) -> str:
    return f"{index.catalog.hashes[number]:016x}"


@dataclasses.dataclass(frozen=True)
class DataChanges:
    changed: list[str]
    added: list[str]
    removed: list[str]

    @classmethod
    def since(cls, path: Path, index: DatasetIndex) -> "DataChanges":
        with path.open() as file:
            then = {entry["name"]: entry["hash"] for entry in map(json.loads, file)}
        now = {name: _hash(index, number) for number, name in enumerate(index.names)}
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
