"""`records.jsonl`: what the data was, so that a change to it can be pinned on its records."""

import dataclasses
import json
from pathlib import Path

from framework.core.errors import some
from framework.core.storage import replacing
from framework.survey.survey import Survey


def write_records(path: Path, survey: Survey) -> None:
    with replacing(path) as file:
        for index, name in enumerate(survey.names):
            entry = {"index": index, "name": name, "split": survey.split_of(index), "hash": _hash(survey, index)}
            file.write(json.dumps(entry).encode() + b"\n")


def _hash(survey: Survey, index: int) -> str:
    return f"{survey.catalog.hashes[index]:016x}"


@dataclasses.dataclass(frozen=True)
class DataChanges:
    changed: list[str]
    added: list[str]
    removed: list[str]

    @classmethod
    def since(cls, path: Path, survey: Survey) -> "DataChanges":
        with path.open() as file:
            then = {entry["name"]: entry["hash"] for entry in map(json.loads, file)}
        now = {name: _hash(survey, index) for index, name in enumerate(survey.names)}
        changed = [name for name in now if then.get(name, now[name]) != now[name]]
        return cls(changed, [name for name in now if name not in then], [name for name in then if name not in now])

    @property
    def names(self) -> list[str]:
        return [*self.changed, *self.added, *self.removed]

    def __str__(self) -> str:
        parts = [f"{len(names):,} {how} ({some(names)})" for how, names in dataclasses.asdict(self).items() if names]
        return "; ".join(parts) or "the same records stand in another order or split"
