"""`fit` shuffles arrays and keeps no indices, so a guilty example is found again in them by its values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.core.console import plural
from framework.core.errors import join_truncated
from framework.core.lazy import tf
from framework.guard.values import named_fields
from framework.guard.verdict import Verdict

_CHUNK = 1 << 24  # values compared at a time


def with_array_rows(verdict: Verdict, batch: Mapping[str, np.ndarray], given: dict[str, Any], phase: str) -> Verdict:
    """`given` holds the arguments of `fit`. An example that has an identical twin gets no row."""
    held_out = phase == "evaluation" and given.get("validation_data") is not None
    data = given["validation_data"] if held_out else (given.get("x"), given.get("y"))
    if not verdict.examples or not all(
        isinstance(leaf, np.ndarray | tf.Tensor | None) for leaf in tf.nest.flatten(data)
    ):
        return verdict
    arrays = {name: np.asarray(values) for name, values in named_fields(tuple(data)).items() if name in batch}
    found = [_rows_equal_to(arrays, {name: batch[name][row] for name in arrays}) for row in verdict.examples]
    if not arrays or any(len(rows) != 1 for rows in found):
        return verdict
    rows = sorted(int(rows[0]) for rows in found)
    where = f"{plural(len(rows), 'row')} {join_truncated(rows)} of {'validation_data' if held_out else 'x'}"
    return dataclasses.replace(
        verdict, summary=f"{verdict.summary} That is {where}.", details=verdict.details | {"rows": rows}
    )


def _rows_equal_to(arrays: dict[str, np.ndarray], example: dict[str, Any]) -> list[int]:
    matches: set[int] | None = None
    for name, values in arrays.items():
        wanted = np.ravel(example[name])
        if values.dtype.kind not in "fiub" or values[0].size != wanted.size:
            continue
        equal: set[int] = set()
        step = max(_CHUNK // max(wanted.size, 1), 1)
        for start in range(0, len(values), step):
            part = values[start : start + step].reshape(-1, wanted.size).astype(wanted.dtype)
            same = (part == wanted) | (np.isnan(part) & np.isnan(wanted))
            equal |= set((start + np.flatnonzero(same.all(1))).tolist())
        matches = equal if matches is None else matches & equal
    return sorted(matches or ())
