"""Refusing a model whose draws depend on state that no checkpoint holds. It would resume to other weights."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, InterlockError, first_line
from framework.core.lazy import keras, tf
from framework.engine.isolation import own_keras_session, set_global_seed_generator

_STATEFUL_OPS = ("Random", "TruncatedNormal", "ParameterizedTruncated", "Multinomial", "Rng", "Stateful")
_CALL = "StatefulPartitionedCall"  # only a wrapper: the ops inside it are looked at


def refuse_stateful_draws(what: str, function: Callable[..., Any], *arguments: Any) -> None:
    """Trace `function`, and look at what it drew from."""

    class Tripwire(keras.random.SeedGenerator):
        def next(self, ordered: bool = True) -> Any:
            drawn.append("keras.random without a seed")
            return tf.zeros([2], tf.int64)

    drawn: list[str] = []
    with own_keras_session(0):
        set_global_seed_generator(Tripwire(0))
        before = _host_generators()
        try:
            graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph.as_graph_def()
        except InterlockError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{what} cannot be traced for training: {type(error).__name__}: {_last_cause(error)}",
                "It runs inside a tf.function without AutoGraph: use tf.cond for a branch on a tensor.",
            ) from None
        drawn += [name for name, state in _host_generators().items() if state != before[name]]
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    drawn += [f"the op {node.op} in {node.name}" for node in nodes if _is_stateful(node.op)]
    if drawn:
        raise ConfigError(
            f"{what} draws from a stateful generator ({drawn[0]}), so the run could not be resumed or reproduced.",
            "Use Keras's layers, such as Dropout. In a layer of your own, keep a keras.random.SeedGenerator as an "
            "attribute, and pass it as the seed of keras.random's functions.",
        )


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
