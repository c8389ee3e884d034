"""Each record's loss over training, from `steps.jsonl`. A wrong label resists for a while before it is memorised."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework.index.dataset import DatasetIndex
from framework.runs.records import read_records, record_hash
from framework.runs.run import Run

_LEAST_WEIGHT = 1e-30
_STRETCH = 512  # examples in a row, which met much the same model


def training_entries(run: Run) -> dict[tuple[str, str], int]:
    """The run's number for each record that it trained on, by name and hash."""
    excluded = run.config["data"].get("exclude")
    excluded = set(excluded) if isinstance(excluded, list) else set()
    trained = read_records(run.folder, "train")
    return {(line["name"], line["hash"]): line["index"] for line in trained if line["name"] not in excluded}


def trained_records(run: Run, index: DatasetIndex) -> dict[int, int]:
    """From each record of the index that the run trained on, with the labels that it has now, to its number there."""
    then = training_entries(run)
    keys = ((name, record_hash(index, record)) for record, name in enumerate(index.names))
    return {record: then[key] for record, key in enumerate(keys) if key in then}


def excess_losses(run: Run, records: int) -> np.ndarray:
    """By the run's numbers, how far each record's loss lay above the usual one. NaN for one that has no losses.

    A stretch of training counts by how far its worst losses stand out, so it counts little once all is memorised.
    """
    sums, weights = np.zeros(records), np.zeros(records)
    for seen, losses in _stretches(run):
        known, excess = seen < records, losses - np.median(losses)
        weight = np.mean(excess.clip(0) ** 2) + _LEAST_WEIGHT
        np.add.at(sums, seen[known], weight * excess[known])
        np.add.at(weights, seen[known], weight)
    return np.divide(sums, weights, out=np.full(records, np.nan), where=weights > 0)


def _stretches(run: Run) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    first, pairs = _first_step_on_its_data(run), list[tuple[int, float]]()
    for line in run.steps:
        if line["step"] >= first and "example_losses" in line:
            blanked = line.get("blanked", ())
            pairs += [
                pair for pair in zip(line["records"], line["example_losses"], strict=True) if pair[0] not in blanked
            ]
        if len(pairs) >= _STRETCH:
            yield _columns(pairs)
            pairs = []
    if pairs:
        yield _columns(pairs)


def _columns(pairs: list[tuple[int, float]]) -> tuple[np.ndarray, np.ndarray]:
    records, losses = zip(*pairs, strict=True)
    return np.array(records), np.array(losses, float)


def _first_step_on_its_data(run: Run) -> int:
    """A fork keeps its parent's lines, whose numbers mean other records if the data changed in between."""
    if "parent" not in run.manifest:
        return 1
    origin = run.manifest["parent"]
    parent = Run(Path(origin["run"]))
    is_same = (
        parent.exists
        and parent.folder != run.folder.resolve()
        and parent.manifest["data_fingerprint"] == run.manifest["data_fingerprint"]
    )
    return min(_first_step_on_its_data(parent), origin["step"] + 1) if is_same else origin["step"] + 1
