"""Each kind of container's own view of itself, which is there even when no source can make sense of it."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, RecordError, first_line
from framework.io.tfrecord_frames import compression_of, read_frames
from framework.io.tfrecord_messages import parse_example, parse_sequences
from framework.sources.auto.candidates import most_counted
from framework.sources.formats.arrays.base import ArraySource
from framework.sources.formats.tfrecords.shards import ShardSource
from framework.workflows.inspection.facts import describe_key, dumped

SAMPLED = 16


def no_such_record(number: int, records: int) -> ConfigError:
    return ConfigError(f"there is no record {number}: there are {records:,}.", "Records are numbered from 0.")


def look_in_shards(source: ShardSource, wanted: int | None) -> dict[str, Any]:
    document: dict[str, Any] = {"complete": True, "problems": []}
    counts: Counter[str] = Counter()
    samples: list[dict[str, Any]] = []
    files, limit = source.files(), max(most_counted(source), (wanted or 0) + 1)
    for path, split in files.items():
        for frame in read_frames(path):
            if counts.total() >= limit:
                document["complete"] = False
                break
            try:
                if frame.problem:
                    raise RecordError(frame.problem)
                if len(samples) < SAMPLED:
                    samples.append(_features(frame.content))
                if counts.total() == wanted:
                    document["record"] = {"name": f"{source.name_of(path)}#{frame.number}"} | {
                        key: dumped(value) for key, value in _features(frame.content).items()
                    }
            except RecordError as error:
                document["problems"].append(f"{source.name_of(path)}#{frame.number}: {error}")
            counts[split] += 1
    if wanted is not None and wanted >= counts.total():
        raise no_such_record(wanted, counts.total())
    keys = sorted({key for sample in samples for key in sample})
    document["keys"] = [describe_key(key, [sample[key] for sample in samples if key in sample]) for key in keys]
    document["compression"] = sorted({compression_of(path) or "none" for path in files})
    return document | {"splits": {split: {"records": number} for split, number in counts.items()}}


def _features(content: bytes) -> dict[str, Any]:
    features: dict[str, Any] = dict(parse_example(content))
    for key, steps in parse_sequences(content).items():
        even = all(isinstance(step, np.ndarray) and len(step) == len(steps[0]) for step in steps)
        features[f"{key} (sequence)"] = (
            np.array(steps) if even else np.array([value for step in steps for value in step], object)
        )
    return dict(sorted(features.items()))


def look_in_arrays(source: ArraySource) -> list[dict[str, Any]]:
    path: Path = next(iter(source.files()))
    try:
        arrays = source.open(path)
        return [_describe_array(name, array) for name, array in arrays.items()]
    except (OSError, ValueError, KeyError, RuntimeError, EOFError) as error:
        raise source.unreadable(path, f"it cannot be opened: {first_line(error)}") from None


def _describe_array(name: str, array: Any) -> dict[str, Any]:
    rows = min(max((1 << 22) // max(math.prod(array.shape[1:]), 1), 1), 10_000)
    entry = describe_key(name, [np.asarray(array[:rows] if array.ndim else array[()])]) | {"shape": list(array.shape)}
    return entry | {key: getattr(array, key) for key in ("chunks", "compression") if getattr(array, key, None)}
