"""The faults that never give a NaN. Each is a warning, and is given only on clear evidence."""

import collections
import dataclasses
import math
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from framework.core.console import plural
from framework.core.errors import join_truncated
from framework.core.lazy import Tensor, tf
from framework.guard.places import place_of
from framework.guard.watching import as_array, seeing_ops

FEWEST_STEPS, FEWEST_STEPS_FOR_CHANCE = 10, 50
FEWEST_EXAMPLES, MOST_EXAMPLES = 16, 128
# For each activation, which of its outputs pass no gradient.
_STUCK: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Relu": lambda values: values == 0,
    "Relu6": lambda values: (values == 0) | (values == 6),
    "Sigmoid": lambda values: np.abs(values - 0.5) > 0.498,
    "Tanh": lambda values: np.abs(values) > 0.998,
}
_STUCK_SHARE = 0.98
_SHUFFLES = 6
_LEAST_GAIN = 0.001  # of the loss. Where most frames are empty, a good model gains little


@dataclasses.dataclass(frozen=True)
class Symptom:
    code: str
    message: str
    subject: str = ""  # a finding is told once for each code and subject


def zero_terms(names: Iterable[str], steps: int) -> list[Symptom]:
    advice = "Nothing is learnt from it: look at its weight, and at whether any label reaches it."
    return [
        Symptom("loss_term_zero", f"the loss term {name} has been 0 in all {steps:,} steps. {advice}", name)
        for name in names
    ]


def stuck_layers(forward: Callable[[], Sequence[Tensor]]) -> list[Symptom]:
    """`forward` runs the model on some examples. Its outputs may be as sure of themselves as they like."""
    seen: list[tuple[str, str, int, np.ndarray]] = []

    def see(op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        # Gates on pooled features, as in squeeze-and-excitation, are often shut in a healthy network.
        if op in _STUCK and outputs[0].shape.rank > 1 and outputs[0].shape[1:-1] != [1, 1]:
            place, stuck = place_of(traceback.walk_stack(sys._getframe())), _STUCK[op](_sample(outputs[0]))
            if place.kind == "layer":
                seen.append(
                    (str(place.name), op, id(outputs[0]), stuck.reshape(-1, stuck.shape[-1]).mean(0, np.float32))
                )
                kept.append(outputs[0] if op in ("Sigmoid", "Tanh") else None)

    kept: list[Tensor] = []  # so that no id is used again
    with seeing_ops(see):
        outputs = forward()
    last = {(name, op) for name, op, identity, _ in seen if identity in map(id, outputs) and "Relu" not in op}
    shares = collections.defaultdict(list)
    for name, op, _, share in seen:
        shares[name, op].append(share)
    dead, saturated = [], []
    for name, op in (key for key in shares if key not in last):
        units = np.concatenate(shares[name, op])
        if "Relu" in op and np.mean(units == 1) >= _STUCK_SHARE:
            dead.append(name)
        elif "Relu" not in op and units.mean() >= _STUCK_SHARE:
            saturated.append(name)
    told = [
        ("dead_layer", dead, "dead: nearly every unit is stuck for every example. Lower the rate, or check the biases"),
        ("saturated_layer", saturated, "saturated: nearly every output is at a limit. Scale its inputs down"),
    ]
    return [
        Symptom(code, f"{plural(len(names), 'layer')} {join_truncated(names)} {'are' if names[1:] else 'is'} {text}.")
        for code, names, text in told
        if names
    ]


def _sample(activations: Tensor) -> np.ndarray:
    """Of a large feature map, every third row and column."""
    is_large = activations.shape.rank == 4 and min(activations.shape[1:3]) >= 12
    return as_array(activations[:, ::3, ::3] if is_large else activations)


def modes_disagree(training: float, in_inference: Callable[[], float], first: float) -> list[Symptom]:
    """From the losses of the same examples in both modes, and the loss that the run began with."""
    has_learnt = 0 <= training < first / 2  # before that, batch norm's statistics are bound to trail
    if not has_learnt or (inference := in_inference()) <= max(3 * training, training + first / 2):
        return []
    message = (
        f"training and inference modes disagree: the same examples have a loss of {training:.3g} in one and "
        f"{inference:.3g} in the other. Look at layers that read `training`, and at batch norm's momentum and batch."
    )
    return [Symptom("modes_disagree", message)]


def labels_differ(labels: Any) -> bool:
    """Examples whose labels are all the same, as in a sorted set, can show nothing about chance."""
    return any(np.any(np.asarray(values) != np.asarray(values)[:1]) for values in tf.nest.flatten(labels))


def no_better_than_chance(groups: Iterable[tuple[int, Callable[[np.ndarray], float]]], what: str) -> list[Symptom]:
    """A permutation test: a model that knows anything does worse when its outputs meet other examples' labels.

    Each group gives its size, and its loss as a function of the order that the labels are put in.
    """
    random = np.random.RandomState(0)
    examples, true_loss, shuffled, variance = 0, 0.0, 0.0, 0.0
    for size, loss_of in groups:
        losses = [loss_of(random.permutation(size)) for _ in range(_SHUFFLES)]
        examples += size
        true_loss += loss_of(np.arange(size))
        shuffled += float(np.mean(losses))
        variance += float(np.var(losses, ddof=1))
        if shuffled - true_loss > max(4 * math.sqrt(variance), _LEAST_GAIN * abs(shuffled)):
            return []
    gain = shuffled - true_loss
    is_clear = gain > max(2 * math.sqrt(variance), _LEAST_GAIN * abs(shuffled)) or gain > abs(shuffled) / 4
    if examples < FEWEST_EXAMPLES or is_clear or not math.isfinite(gain):
        return []
    message = (
        f"the model is no better than chance: on {examples} {what} examples, shuffling the labels leaves its loss "
        "about the same. Check that labels belong to their inputs, and the learning rate."
    )
    return [Symptom("no_better_than_chance", message)]
