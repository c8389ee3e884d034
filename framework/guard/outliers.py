"""One huge but finite value, such as 9999999 for "missing", can throw the weights so far that they overflow."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framework.guard.values import Fields, file_names
from framework.guard.verdict import Verdict

_LEAP = 100  # times, for the value and for the loss


class PastStep(NamedTuple):
    number: int
    loss: float
    fields: Fields


def outlier_among(steps: Sequence[PastStep]) -> tuple[Verdict, PastStep] | None:
    """It takes both: a value far beyond those of the other batches, and a loss that leapt in that very step.

    The last of `steps` is the one that failed.
    """
    for place, step in enumerate(steps[:-1]):
        if step.number > 1 and not (place and abs(step.loss) > _LEAP * abs(steps[place - 1].loss)):
            continue
        for field, values in step.fields.items():
            # Not the greatest: in a short epoch, the same record comes again.
            others = [_largest(other.fields[field]) for other in steps if other is not step and field in other.fields]
            usual = statistics.median_low(others or [0])
            if 0 < _LEAP * usual < _largest(values):
                return _verdict(step, field, usual), step
        if step.number > 1:
            break  # after the first leap, the weights explain the rest
    return None


def _largest(values: np.ndarray) -> float:
    is_numeric = values.ndim and values.dtype.kind in "fiu"
    return float(np.nanmax(np.abs(np.asarray(values, np.float64)), initial=0)) if is_numeric else 0.0


def _verdict(step: PastStep, field: str, usual: float) -> Verdict:
    values = step.fields[field]
    places = np.argwhere(np.abs(values) > _LEAP * usual)
    position, rows = places[0].tolist(), np.unique(places[:, 0]).tolist()
    value = float(values[*position])
    return Verdict(
        cause="record",
        summary=f"training blew up after step {step.number:,}, whose loss was {step.loss:.3g}. In that batch, "
        f"{field}{position} is {value:g}, where the batches around it mostly reach {usual:.3g}.",
        advice="Correct or clip that value, and start from earlier weights: these have been trained on it.",
        examples=rows,
        records=file_names(step.fields, len(values), rows),
        details={"outlier_step": step.number, "field": field, "position": position, "value": value},
    )
