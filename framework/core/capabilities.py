"""Promises that a class makes about itself, for which Interlock skips a check or takes a faster path."""

import enum
from collections.abc import Callable
from typing import TypeVar

ClassT = TypeVar("ClassT", bound=type)


class Capability(enum.Enum):
    VALID_OUTPUT = enum.auto()
    """A stage: given a valid example it yields one, draws only from its key, and moves labels with pixels.
    It is not guarded on each example, and 8-bit pixels may be rounded to bytes after it."""
    SCALE_INVARIANT = enum.auto()
    """A stage: none of its settings counts in pixels, so large photos may be shrunk first. See its `magnification`."""
    COLOUR_MAP = enum.auto()
    """A `ColourTransform`: its `affine` is all that it does, so it is fused with its neighbours."""
    VALID_NETWORK = enum.auto()
    """A model: it takes its `input_range`, yields what the task needs, and has no stateful random op.
    It is not probed before training."""
    SCORES_WITHOUT_PIXELS = enum.auto()
    """A task: its scorer never reads the input images, so workers do not send them to each other."""
    CACHEABLE_SETTINGS = enum.auto()
    """A source: its `auto` settings depend only on the files at its `root`, so they are cached."""


def declares(*capabilities: Capability) -> Callable[[ClassT], ClassT]:
    """A class decorator. Subclasses inherit nothing from it, since an override may break the promise."""
    for capability in capabilities:
        if not isinstance(capability, Capability):
            raise TypeError(f"@declares takes members of Capability, such as Capability.VALID_OUTPUT: {capability!r}")

    def decorate(cls: ClassT) -> ClassT:
        cls._capabilities = _declared(cls).union(capabilities)  # type: ignore[attr-defined]
        return cls

    return decorate


def has_capability(instance: object, capability: Capability) -> bool:
    return capability in _declared(type(instance))


def _declared(cls: type) -> frozenset[Capability]:
    return vars(cls).get("_capabilities", frozenset())
