"""TensorFlow and Keras keep settings for the whole process. We borrow them, and give them back as they were.

Neither has a public way to read them all, so this file reaches into their internals.
"""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.core.lazy import import_quietly, keras, tf


@contextlib.contextmanager
def own_keras_session(seed: int, precision: str = "float32") -> Iterator[None]:
    """Inside, first weights and the numbers of unnamed layers depend on the seed alone, in any process."""
    session = vars(_keras_state().GLOBAL_STATE_TRACKER)
    eager = import_quietly("tensorflow.python.eager.context").context()
    theirs, python, numpy = dict(session), random.getstate(), np.random.get_state()
    tf_seed, tf_rng = eager._seed, getattr(eager, "_rng", None)
    session.clear()
    try:
        keras.utils.set_random_seed(seed % 2**32)
        keras.config.set_dtype_policy(precision)
        yield
    finally:
        session.clear()
        session.update(theirs)
        random.setstate(python)
        np.random.set_state(numpy)
        eager._seed, eager._rng = tf_seed, tf_rng


def set_global_seed_generator(generator: Any) -> None:
    """The one that `keras.random` draws from when it is given no seed. Call this inside `own_keras_session`."""
    _keras_state().set_global_attribute("global_seed_generator", generator)


def set_op_determinism(on: bool) -> None:
    (tf.config.experimental.enable_op_determinism if on else _tf_config().disable_op_determinism)()


@contextlib.contextmanager
def op_settings_restored() -> Iterator[None]:
    """Determinism and TensorFloat-32. While the first is on, the user's own unseeded random ops raise."""
    started = "tensorflow" in sys.modules
    was_on = started and _tf_config().is_op_determinism_enabled()
    had_tf32 = not started or tf.config.experimental.tensor_float_32_execution_enabled()
    try:
        yield
    finally:
        if "tensorflow" in sys.modules:
            set_op_determinism(was_on)
            tf.config.experimental.enable_tensor_float_32_execution(had_tf32)


def _keras_state() -> Any:
    return import_quietly("keras.src.backend.common.global_state")


def _tf_config() -> Any:
    return import_quietly("tensorflow.python.framework.config")
