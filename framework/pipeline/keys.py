"""Stateless random keys."""

import xxhash

from framework.core.lazy import Tensor, tf


def key_for(seed: int, name: str, position: Tensor) -> Tensor:
    """Depends on the stage's name and not on its place, so changing one stage leaves every other draw alone."""
    salt = xxhash.xxh3_64_intdigest(f"{seed}/{name}".encode()) >> 2
    return tf.stack([tf.constant(salt, tf.int64), tf.cast(position, tf.int64)])
