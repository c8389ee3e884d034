"""The training step: forward, per-example losses, gradient, and then an update or no change at all."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from framework.core.errors import ConfigError, InterlockError
from framework.core.lazy import Tensor, tf
from framework.core.schema import decided
from framework.engine.devices import Devices
from framework.engine.network import ModelState, Network
from framework.engine.optimizer import Moments, update
from framework.pipeline.batch import Batch
from framework.pipeline.stage_runner import StageError
from framework.plan.plan import Plan
from framework.plan.settings import TrainSettings

_FIRST_LOSS_SCALE, _GROW_SCALE_EVERY = 2.0**15, 2000


class State(NamedTuple):
    """Everything on the device that a step may change."""

    model: ModelState
    moments: Moments
    average: Tensor
    updates: Tensor
    loss_scale: Tensor


class Limits(NamedTuple):
    """Beyond these a step counts as diverged, although it is finite."""

    loss: float = math.inf
    weight_norm: float = math.inf


class Pass(NamedTuple):
    """One forward and backward pass over some examples."""

    gradient: Tensor
    terms: dict[str, Tensor]  # each example's share of the batch's loss
    model: ModelState


@dataclasses.dataclass(frozen=True)
class Outcome:
    is_valid: bool  # if not, nothing was changed
    updated: bool  # a sound step may still skip its update, to lower the loss scale
    terms: dict[str, float]
    example_losses: np.ndarray
    gradient_norm: float

    @property
    def loss(self) -> float:
        return float(np.float32(sum(self.terms.values())))


def model_inputs(batch: Batch) -> dict[str, Any]:
    """A blanked slot shows the model a sound neighbour, at weight 0. Zeros would skew batch norm's statistics."""
    inputs, weight = {name: batch.tensors[name] for name in ("image", "targets")}, batch["weight"]
    if not weight.all():
        inputs = take(inputs, np.where(weight > 0, np.arange(len(weight)), weight.argmax()))
    return {**inputs, "weight": batch.tensors["weight"]}


def take(inputs: dict[str, Any], slots: np.ndarray) -> dict[str, Any]:
    return dict(tf.nest.map_structure(lambda values: tf.gather(values, slots), inputs))


def divisor_of(inputs: dict[str, Any]) -> float:
    """Of the global batch, so that the loss is the same however the batch is divided."""
    return max(float(np.dot(inputs["targets"]["count"].numpy(), inputs["weight"].numpy())), 1.0)


