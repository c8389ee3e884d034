"""Refusing a model, loss or optimizer with state that no checkpoint holds. It would resume to other weights."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, InterlockError, first_line, join_truncated
from framework.core.lazy import keras, tf
from framework.engine.devices.isolation import own_keras_session, set_global_seed_generator

_STATEFUL_OPS = ("Random", "TruncatedNormal", "ParameterizedTruncated", "Multinomial", "Rng", "Stateful")
_CALL = "StatefulPartitionedCall"  # only a wrapper: the ops inside it are looked at
_WRITING_OPS = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "ResourceScatter")


def refuse_stateful_draws(what: str, function: Callable[..., Any], *specs: Any, saved: Sequence[Any] = ()) -> None:
    """Trace `function`, and look at what it drew from. It may change only the Keras variables that are `saved`."""

    class Tripwire(keras.random.SeedGenerator):
        def next(self, ordered: bool = True) -> Any:
            drawn.append("keras.random without a seed")
            return tf.zeros([2], tf.int64)

    drawn: list[str] = []
    with own_keras_session(0):
        set_global_seed_generator(Tripwire(0))
        before = _host_generators()
        try:
            traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        except InterlockError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{what} cannot be traced for training: {type(error).__name__}: {_last_cause(error)}",
                "It runs inside a tf.function without AutoGraph: use tf.cond for a branch on a tensor.",
            ) from None
        drawn += [name for name, state in _host_generators().items() if state != before[name]]
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    drawn += [f"the op {node.op} in {node.name}" for node in nodes if _is_stateful(node.op)]
    held = {id(variable.value) for variable in saved}
    unsaved = [variable.name.removesuffix(":0") for variable in traced.variables if id(variable) not in held]
    drawn += [f"{name}, which no layer holds" for name in unsaved if "seed_generator" in name]
    if not drawn and any("PyFunc" in node.op for node in nodes) and not _repeats(traced, specs):
        drawn.append("a Python function that gives another result each time")
    if drawn:
        raise ConfigError(
            f"{what} draws from a stateful generator ({drawn[0]}), so the run could not be resumed or reproduced.",
            "Use Keras's layers, such as Dropout. In a layer or optimizer of your own, keep a "
            "keras.random.SeedGenerator as an attribute, and pass it as the seed of keras.random's functions.",
        )
    if unsaved and any(node.op.startswith(_WRITING_OPS) for node in nodes):
        raise ConfigError(
            f"{what} changes a variable that no checkpoint would hold ({join_truncated(unsaved)}), so the run could "
            "not be resumed.",
            "Make it with self.add_weight(..., trainable=False) in a layer, or self.add_variable in an optimizer.",
        )


def _repeats(traced: Any, specs: Any) -> bool:
    """A graph does not show what Python does inside it, so this takes two calls."""
    inputs = tf.nest.map_structure(lambda spec: tf.ones([side or 2 for side in spec.shape], spec.dtype), specs)
    try:
        first, second = (tf.nest.flatten(traced(*inputs)) for _ in range(2))
    except tf.errors.OpError:  # it will not take these inputs, which proves nothing
        return True
    return all(one.numpy().tobytes() == other.numpy().tobytes() for one, other in zip(first, second, strict=True))


def _is_stateful(op: str) -> bool:
    return op.startswith(_STATEFUL_OPS) and op != _CALL


def _host_generators() -> dict[str, Any]:
    """A draw from these happens once, while the step is traced."""
    numpy: Any = np.random.get_state()
    return {"Python's random": random.getstate(), "numpy.random": (numpy[1].tobytes(), *numpy[2:])}


def _last_cause(error: Exception) -> str:
    """Keras puts its own heading above the message of a layer that fails."""
    bold = str(error).rpartition("\x1b[1m")[2]
    return first_line(Exception(bold.partition("\x1b[0m")[0]))
