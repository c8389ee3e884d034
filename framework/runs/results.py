"""`validation.csv`: how the best checkpoint did on each validation record."""

import csv
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from framework.core.errors import ConfigError
from framework.index.dataset import DatasetIndex
from framework.io.storage import write_text
from framework.io.tables import to_csv
from framework.runs.curves import write_curves
from framework.runs.records import RECORDS, read_records
from framework.tasks.curves import Curve

NAME = "validation.csv"


@dataclasses.dataclass(frozen=True)
class RecordResults:
    records: np.ndarray
    scores: dict[str, np.ndarray]  # a value for each record. Their mean is the split's score
    curves: Sequence[Curve] = ()  # one for each class, where the task has thresholds
    step: int = 0  # of the weights

    def save(self, folder: Path, index: DatasetIndex) -> None:
        rows = [
            (record, index.names[record], *(f"{values[place]:.9g}" for values in self.scores.values()))
            for record, place in sorted(zip(self.records.tolist(), range(len(self.records)), strict=True))
        ]
        write_text(folder / NAME, to_csv([("index", "record", *self.scores), *rows]))
        if self.curves:
            write_curves(folder, self.step, self.curves)

    @classmethod
    def load(cls, folder: Path) -> "RecordResults | None":
        """None for a run that has not been scored, or is older than this file."""
        if not (folder / NAME).exists():
            return None
        try:
            with (folder / NAME).open(newline="", encoding="utf-8-sig") as file:
                (_, _, *names), *rows = csv.reader(file)
            values = np.array([row[2:] for row in rows], float).reshape(len(rows), len(names))
            return cls(np.array([row[0] for row in rows], int), dict(zip(names, values.T, strict=True)))
        except (ValueError, csv.Error):
            raise _damaged(folder) from None


def scored_records(folder: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """The content hashes of the records that a run was scored on, sorted, and its results in that order.

    Without results they are those of its validation split, before any was dropped.
    """
    results = RecordResults.load(folder)
    if not (folder / RECORDS).exists():
        return [], {}
    hashes = {line["index"]: line["hash"] for line in read_records(folder, "val")}
    if results is None:
        return sorted(hashes.values()), {}
    if not hashes.keys() >= set(results.records.tolist()):
        raise _damaged(folder)
    scored = [hashes[record] for record in results.records.tolist()]
    order = np.argsort(scored, kind="stable")
    return sorted(scored), {name: values[order] for name, values in results.scores.items()}


def _damaged(folder: Path) -> ConfigError:
    return ConfigError(f"{folder / NAME} is damaged.", "Restore it from a copy of the run, or delete it.")