class TrainStep:
    def __init__(self, plan: Plan, devices: Devices) -> None:
        _refuse_indivisible(plan.train, devices.replicas)
        network = Network(plan.task, plan.seed, devices)
        self.plan, self.network, self.devices = plan, network, devices
        self._strategy, self._scaling = devices.strategy(), devices.precision == "mixed_float16"
        self._decayed = network.weights.each([len(shape) > 1 for shape in network.weights.shapes])
        with tf.device(devices.names[0]):
            model = network.initial_state()
            zeros, scale = tf.zeros_like(model.weights), _FIRST_LOSS_SCALE if self._scaling else 1.0
            self.state = State(
                model, Moments(zeros, zeros), model.weights, tf.constant(0, tf.int64), tf.constant(scale)
            )
        self._step = tf.function(self._compute, autograph=False, jit_compile=devices.xla and not self._strategy)
        compiled = tf.function(self._accumulated, autograph=False, jit_compile=True)
        self._replica_pass = compiled if devices.xla else tf.autograph.experimental.do_not_convert(self._accumulated)

    def step(self, batch: Batch, rate: float, limits: Limits | None = None) -> Outcome:
        """The new state is kept only if the device found it finite. Unlike an assertion, that works under XLA."""
        controls = [rate, *(limits or Limits()), divisor_of(batch.tensors)]
        with tf.device(self.devices.names[0]):
            state, verdict, terms = self._step(
                self.state, model_inputs(batch.share or batch), tf.constant(controls, tf.float32)
            )
        forward_valid, finite, norm = verdict.numpy().tolist()
        terms = {name: values.numpy() for name, values in terms.items()}
        # In float16 a gradient that overflows only means that the loss scale is too high.
        rescale = self._scaling and forward_valid and not finite and float(self.state.loss_scale) > 1
        if rescale:
            self.state = self.state._replace(loss_scale=self.state.loss_scale / 2)
        elif forward_valid and finite:
            self.state = state
        with np.errstate(all="ignore"):
            sums = {name: float(values.sum()) for name, values in terms.items()}
            return Outcome(
                bool(rescale or (forward_valid and finite)), not rescale, sums, np.sum(list(terms.values()), 0), norm
            )

    def terms(
        self, model: ModelState, inputs: dict[str, Any], divisor: Tensor
    ) -> tuple[dict[str, Tensor], ModelState, Tensor]:
        """The loss terms per example, the state after the pass, and the outputs."""
        outputs, after, penalty = self.network(model, inputs["image"], training=True)
        try:
            terms = self.plan.task.losses(outputs, inputs["targets"], inputs["image"])
        except (ValueError, TypeError, AttributeError) as error:
            if "." not in getattr(self.plan.task, "loss", "") or isinstance(error, InterlockError):
                raise
            raise ConfigError(
                f"task.loss cannot be built: {StageError('', [], error)}", "It is called as fn(y_true, y_pred)."
            ) from None
        if penalty is not None:
            terms["penalty"] = penalty * inputs["targets"]["count"]
        weight = inputs["weight"]
        return {name: values * weight / divisor for name, values in terms.items()}, after, outputs

    def one_pass(self, model: ModelState, inputs: dict[str, Any], divisor: Tensor, scale: Tensor) -> Pass:
        with tf.GradientTape() as tape:
            tape.watch(model.weights)
            terms, after, _ = self.terms(model, inputs, divisor)
            loss = tf.reduce_sum(tf.add_n(list(terms.values()))) * scale
        return Pass(tape.gradient(loss, model.weights, unconnected_gradients="zero") / scale, terms, after)

    def _accumulated(self, model: ModelState, inputs: dict[str, Any], divisor: Tensor, scale: Tensor) -> Pass:
        passes: list[Pass] = []
        for part in _divided(inputs, self.plan.train.accumulate):
            with tf.control_dependencies([passes[-1].gradient] if passes else []):  # one part in memory at a time
                passes.append(self.one_pass(passes[-1].model if passes else model, part, divisor, scale))
        terms = {name: tf.concat([done.terms[name] for done in passes], 0) for name in passes[0].terms}
        return Pass(tf.add_n([done.gradient for done in passes]), terms, passes[-1].model)

    def _whole_batch(self, state: State, inputs: dict[str, Any], divisor: Tensor) -> Pass:
        strategy = self._strategy
        if not strategy:
            return self._accumulated(state.model, inputs, divisor, state.loss_scale)
        shares = _divided(inputs, len(self.devices.names))
        share = strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group % len(shares)]
        )
        done = strategy.run(self._replica_pass, (state.model, share, divisor, state.loss_scale))
        seeds = tuple(strategy.experimental_local_results(seed)[0] for seed in done.model.seeds)
        statistics = strategy.reduce("mean", done.model.statistics, None)
        terms = {name: strategy.gather(values, 0) for name, values in done.terms.items()}
        return Pass(
            strategy.reduce("sum", done.gradient, None), terms, ModelState(state.model.weights, statistics, seeds)
        )

    def _compute(
        self, state: State, inputs: dict[str, Any], controls: Tensor
    ) -> tuple[State, Tensor, dict[str, Tensor]]:
        settings, (rate, loss_limit, norm_limit, divisor) = self.plan.optimizer, tf.unstack(controls)
        gradient, terms, model = self._whole_batch(state, inputs, divisor)
        norm = tf.sqrt(tf.reduce_sum(tf.square(gradient)))
        if settings.clip_norm:
            gradient *= settings.clip_norm / tf.maximum(norm, settings.clip_norm)
        updates = state.updates + 1
        count = tf.cast(updates, tf.float32)
        weights, moments = update(settings, model.weights, gradient, state.moments, self._decayed, rate, count)
        decay = tf.minimum(settings.average, (1 + count) / (10 + count))  # short runs must forget their start
        scale = state.loss_scale
        if self._scaling:
            scale = tf.where(updates % _GROW_SCALE_EVERY == 0, tf.minimum(2 * scale, 2.0**24), scale)
        after = State(
            model._replace(weights=weights), moments, weights + decay * (state.average - weights), updates, scale
        )

        # Sums, because they keep a NaN where a maximum under XLA does not.
        loss = tf.reduce_sum(tf.add_n(list(terms.values())))
        forward_valid = tf.math.is_finite(loss + tf.reduce_sum(0 * model.statistics)) & (loss <= loss_limit)
        norm_limit = tf.maximum(norm_limit, math.sqrt(weights.shape[0]))  # small weights may well grow tenfold
        forward_valid &= ~(tf.math.is_finite(norm) & (tf.norm(weights) > norm_limit))
        finite = tf.math.is_finite(
            norm + tf.reduce_sum(after.average) + tf.reduce_sum(moments.first) + tf.reduce_sum(moments.second)
        )
        return after, tf.stack([tf.cast(forward_valid, tf.float32), tf.cast(finite, tf.float32), norm]), terms

    def arrays(self) -> dict[str, np.ndarray]:
        state = self.state
        others = {"first": state.moments.first, "second": state.moments.second, "average": state.average}
        others |= {"updates": state.updates, "loss_scale": state.loss_scale}
        return self.network.arrays(state.model) | {
            f"optimizer/{name}": np.asarray(values) for name, values in others.items()
        }

    def weight_norm(self) -> float:
        return float(np.linalg.norm(np.asarray(self.state.model.weights, np.float64)))

    def start_from(self, arrays: dict[str, np.ndarray]) -> None:
        """Take a model's weights, and leave the optimizer fresh."""
        with tf.device(self.devices.names[0]):
            model = self.network.state_from(arrays)
        self.state = self.state._replace(model=model, average=model.weights)

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.start_from(arrays)
        if arrays["optimizer/first"].shape != self.state.average.shape:
            raise ConfigError(
                "the checkpoint was made with other layers frozen.", "Start a new run with model.weights=RUN"
            )
        with tf.device(self.devices.names[0]):
            first, second, average, updates, scale = (
                tf.constant(arrays[f"optimizer/{name}"])
                for name in ("first", "second", "average", "updates", "loss_scale")
            )
            scale = scale if self._scaling else tf.ones_like(scale)
            self.state = State(self.state.model, Moments(first, second), average, updates, scale)


def _refuse_indivisible(train: TrainSettings, replicas: int) -> None:
    if decided(train.batch_size) % (parts := replicas * train.accumulate):
        raise ConfigError(
            f"train.batch_size={train.batch_size} cannot be divided over {replicas} devices "
            f"and train.accumulate={train.accumulate}.",
            f"Set train.batch_size to a multiple of {parts}.",
        )


def _divided(inputs: dict[str, Any], parts: int) -> list[dict[str, Any]]:
    if parts == 1:
        return [inputs]
    columns = [tf.split(values, parts) for values in tf.nest.flatten(inputs)]
    return [tf.nest.pack_sequence_as(inputs, list(row)) for row in zip(*columns, strict=True)]
