"""What the stages made of another library's objects share."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from framework.core.lazy import Tensor
from framework.core.schema import Fraction, settings_of
from framework.transforms.base import Params, PixelTransform

_STAGES = {"keras": "framework.transforms.KerasLayer", "albumentations": "framework.transforms.Albumentations"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Borrowed(PixelTransform):
    fn: str
    """The dotted name of the library's class, or of a function of yours that returns one or several."""
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Passed on to it."""
    min_visible: Fraction = 0.3
    """A box with less of its area left is dropped."""

    @property
    def is_the_librarys_own(self) -> bool:
        """Then it is known whether it moves pixels. A user's may not say."""
        return self.fn.partition(".")[0] in _STAGES

    def draw(self, key: Tensor) -> Params:
        return {"key": key}

    def make(self) -> Any:
        raise NotImplementedError

    @contextlib.contextmanager
    def instance(self) -> Iterator[Any]:
        """Seeding changes the library's object, so no two threads have the same one at once."""
        try:
            made = self._idle.pop()
        except IndexError:
            made = self.make()
        try:
            yield made
        finally:
            self._idle.append(made)

    @functools.cached_property
    def _idle(self) -> list[Any]:
        return []


def with_libraries_wrapped(augment: Any) -> Any:
    """An entry may name a library's class as its `_target_`, with the class's arguments beside the stage's settings."""

    def wrapped(entry: Any) -> Any:
        stage = isinstance(entry, Mapping) and _STAGES.get(str(entry.get("_target_")).partition(".")[0])
        if not stage:
            return entry
        ours = {key: entry[key] for key in (*settings_of(Borrowed), "before", "after") if key in entry}
        theirs = {key: value for key, value in entry.items() if key not in (*ours, "_target_")}
        return {"arguments": theirs, **ours, "_target_": stage, "fn": entry["_target_"]}

    return {name: wrapped(entry) for name, entry in augment.items()} if isinstance(augment, Mapping) else augment
