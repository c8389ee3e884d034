"""The forward and backward pass over a batch: in parts, and summed over devices. It changes no state."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from framework.core.errors import ConfigError, InterlockError
from framework.core.lazy import Tensor, onednn_is_on, tf
from framework.engine.devices.devices import Devices
from framework.engine.devices.replicas import Replicas, divided
from framework.engine.network.network import ModelState, Network
from framework.pipeline.batch import take
from framework.pipeline.stage_runner import StageError
from framework.plan.plan import Plan


class Pass(NamedTuple):
    """One forward and backward pass over some examples."""

    gradient: Tensor
    terms: dict[str, Tensor]  # each example's share of the batch's loss
    model: ModelState


def divisor_of(inputs: Mapping[str, Any], summed: Callable[[Tensor], Tensor] = lambda function: function) -> Tensor:
    """Of the global batch, so that the loss is the same however the batch is divided."""
    return tf.maximum(summed(tf.reduce_sum(inputs["targets"]["count"] * inputs["weight"])), 1.0)


class Gradients:
    def __init__(self, plan: Plan, network: Network, devices: Devices, replicas: Replicas) -> None:
        self._plan, self._network, self._replicas = plan, network, replicas
        self._doubles = onednn_is_on() and not devices.on_gpu
        # With several devices XLA compiles each one's pass, and not the collectives between them.
        compiled = tf.function(self.accumulated, autograph=False, jit_compile=True)
        self._own_pass = compiled if devices.xla and replicas.count > 1 else self.accumulated

    def terms(
        self, model: ModelState, inputs: dict[str, Any], divisor: Tensor
    ) -> tuple[dict[str, Tensor], ModelState, Tensor]:
        """The loss terms per example, the state after the pass, and the outputs."""
        outputs, after, penalty = self._network(model, inputs["image"], training=True)
        try:
            terms = self._plan.task.losses(outputs, inputs["targets"], inputs["image"])
        except (ValueError, TypeError, AttributeError) as error:
            if "." not in getattr(self._plan.task, "loss", "") or isinstance(error, InterlockError):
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

    def accumulated(self, model: ModelState, inputs: dict[str, Any], divisor: Tensor, scale: Tensor) -> Pass:
        passes: list[Pass] = []
        for part in divided(inputs, self._plan.train.accumulate):
            with tf.control_dependencies([passes[-1].gradient] if passes else []):  # one part in memory at a time
                passes.append(self._fast_pass(passes[-1].model if passes else model, part, divisor, scale))
        terms = {name: tf.concat([done.terms[name] for done in passes], 0) for name in passes[0].terms}
        return Pass(tf.add_n([done.gradient for done in passes]), terms, passes[-1].model)

    def _fast_pass(self, model: ModelState, inputs: dict[str, Any], divisor: Tensor, scale: Tensor) -> Pass:
        """oneDNN can be a hundred times slower on a batch of one, so that goes with a copy of itself at weight 0."""
        if not self._doubles or inputs["weight"].shape[0] != 1:
            return self.one_pass(model, inputs, divisor, scale)
        pair = take(inputs, np.zeros(2, int)) | {"weight": tf.pad(inputs["weight"], [[0, 1]])}
        done = self.one_pass(model, pair, divisor, scale)
        return done._replace(terms={name: values[:1] for name, values in done.terms.items()})

    def whole_batch(self, before: ModelState, share: dict[str, Any], scale: Tensor) -> Pass:
        """On each device: the pass over its share, and then the sums over all shares."""
        replicas = self._replicas
        done: Pass = self._own_pass(before, share, divisor_of(share, replicas.summed), scale)
        if replicas.count == 1:
            return done
        change = (done.model.statistics - before.statistics) / replicas.count  # a mean would round frozen weights
        spread = {name: replicas.spread(values) for name, values in done.terms.items()}
        gradient, terms, change = replicas.summed((done.gradient, spread, change))
        return Pass(gradient, terms, done.model._replace(statistics=before.statistics + change))
