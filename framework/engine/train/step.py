"""The training step: the batch's gradient, and then an update or no change at all.

The device decides. A step that fails there raises a flag in the state, and no later step changes anything until the
host has seen it. So the host may launch steps ahead and read their outcomes late, and still finds the state from just
before the failure.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.core.capabilities import Capability, has_capability
from framework.core.console import say
from framework.core.errors import ConfigError, InterlockError
from framework.core.lazy import Tensor, tf
from framework.core.refused_ops import raise_if_refused
from framework.core.schema import decided
from framework.engine.devices.devices import Devices, is_out_of_memory
from framework.engine.devices.dispatch import called_directly
from framework.engine.devices.replicas import Replicas
from framework.engine.network.dropout import draw_on_the_device
from framework.engine.network.network import ModelState, Network
from framework.engine.network.purity import refuse_stateful_draws
from framework.engine.train.gradients import Gradients, Pass
from framework.engine.train.optimizer import Slots, UpdateRule, update_rule
from framework.engine.train.prefetching import SplitBatch
from framework.pipeline.batch import Batch, model_inputs
from framework.plan.plan import Plan
from framework.plan.settings import TrainSettings

_FIRST_LOSS_SCALE, _GROW_SCALE_EVERY = 2.0**15, 2000


class State(NamedTuple):
    """Everything on the device that a step may change."""

    model: ModelState
    slots: Slots
    average: Tensor
    updates: Tensor
    loss_scale: Tensor
    faulted: Tensor


class Limits(NamedTuple):
    """Beyond these a step counts as diverged, although it is finite."""

    loss: float = math.inf
    weight_norm: float = math.inf


@dataclasses.dataclass(frozen=True)
class Outcome:
    is_valid: bool  # if not, nothing was changed
    updated: bool  # a valid step may still skip its update, to lower the loss scale
    terms: dict[str, float]
    example_losses: np.ndarray
    gradient_norm: float
    rate: float = math.nan
    weight_norm: float = math.nan  # after the update
    error: Exception | None = None  # what the step raised, such as the user's own assertion

    @property
    def loss(self) -> float:
        return float(np.float32(sum(self.terms.values())))


class Report(NamedTuple):
    """What the device says of a step."""

    figures: Tensor  # whether the forward pass was valid and all was finite; rate; two norms
    terms: dict[str, Tensor]


class Arguments(NamedTuple):
    """All that a step takes besides the state."""

    shares: Sequence[dict[str, Any]]
    controls: Tensor


class Launched(NamedTuple):
    """A step whose outcome the host has not read yet."""

    arguments: Arguments
    report: Report | Exception


class TrainStep:
    def __init__(self, plan: Plan, devices: Devices) -> None:
        _refuse_indivisible(plan.train, devices.replicas)
        network = Network(plan.task, plan.seed, devices)
        if plan.runtime.xla == "auto" and not all(layer.supports_jit for layer in [network.model, *network.layers]):
            devices = dataclasses.replace(devices, xla=False)
        if devices.on_gpu and not devices.xla:
            draw_on_the_device(network.layers)
        self.plan, self.network, self.devices, self.replicas = plan, network, devices, Replicas(devices)
        self._scaling = devices.precision == "mixed_float16"
        self.gradients = Gradients(plan, network, devices, self.replicas)
        self._rules = list(map(self._rule_on, devices.names))
        with tf.device(devices.names[0]):
            model = network.initial_state()
            _refuse_stateful_model(plan, network, model)
            self.state = self._fresh(model)
        self._step = tf.function(self._compute, autograph=False, jit_compile=devices.xla and devices.replicas == 1)
        self._call_step = called_directly(self._step)

    @property
    def state(self) -> State:
        """The first device's. Every other holds its equal."""
        return self.states[0]

    @state.setter
    def state(self, state: State) -> None:
        self.states = self.replicas.mirrored(state)

    def _rule_on(self, device: str) -> UpdateRule:
        """A Keras optimizer works in the model's variables, so each device needs a set."""
        network = self.network
        if self.plan.optimizer.keras and device != self.devices.names[0]:
            network = Network(self.plan.task, self.plan.seed, dataclasses.replace(self.devices, names=(device,)))
        with tf.device(device):
            return update_rule(self.plan.optimizer, network.weights, self.plan.model)

    def refuse_stateful_loss(self, specs: Mapping[str, Any]) -> None:
        """`specs` are those of a batch's tensors."""
        inputs = {name: specs[name] for name in ("image", "targets", "weight")}
        refuse_stateful_draws("the loss", lambda inputs: self.gradients.terms(self.state.model, inputs, 1.0)[0], inputs)

    def traced(self, shares: Sequence[dict[str, Any]]) -> Any:
        """The step's graph function. The shares may be specs."""
        return self._step.get_concrete_function(self.states, tuple(shares), tf.TensorSpec([3]))

    def step(self, batch: Batch, rate: float, limits: Limits | None = None) -> Outcome:
        return self.read(self.launch(self.arguments(batch, rate, limits)))

    def arguments(self, batch: Batch, rate: float, limits: Limits | None = None) -> Arguments:
        return Arguments(self.shares(batch), self.controls([rate], limits or Limits())[0])

    def shares(self, batch: Batch) -> tuple[dict[str, Any], ...]:
        if isinstance(batch, SplitBatch):
            return tuple(map(model_inputs, batch.parts))
        return self.replicas.shares(model_inputs(batch))

    def controls(self, rates: Sequence[float], limits: Limits) -> list[Tensor]:
        """For a step at each rate, in one upload."""
        with tf.device(self.devices.names[0]):
            return list(tf.unstack(tf.constant([[rate, *limits] for rate in rates], tf.float32)))

    def launch(self, arguments: Arguments) -> Launched:
        """On a GPU, this returns once the step's kernels are queued."""
        with tf.device(self.devices.names[0]):
            try:
                self.states, report = self._call_step(self.states, *arguments)
            except Exception as error:
                raise_if_refused(error)
                # The other workers would not hear of it.
                if isinstance(error, InterlockError) or is_out_of_memory(error) or self.devices.cluster:
                    raise
                self._set(faulted=True)
                report = error
        return Launched(arguments, report)

    def read(self, launched: Launched, drain: Callable[[], None] = lambda: None) -> Outcome:
        """Read in the order of launching. After a step that did not update, those launched since it are void.

        `drain` must wait for them, since they may not run once the fault flag is lowered.
        """
        if isinstance(launched.report, Exception):
            drain()
            self._set(faulted=False)
            return Outcome(False, False, {}, np.zeros(0, np.float32), math.nan, error=launched.report)
        forward_valid, finite, norm, rate, weight_norm = np.asarray(launched.report.figures).tolist()
        is_valid = updated = bool(forward_valid and finite)
        if not updated:
            drain()
            self._set(faulted=False)
            if forward_valid and self._only_overflowed(launched):
                self._set(loss_scale=float(self.state.loss_scale) / 2)
                is_valid = True
        terms = {name: np.asarray(values) for name, values in launched.report.terms.items()}
        with np.errstate(all="ignore"):
            sums = {name: float(values.sum()) for name, values in terms.items()}
            return Outcome(is_valid, updated, sums, np.sum(list(terms.values()), 0), norm, rate, weight_norm)

    def _only_overflowed(self, launched: Launched) -> bool:
        """In float16 the loss scale may just be too high. Then the same step is finite without it."""
        if float(self.state.loss_scale) <= 1:
            return False
        with tf.device(self.devices.names[0]):
            return bool(self._step(self._with(loss_scale=1.0), *launched.arguments)[1].figures[1])

    def _set(self, **values: float) -> None:
        self.states = self._with(**values)

    def _with(self, **values: float) -> tuple[State, ...]:
        copies = self.replicas.mirrored({name: tf.constant(value) for name, value in values.items()})
        return tuple(state._replace(**copied) for state, copied in zip(self.states, copies, strict=True))

    def _compute(
        self, states: Sequence[State], shares: Sequence[dict[str, Any]], controls: Tensor
    ) -> tuple[tuple[State, ...], Report]:
        """Every device has the same sums, so each reaches the same verdict and update, and no weight is ever sent."""
        models, scales = [state.model for state in states], [state.loss_scale for state in states]
        passes, results = self.replicas.run(self.gradients.whole_batch, models, shares, scales), []
        for device, rule, state, done in zip(self.devices.names, self._rules, states, passes, strict=True):
            with tf.device(device):  # outside `run`, where a Keras optimizer would sum the gradients once more
                results.append(self._guarded_update(rule, state, done, controls))
        return tuple(state for state, _ in results), results[0][1]

    def _guarded_update(self, rule: UpdateRule, state: State, done: Pass, controls: Tensor) -> tuple[State, Report]:
        rate, loss_limit, norm_limit = tf.unstack(controls)
        norm = tf.sqrt(tf.reduce_sum(tf.square(done.gradient)))
        after, rate = self._updated(rule, state, done, norm, rate)

        # Flags and not assertions, which XLA drops. Sums, which keep a NaN where a maximum under XLA does not.
        loss, weights = tf.reduce_sum(tf.add_n(list(done.terms.values()))), after.model.weights
        forward_valid = tf.math.is_finite(loss + tf.reduce_sum(0 * done.model.statistics)) & (loss <= loss_limit)
        norm_limit = tf.maximum(norm_limit, math.sqrt(weights.shape[0]))  # small weights may well grow tenfold
        weight_norm = tf.norm(weights)
        forward_valid &= ~(tf.math.is_finite(norm) & (weight_norm > norm_limit))
        held = [values for values in (after.average, *after.slots.values()) if values.dtype.is_floating]
        finite = tf.math.is_finite(norm + tf.add_n([tf.reduce_sum(tf.cast(values, tf.float32)) for values in held]))
        figures = tf.stack([tf.cast(forward_valid, tf.float32), tf.cast(finite, tf.float32), norm, rate, weight_norm])

        keep, before = forward_valid & finite & ~state.faulted, state._replace(faulted=tf.constant(True))
        if self.devices.on_gpu:  # a branch would make the host wait for the flag
            kept = tf.nest.map_structure(lambda new, old: tf.where(keep, new, old), after, before)
        else:  # and a selection copies the whole state
            kept = tf.cond(keep, lambda: after, lambda: before)
        return kept, Report(figures, done.terms)

    def _updated(self, rule: UpdateRule, state: State, done: Pass, norm: Tensor, rate: Tensor) -> tuple[State, Tensor]:
        settings, gradient, scale, updates = self.plan.optimizer, done.gradient, state.loss_scale, state.updates + 1
        if settings.clip_norm:
            gradient *= settings.clip_norm / tf.maximum(norm, settings.clip_norm)
        count = tf.cast(updates, tf.float32)
        weights, slots, rate = rule.update(state.model.weights, gradient, state.slots, rate, count)
        decay = tf.minimum(settings.average, (1 + count) / (10 + count))  # short runs must forget their start
        average = weights + decay * (state.average - weights)
        if self._scaling:
            scale = tf.where(updates % _GROW_SCALE_EVERY == 0, tf.minimum(2 * scale, 2.0**24), scale)
        return State(done.model._replace(weights=weights), slots, average, updates, scale, state.faulted), rate

    def arrays(self) -> dict[str, np.ndarray]:
        state = self.state
        others = state.slots | {"average": state.average, "updates": state.updates, "loss_scale": state.loss_scale}
        named = {f"optimizer/{name}": np.asarray(values) for name, values in others.items()}
        return self.network.arrays(state.model) | named

    def weight_norm(self) -> float:
        return float(np.linalg.norm(np.asarray(self.state.model.weights, np.float64)))

    def start_from(self, arrays: dict[str, np.ndarray]) -> None:
        """Take a model's weights, with a fresh optimizer."""
        with tf.device(self.devices.names[0]):
            self.state = self._fresh(self.network.state_from(arrays))

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.start_from(arrays)
        fresh, saved = self.state, {name.removeprefix("optimizer/"): values for name, values in arrays.items()}
        if saved["average"].shape != fresh.average.shape:
            raise ConfigError(
                "the checkpoint was made with other layers frozen.", "Start a new run with model.weights=RUN"
            )
        fits = all(name in saved and saved[name].shape == values.shape for name, values in fresh.slots.items())
        if not fits:
            say("optimizer: the checkpoint holds the state of another, so this one starts afresh.")
        with tf.device(self.devices.names[0]):
            self.state = fresh._replace(
                slots={name: tf.constant(saved[name]) for name in fresh.slots} if fits else fresh.slots,
                average=tf.constant(saved["average"]),
                updates=tf.constant(saved["updates"]),
                loss_scale=tf.constant(saved["loss_scale"]) if self._scaling else fresh.loss_scale,
            )

    def _fresh(self, model: ModelState) -> State:
        scale = tf.constant(_FIRST_LOSS_SCALE if self._scaling else 1.0)
        slots = self._rules[0].first_slots(model.weights)
        return State(model, slots, model.weights, tf.constant(0, tf.int64), scale, tf.constant(False))


def _refuse_stateful_model(plan: Plan, network: Network, state: ModelState) -> None:
    problem = plan.task.problem
    if not has_capability(plan.model, Capability.VALID_NETWORK):  # tracing takes seconds
        image = tf.TensorSpec([2, *problem.size, problem.channels])
        refuse_stateful_draws("the model", lambda image: network(state, image, training=True)[0], image)


def _refuse_indivisible(train: TrainSettings, replicas: int) -> None:
    if decided(train.batch_size) % (parts := replicas * train.accumulate):
        raise ConfigError(
            f"train.batch_size={train.batch_size} cannot be divided over {replicas} devices "
            f"and train.accumulate={train.accumulate}.",
            f"Set train.batch_size to a multiple of {parts}.",
        )
