"""Rate schedules, and update rules as pure functions over flat vectors: ours, and any Keras optimizer."""

import math
from typing import Any, Protocol

import numpy as np

from framework.core.console import warn
from framework.core.lazy import Tensor, keras, tf
from framework.engine.devices.isolation import own_keras_session
from framework.engine.network.network import FlatLayout
from framework.engine.network.purity import refuse_stateful_draws
from framework.engine.train.muon import with_orthogonal_kernels
from framework.models import Model
from framework.plan.keras_parts import make_optimizer, takes_a_rate
from framework.plan.settings import OptimizerSettings
from framework.runs.trust import foreign_code

Slots = dict[str, Tensor]  # an optimizer's state, as a checkpoint names it


def rate_at(settings: OptimizerSettings, step: int, total: int) -> float:
    warmup = settings.warmup * total
    if step < warmup:
        return settings.learning_rate * step / warmup
    done = (step - 1 - warmup) / max(total - warmup, 1) if step > warmup + 1 else 0.0
    shares = {
        "constant": 1.0,
        "cosine": settings.final_rate + (1 - settings.final_rate) * (1 + math.cos(math.pi * done)) / 2,
        "exponential": settings.final_rate**done,
        "stepped": max(((at, share) for at, share in settings.milestones if step > at * total), default=(0, 1.0))[1],
    }
    return float(settings.learning_rate * shares[settings.schedule])


class UpdateRule(Protocol):
    def first_slots(self, weights: Tensor) -> Slots: ...

    def update(
        self, weights: Tensor, gradient: Tensor, slots: Slots, rate: Tensor, count: Tensor
    ) -> tuple[Tensor, Slots, Tensor]:
        """The new weights within their constraints, the new slots, and the rate that was used.

        `count` numbers this update from 1.
        """


def update_rule(settings: OptimizerSettings, layout: FlatLayout, model: Model = Model()) -> UpdateRule:  # noqa: B008
    """The `model` says how fast each variable learns, and which suit Muon."""
    return KerasRule(settings, layout, model) if settings.keras else BuiltInRule(settings, layout, model)


def _rate_multipliers(layout: FlatLayout, model: Model) -> np.ndarray | None:
    """For each weight. None if all are 1."""
    multipliers = [model.rate_of(name) for name in layout.names]
    return None if set(multipliers) <= {1} else layout.each(multipliers)


class BuiltInRule:
    """AdamW, SGD or RMSProp, in a few ops however many variables there are. Muon adds some for each kernel."""

    def __init__(self, settings: OptimizerSettings, layout: FlatLayout, model: Model) -> None:
        self._settings, self._layout, self._model = settings, layout, model
        self._multipliers = _rate_multipliers(layout, model)
        self._decayed = layout.each([len(shape) > 1 for shape in layout.shapes])

    def first_slots(self, weights: Tensor) -> Slots:
        return {"first": tf.zeros_like(weights), "second": tf.zeros_like(weights)}

    def update(
        self, weights: Tensor, gradient: Tensor, slots: Slots, rate: Tensor, count: Tensor
    ) -> tuple[Tensor, Slots, Tensor]:
        settings, first, second = self._settings, slots["first"], slots["second"]
        beta, rho, decay = settings.momentum, settings.square_decay, weights * self._decayed * settings.weight_decay
        if settings.name in ("adamw", "muon"):
            first = beta * first + (1 - beta) * gradient
            second = rho * second + (1 - rho) * tf.square(gradient)
            direction = first / (1 - beta**count) / (tf.sqrt(second / (1 - rho**count)) + settings.epsilon)
            if settings.name == "muon":
                nesterov = beta * first + (1 - beta) * gradient
                direction = with_orthogonal_kernels(direction, nesterov, self._layout, self._model.takes_muon)
            change = rate * (direction + decay)
        else:
            gradient += decay
            if settings.name == "rmsprop":
                second = rho * second + (1 - rho) * tf.square(gradient)
                gradient *= tf.math.rsqrt(second + settings.epsilon)
            change = first = beta * first + rate * gradient
        if self._multipliers is not None:
            change *= self._multipliers
        return self._layout.constrained(weights - change), {"first": first, "second": second}, rate


