"""A Keras model as a pure function of its state. Nothing changes until the step has seen that all is finite."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.core.capabilities import Capability, has_capability
from framework.core.errors import ConfigError, suggest
from framework.core.lazy import Tensor, keras, tf
from framework.engine.devices.devices import Devices
from framework.engine.devices.isolation import own_keras_session
from framework.engine.network.bfloat16 import in_bfloat16
from framework.models.base import Backboned, Model
from framework.tasks import Task


class ModelState(NamedTuple):
    """Flat vectors, so that a norm, a finite check or an update is a few ops and not a few per variable."""

    weights: Tensor
    statistics: Tensor  # batch norm's, and frozen weights
    seeds: tuple[Tensor, ...]  # dropout's


class FlatLayout:
    """Where each of several variables lies in one flat vector."""

    def __init__(self, variables: Sequence[Any], names: dict[int, str]) -> None:
        self.variables = list(variables)
        self.names = [names[id(variable)] for variable in variables]
        self.shapes = [tuple(variable.shape) for variable in variables]
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def split(self, flat: Tensor) -> list[Tensor]:
        parts = tf.split(flat, self.sizes) if self.sizes else []
        return [
            part if len(shape) == 1 else tf.reshape(part, shape) for part, shape in zip(parts, self.shapes, strict=True)
        ]

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        flat = [part if part.shape.rank == 1 else tf.reshape(part, [-1]) for part in parts]
        return tf.concat(flat, 0) if flat else tf.zeros([0])

    def assign(self, flat: Tensor) -> None:
        for variable, part in zip(self.variables, self.split(flat), strict=True):
            variable.assign(part)

    def read(self) -> Tensor:
        return self.join([tf.identity(variable.value) for variable in self.variables])

    def constrained(self, flat: Tensor) -> Tensor:
        """With each variable's Keras constraint applied."""
        constraints = [variable.constraint for variable in self.variables]
        if not any(constraints):
            return flat
        parts = zip(constraints, self.split(flat), strict=True)
        return self.join([constraint(part) if constraint else part for constraint, part in parts])

    def named(self, flat: Tensor) -> dict[str, np.ndarray]:
        parts = np.split(np.asarray(flat), np.cumsum(self.sizes, dtype=int))
        return {name: part.reshape(shape) for name, part, shape in zip(self.names, parts, self.shapes, strict=False)}

    def each(self, values: Sequence[float]) -> np.ndarray:
        """A flat vector from one value per variable."""
        return np.repeat(np.array(values, np.float32), self.sizes)


