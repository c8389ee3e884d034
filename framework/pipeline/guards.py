"""The same question asked twice: cheaply in the graph for every example, and in full when the answer was no."""

import dataclasses

import numpy as np

from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range, is_bounded, show, with_slack
from framework.index.pixels import describe_bad_values

_LARGEST = float(np.finfo(np.float32).max)


def within(low: Tensor, high: Tensor, bounds: Range) -> Tensor:
    """False for NaN too, which the minimum and maximum carry through outside XLA."""
    floor, ceiling = with_slack(bounds) if is_bounded(bounds) else (-_LARGEST, _LARGEST)
    return (tf.cast(low, tf.float32) >= floor) & (tf.cast(high, tf.float32) <= ceiling)


def is_valid(example: Example) -> Tensor:
    """A flag to carry as data: assertions are stateful, and would make a deterministic map serial."""
    verdicts = [tf.constant(True)]
    for image in example.images.values():
        if image.dtype.is_floating or image.dtype.min < example.range[0] or image.dtype.max > example.range[1]:
            verdicts.append(within(tf.reduce_min(image), tf.reduce_max(image), example.range))
    for values in (example.boxes, example.label, example.target):
        if values is not None:
            verdicts.append(tf.reduce_all(tf.math.is_finite(values)))
    if example.mask is not None:
        verdicts.append(tf.reduce_min(example.mask) >= IGNORE)
    return tf.reduce_all(verdicts)


@dataclasses.dataclass(frozen=True)
class BadValue:
    field: str
    position: list[int]
    value: float
    message: str

    @property
    def code(self) -> str:
        return "range_exceeded" if np.isfinite(self.value) else "non_finite"


def first_bad_value(example: Example) -> BadValue | None:
    """For an example of NumPy arrays."""
    floor, ceiling = with_slack(example.range)
    mask = None if example.mask is None else np.where(example.mask < IGNORE, np.nan, 0)
    for field, values in {**example.images, "target": example.target, "mask": mask}.items():
        if values is None:
            continue
        bad, reason = ~np.isfinite(values), ""
        if not bad.any() and field in example.images:
            bad, reason = (values < floor) | (values > ceiling), f", outside the declared {show(example.range)}"
        if bad.any():
            position = np.argwhere(bad)[0].tolist()
            return BadValue(field, position, float(values[*position]), describe_bad_values(field, values, bad) + reason)
    for field, values in {"boxes": example.boxes, "label": example.label}.items():
        if values is not None and not np.isfinite(values).all():
            position = np.argwhere(~np.isfinite(values))[0].tolist()
            return BadValue(field, position, float(values[*position]), f"{field}{position} is {values[*position]:g}")
    return None