class KerasRule:
    """A Keras optimizer works only in place. Here its variables and the model's are scratch space, filled from the
    state before each update and read back after it, so an update that is thrown away leaves no trace.
    """

    def __init__(self, settings: OptimizerSettings, layout: FlatLayout, model: Model) -> None:
        self._settings, self._layout = settings, layout
        self._multipliers = _rate_multipliers(layout, model)
        self._optimizer = self._built()
        self._peaks = [] if takes_a_rate(settings.keras or {}) else _rates_inside(self._optimizer)
        if self._peaks:
            warn(
                "optimizer.keras brings its own rates. The schedule scales them, and optimizer.learning_rate is unused."
            )
        if unused := settings.unused_by_keras():
            warn(f"optimizer.keras takes its own arguments, so these have no effect: {', '.join(unused)}.")
        if foreign_code(settings.keras or {}):
            self._refuse_unsaved_state()

    def first_slots(self, weights: Tensor) -> Slots:
        self._layout.assign(weights)  # some optimizers start from a copy of the weights
        return _read(self._built())

    def update(
        self, weights: Tensor, gradient: Tensor, slots: Slots, rate: Tensor, count: Tensor
    ) -> tuple[Tensor, Slots, Tensor]:
        optimizer, layout = self._optimizer, self._layout
        layout.assign(weights)
        for name, group in _groups(optimizer).items():
            group.assign(slots[name])
        if self._peaks:
            share = tf.math.divide_no_nan(rate, float(self._settings.learning_rate))
            for part, peak in self._peaks:
                if isinstance(part.learning_rate, keras.Variable):  # and not a Keras schedule
                    part.learning_rate = peak * share
            rate = tf.cast(self._peaks[0][0].learning_rate, tf.float32)
        elif self._settings.has_keras_schedule:
            rate = tf.cast(optimizer.learning_rate, tf.float32)
        else:
            optimizer.learning_rate = rate
        optimizer.apply(layout.split(gradient), layout.variables)
        updated = layout.read()
        if self._multipliers is not None:  # Keras has one rate, so each weight takes its share of the step
            updated = layout.constrained(weights + (updated - weights) * self._multipliers)
        return updated, _read(optimizer), rate

    def _refuse_unsaved_state(self) -> None:
        weights, slots = self._layout.read(), _read(self._optimizer)
        refuse_stateful_draws(
            "optimizer.keras",
            lambda gradient: self.update(weights, gradient, slots, tf.constant(0.1), tf.constant(1.0))[0],
            tf.TensorSpec.from_tensor(weights),
            saved=[*self._layout.variables, *_variables(self._optimizer)],
        )

    def _built(self) -> Any:
        assert self._settings.keras
        with own_keras_session(0):
            optimizer = make_optimizer(self._settings.keras, self._settings.learning_rate)
            optimizer.build(self._layout.variables)
        return optimizer


def _rates_inside(optimizer: Any) -> list[tuple[Any, float]]:
    """Each optimizer of a `MultiOptimizer`, or else this one, with the rate that it was made with."""
    return [(part, float(part.learning_rate)) for part in getattr(optimizer, "optimizers", [optimizer])]


def _variables(optimizer: Any) -> list[Any]:
    """Keras lists a seed generator's state for a layer, but not for an optimizer."""
    generators = [part for part in vars(optimizer).values() if isinstance(part, keras.random.SeedGenerator)]
    return [*optimizer.variables, *(generator.state for generator in generators)]


def _groups(optimizer: Any) -> dict[str, FlatLayout]:
    """Its variables, in one flat vector for each dtype."""
    variables = _variables(optimizer)
    names = {id(variable): variable.path for variable in variables}
    return {
        f"keras/{type(optimizer).__name__}/{dtype}": FlatLayout([one for one in variables if one.dtype == dtype], names)
        for dtype in sorted({variable.dtype for variable in variables})
    }


def _read(optimizer: Any) -> Slots:
    return {name: group.read() for name, group in _groups(optimizer).items()}
