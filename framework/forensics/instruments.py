"""Heavy instruments: the model run eagerly, where no fusion can hide a NaN, with a check after every layer."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.engine.network import ModelState, Network
from framework.engine.step import TrainStep, divisor_of
from framework.forensics.incident import Cause


@dataclasses.dataclass(frozen=True)
class Site:
    """Where a pass first went wrong."""

    cause: Cause
    name: str
    slots: list[int]  # the examples that show it there; a gradient does not tell

    def __str__(self) -> str:
        phrases = {"layer": "the output of layer", "loss": "the loss term", "gradient": "the gradient of"}
        return f"{phrases[self.cause]} {self.name}"


def _bad_slots(values: Tensor) -> list[int]:
    finite = np.isfinite(np.asarray(tf.cast(values, tf.float32)))
    return list(np.flatnonzero(~np.atleast_1d(finite).reshape(len(np.atleast_1d(finite)), -1).all(1)).tolist())


@contextlib.contextmanager
def watching_layers(network: Network) -> Iterator[list[Site]]:
    """Yields a list that gets the first layer whose output is not finite."""
    sites: list[Site] = []

    def watched(layer: Any) -> Callable[..., Any]:
        call = layer.call

        def checked(*arguments: Any, **options: Any) -> Any:
            outputs = call(*arguments, **options)
            for values in [] if sites else tf.nest.flatten(outputs):
                try:
                    if tf.is_tensor(values) and values.dtype.is_floating:
                        tf.debugging.check_numerics(values, layer.name)
                except tf.errors.InvalidArgumentError:
                    sites.append(Site("layer", layer.name, _bad_slots(values)))
            return outputs

        return checked

    originals = [(layer, layer.call) for layer in network.layers]
    for layer, _ in originals:
        layer.call = watched(layer)
    try:
        yield sites
    finally:
        for layer, call in originals:
            layer.call = call


def locate_fault(train_step: TrainStep, model: ModelState, inputs: dict[str, Any]) -> Site | None:
    network = train_step.network
    with watching_layers(network) as sites:
        done = train_step.one_pass(model, inputs, divisor_of(inputs), tf.constant(1.0))
    if sites:
        return sites[0]
    for name, values in network.statistics.named(done.model.statistics).items():
        if not np.isfinite(values).all():
            return Site("layer", name.rpartition("/")[0], [])
    for name, values in done.terms.items():
        if slots := _bad_slots(values):
            return Site("loss", name, slots)
    # Gradients flow backwards, so the last variable that has a bad one is nearest to the origin.
    with np.errstate(over="ignore"):
        for name, values in reversed(network.weights.named(done.gradient).items()):
            if not np.isfinite(np.square(values).sum()):
                return Site("gradient", name, [])
    return None


def guilty_slots(fails: Callable[[np.ndarray], bool], slots: list[int]) -> list[int]:
    """The examples that fail by themselves, provided that the rest are sound together."""

    def alone(group: list[int]) -> list[int]:
        if not fails(np.resize(group, max(len(group), 2))):
            return []
        half = len(group) // 2
        return alone(group[:half]) + alone(group[half:]) if half else group

    guilty = alone(slots)
    rest = [slot for slot in slots if slot not in guilty]
    return guilty if rest and not fails(np.resize(rest, max(len(rest), 2))) else []