class Network:
    def __init__(self, task: Task, seed: int, devices: Devices) -> None:
        with own_keras_session(seed, devices.precision), tf.device(devices.names[0]):
            self.model = task.model.build(task.problem)
            _refuse_wrong_output(self.model, task)
        self.layers = [layer for layer in self.model._flatten_layers() if not list(layer._flatten_layers(False))]
        _freeze(self.layers, task.model)
        frozen = [variable for variable in self.model.non_trainable_weights if not variable.name.startswith("moving_")]
        self.frozen_parameters = sum(math.prod(variable.shape) for variable in frozen)
        _refuse_other_dtypes(self.model.trainable_variables)
        if devices.sync_batch_norm:
            for layer in self.norms:
                layer.synchronized = True
        fixed = self.model.non_trainable_variables
        self._names = _unique_names([*self.model.trainable_variables, *fixed])
        _refuse_unknown_rate_groups(list(self._names.values()), task.model)
        self.weights = FlatLayout(self.model.trainable_variables, self._names)
        self.statistics = FlatLayout([variable for variable in fixed if variable.dtype == "float32"], self._names)
        self._seeds = [variable for variable in fixed if variable.dtype != "float32"]
        fuses = isinstance(task.model, Backboned) and task.model.fuse_layers
        self._bfloat16_steps = devices.bfloat16_steps
        in_float32 = devices.precision == "float32" and not devices.bfloat16_steps
        self._folds = fuses and has_capability(task.model, Capability.VALID_NETWORK) and in_float32

    @property
    def norms(self) -> list[Any]:
        return [
            layer for layer in self.layers if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        ]

    def __call__(self, state: ModelState, image: Tensor, training: bool) -> tuple[Any, ModelState, Tensor]:
        """The outputs in float32, the state after the pass, and the sum of the model's own penalties, if any."""
        held = [*self.statistics.variables, *self._seeds]
        values = dict(zip(map(id, held), [*self.statistics.split(state.statistics), *state.seeds], strict=True))
        weights = dict(zip(map(id, self.weights.variables), self.weights.split(state.weights), strict=True))
        # An eager pass is a search for the layer at fault, so it keeps the layers apart.
        model = self._folded if training and self._folds and not tf.executing_eagerly() else self.model
        order = list(map(id, model.non_trainable_variables))
        with in_bfloat16(self.layers if training and self._bfloat16_steps else ()):
            outputs, updated, penalties = model.stateless_call(
                [weights[id(variable)] for variable in model.trainable_variables],
                [values[key] for key in order],
                image,
                training=training,
                return_losses=True,
            )
        values = dict(zip(order, updated, strict=True))
        statistics = self.statistics.join([values[id(variable)] for variable in self.statistics.variables])
        after = ModelState(state.weights, statistics, tuple(values[id(seed)] for seed in self._seeds))
        penalty = tf.add_n([tf.cast(tf.reduce_sum(value), tf.float32) for value in penalties]) if penalties else None
        return tf.nest.map_structure(lambda values: tf.cast(values, tf.float32), outputs), after, penalty

    @functools.cached_property
    def _folded(self) -> Any:
        from framework.engine.network.folding import folded

        with tf.init_scope():
            return folded(self.model)

    def initial_state(self) -> ModelState:
        variables = [*self.weights.variables, *self.statistics.variables, *self._seeds]
        return self.state_from({f"model/{self._names[id(variable)]}": variable.numpy() for variable in variables})

    def assign(self, state: ModelState) -> None:
        """Put a state into the Keras model, for code that looks at the model itself."""
        self.weights.assign(state.weights)
        self.statistics.assign(state.statistics)

    def arrays(self, state: ModelState) -> dict[str, np.ndarray]:
        named = self.weights.named(state.weights) | self.statistics.named(state.statistics)
        named |= {
            self._names[id(seed)]: np.asarray(value) for seed, value in zip(self._seeds, state.seeds, strict=True)
        }
        return {f"model/{name}": values for name, values in named.items()}

    def state_from(self, arrays: dict[str, np.ndarray]) -> ModelState:
        unused = {name for name in arrays if name.startswith("model/")} - {
            f"model/{name}" for name in self._names.values()
        }

        def stored(variable: Any) -> np.ndarray:
            name = f"model/{self._names[id(variable)]}"
            if unused or name not in arrays or arrays[name].shape != tuple(variable.shape):
                raise ConfigError(
                    f"the checkpoint does not fit this model: they differ at {min(unused, default=name)}.",
                    "Leave the model and the classes as the run had them, or start a new run with `train`.",
                )
            return arrays[name]

        def flat(layout: FlatLayout) -> Tensor:
            parts = [stored(variable).ravel() for variable in layout.variables]
            return tf.constant(np.concatenate([np.zeros(0, np.float32), *parts]))

        return ModelState(
            flat(self.weights), flat(self.statistics), tuple(tf.constant(stored(seed)) for seed in self._seeds)
        )


def _freeze(layers: list[Any], model: Model) -> None:
    weighted = [layer for layer in layers if layer.weights]
    frozen = () if model.freeze == "auto" else model.freeze
    for start in frozen:
        chosen = [
            layer
            for layer in weighted
            if (not layer.name.startswith(model.head_layers) if start == "backbone" else layer.name.startswith(start))
        ]
        if not chosen:
            raise ConfigError(
                f"model.freeze: no layer's name starts with {start}.",
                suggest(start, [layer.name for layer in weighted]),
            )
        for layer in chosen:
            layer.trainable = False
    if not any(layer.trainable_weights for layer in layers) and (frozen or not weighted):
        raise ConfigError("the model has no weights left to train.", "Take some layers out of model.freeze.")


def _refuse_unknown_rate_groups(variables: list[str], model: Model) -> None:
    for start in () if model.rate_groups == "auto" else model.rate_groups:
        if start != "backbone" and not any(variable.startswith(start) for variable in variables):
            layers = dict.fromkeys(variable.partition("/")[0] for variable in variables)
            raise ConfigError(f"model.rate_groups: no layer's name starts with {start}.", suggest(start, layers))


def _refuse_other_dtypes(weights: list[Any]) -> None:
    for variable in weights:
        if variable.dtype != "float32":
            raise ConfigError(
                f"the model's weight {variable.path} is {variable.dtype}, and only float32 weights are trained.",
                "Take the dtype off its layer. To compute in 16 bits, set runtime.precision=mixed_bfloat16",
            )


def _unique_names(variables: list[Any]) -> dict[int, str]:
    seen: Counter[str] = Counter()
    names = {}
    for variable in variables:
        seen[variable.path] += 1
        names[id(variable)] = variable.path + (f"#{seen[variable.path]}" if seen[variable.path] > 1 else "")
    return names


def _refuse_wrong_output(model: Any, task: Task) -> None:
    if has_capability(task.model, Capability.VALID_NETWORK):
        return
    shape = (*task.problem.size, task.problem.channels)
    try:
        outputs = model(tf.zeros((2, *shape)), training=False)
    except Exception as error:
        raise ConfigError(f"the model cannot take images of shape {shape}: {error}") from None
    task.check_model(model, tf.nest.map_structure(lambda values: tf.cast(values, tf.float32), outputs))
