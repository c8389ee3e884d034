"""Tracing a float32 model in bfloat16, so that one model both trains fast and is scored as it will be used."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any


@contextlib.contextmanager
def in_bfloat16(layers: Sequence[Any]) -> Iterator[None]:
    policies = [layer.dtype_policy for layer in layers]
    try:
        for layer in layers:
            layer.dtype_policy = "mixed_bfloat16"
        yield
    finally:
        for layer, policy in zip(layers, policies, strict=True):
            layer.dtype_policy = policy
