"""The same question asked twice: cheaply in the graph for every example, and in full when the answer was no."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range, is_bounded, show, with_slack
from framework.fields import Rule, fields_of
from framework.index.pixels.scan import describe_bad_values

_LARGEST = float(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True)
class BadValue:
    field: str
    position: list[int]
    value: float
    message: str
    code: str  # of the check that speaks for such faults


def within(low: Tensor, high: Tensor, bounds: Range) -> Tensor:
    """False for NaN too, which the minimum and maximum carry through outside XLA."""
    floor, ceiling = with_slack(bounds) if is_bounded(bounds) else (-_LARGEST, _LARGEST)
    return (tf.cast(low, tf.float32) >= floor) & (tf.cast(high, tf.float32) <= ceiling)


def is_valid(example: Example, made_from: Sequence[Example] = ()) -> Tensor:
    """A flag to carry as data: assertions are stateful, and would make a deterministic map serial.

    `made_from` is what a user's stage was given. Its labels are then held to every rule that those met.
    """
    verdicts = [tf.constant(True)]
    for image in example.images.values():
        if image.dtype.is_floating or image.dtype.min < example.range[0] or image.dtype.max > example.range[1]:
            verdicts.append(within(tf.reduce_min(image), tf.reduce_max(image), example.range))
    verdicts += [~breached for _, breached in _breaches(example, made_from)]
    return tf.reduce_all(verdicts)


def first_bad_value(example: Example, made_from: Sequence[Example] = ()) -> BadValue | None:
    """Why `is_valid` is false, for an example of NumPy arrays."""
    floor, ceiling = with_slack(example.range)
    for name, image in example.images.items():
        bad, reason, code = ~np.isfinite(image), "", "non_finite"
        if not bad.any():
            bad, code = (image < floor) | (image > ceiling), "range_exceeded"
            reason = f", outside the declared {show(example.range)}"
        if bad.any():
            position = np.argwhere(bad)[0].tolist()
            return BadValue(
                name, position, float(image[*position]), describe_bad_values(name, image, bad) + reason, code
            )
    return next((_explained(rule) for rule, breached in _breaches(example, made_from) if breached), None)


def _breaches(example: Example, made_from: Sequence[Example]) -> Iterator[tuple[Rule, Tensor]]:
    """A fault that was there before, such as a box that the user let leave its image, is not the stage's."""
    for field in fields_of(example):
        given = [field.rules(source) for source in made_from if field.name in source.labels]
        for rule, *earlier in zip(field.rules(example), *given, strict=True):
            if rule.as_read:
                yield rule, tf.reduce_any(rule.broken)
            elif earlier:
                yield rule, tf.reduce_any(rule.broken) & ~tf.reduce_any([tf.reduce_any(one.broken) for one in earlier])


def _explained(rule: Rule) -> BadValue:
    values, broken = np.asarray(rule.values), np.asarray(rule.broken)
    position = np.argwhere(broken)[0].tolist()
    found = np.ravel(values[*position]).astype(float)
    if values.ndim == broken.ndim == 3:
        message = describe_bad_values(rule.key, values, broken)
    else:
        shown = ", ".join(f"{value:g}" for value in found)
        message = f"{rule.key}{position or ''} is {shown if len(found) == 1 else f'({shown})'}"
    code = "stage_breaks_labels" if np.isfinite(found).all() else "non_finite"
    return BadValue(rule.key, position, float(found[0]), ", ".join(filter(None, [message, rule.reason])), code)
