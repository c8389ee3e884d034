"""A user's model held against the pixels that it is said to take."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.core.lazy import keras
from framework.core.ranges import BYTE, Range, is_bounded, show, span
from framework.index.dataset import DatasetIndex


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelRescales(Check):
    """A model that scales 8-bit levels itself, and is given pixels that were scaled already."""

    advice = "Set 'model.input_range=[0,255]', or take the rescaling out of the model."
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return iter(())  # the records alone cannot show it; `judge` is called once the model is built

    def judge(self, model: Any, shape: tuple[int, ...], declared: Range) -> Iterator[Fault]:
        """By what reaches its first weights, so that a layer, an op and `preprocess_input` are all seen."""
        if not is_bounded(declared) or span(declared) > 16:
            return
        given, levels = (_first_weighted_input(model, shape, bounds) for bounds in (declared, BYTE))
        if given and levels and _is_flat(*given[1:]) and not _is_flat(*levels[1:]):
            name, black, white = given
            yield Fault(
                f"the model rescales its input, so it needs pixels in [0, 255], but model.input_range is "
                f"{show(declared)}: black and white reach {name} as {black.mean():.3g} and {white.mean():.3g}"
            )


def _is_flat(black: np.ndarray, white: np.ndarray) -> bool:
    return bool(abs(white - black).max() < 0.05 * max(1, abs(black).max()))


class _Reached(BaseException):
    """Ends the pass. Keras would wrap an `Exception` in one of its own."""


def _first_weighted_input(model: Any, shape: tuple[int, ...], ends: Range) -> tuple[str, np.ndarray, np.ndarray] | None:
    """The first layer with a kernel or a scale to learn, and what it gets for a black and a white image."""
    with contextlib.suppress(Exception):  # as below
        if not model.built:
            model(np.zeros((2, *shape), np.float32))
    layers = [
        layer
        for layer in model._flatten_layers(include_self=False)
        if not layer._layers and layer.weights and not isinstance(layer, keras.layers.Normalization)
    ]

    def stop_at(name: str) -> Any:
        def call(inputs: Any = None, *_: Any, **__: Any) -> None:
            raise _Reached(name, inputs)

        return call

    calls = [layer.call for layer in layers]
    try:
        for layer in layers:
            layer.call = stop_at(layer.name)
        model(np.stack([np.full(shape, end, np.float32) for end in ends]), training=False)
    except _Reached as reached:
        name, inputs = reached.args
        arriving = np.asarray(keras.tree.flatten(inputs)[0], np.float32)
        return (name, arriving[0], arriving[1]) if arriving.shape[:1] == (2,) else None
    except Exception:  # the step will meet it too, and can say much more about it
        return None
    finally:
        for layer, call in zip(layers, calls, strict=True):
            layer.call = call
    return None
