"""Mappings of stages in run order. Hydra can only append to one, so an entry may say `before:` or `after:`."""

from collections.abc import Iterable
from typing import Any, TypeVar

from framework.core.errors import ConfigError, suggest
from framework.core.schema import as_mapping, build_target

T = TypeVar("T")


def build_stages(base: type[T], entries: Any, where: str, reserved: Iterable[str] = ()) -> dict[str, T]:
    """An entry that is null is left out."""
    entries = {
        name: as_mapping(entry, f"{where}.{name}")
        for name, entry in as_mapping(entries or {}, where).items()
        if entry is not None
    }
    whole = [name for name, entry in entries.items() if "_target_" in entry]
    for name in entries:
        if not isinstance(name, str) or name in reserved or "." in name:
            raise ConfigError(f"{where} cannot have an entry named {name!r}.", "Give it another name.")
        if name not in whole:
            raise ConfigError(
                f"{where}.{name} is not a stage of this config.",
                suggest(name, whole, f"{where}."),
                f"To add it, set {where}.{name}._target_ to its class too.",
            )
    order = list(entries)
    for name, entry in entries.items():
        sides = [side for side in ("before", "after") if side in entry]
        if len(sides) > 1:
            raise ConfigError(f"{where}.{name} has both before and after.", "Keep one.")
        for side in sides:
            order.remove(name)
            if entry[side] not in order:
                raise ConfigError(
                    f"{where}.{name}.{side} names no other stage: {entry[side]!r}.", suggest(entry[side], order)
                )
            order.insert(order.index(entry[side]) + (side == "after"), name)
    settings = {
        name: {key: value for key, value in entries[name].items() if key not in ("before", "after")} for name in order
    }
    return {name: build_target(base, values, f"{where}.{name}") for name, values in settings.items()}
