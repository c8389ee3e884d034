"""From PyTorch's names and layouts to ours, with every tensor accounted for."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from framework.core.console import count
from framework.core.errors import join_truncated


@dataclasses.dataclass(frozen=True)
class Conversion:
    """Each method takes the name of our layer, and then theirs. What is absent is noted, and refused later."""

    tensors: Mapping[str, np.ndarray]
    prefix: str = ""
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # the result, by our variables' names
    sources: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # the tensors behind each of those
    skipped: list[str] = dataclasses.field(default_factory=list)
    missing: list[str] = dataclasses.field(default_factory=list)
    misshapen: list[str] = dataclasses.field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def under(self, prefix: str) -> "Conversion":
        """For the tensors of one part. It keeps the same books."""
        return dataclasses.replace(self, prefix=self.prefix + prefix)

    def skip(self, *prefixes: str) -> None:
        """These may go unused, as a head for other classes does."""
        starts = tuple(self.prefix + prefix for prefix in prefixes)
        self.skipped.extend(name for name in self.tensors if name.startswith(starts))

    def move(self, ours: str, *theirs: str, change: Callable[..., np.ndarray] = np.asarray) -> None:
        """One variable, from one tensor or from several. These are names of arrays, not of layers."""
        names = [self.prefix + name for name in theirs]
        self.sources[ours] = names
        if absent := [name for name in names if name not in self.tensors]:
            self.missing.extend(absent)
            return
        try:
            self.arrays[ours] = change(*(self.tensors[name] for name in names))
        except (ValueError, IndexError):
            self.misshapen.extend(names)

    def conv(self, ours: str, theirs: str) -> None:
        self._kernel(ours, theirs, lambda kernel: kernel.transpose(2, 3, 1, 0))

    def depthwise(self, ours: str, theirs: str) -> None:
        self._kernel(ours, theirs, lambda kernel: kernel.transpose(2, 3, 0, 1))

    def dense(self, ours: str, theirs: str) -> None:
        """Theirs is a linear layer, or a 1x1 convolution."""
        self._kernel(ours, theirs, lambda kernel: kernel.reshape(kernel.shape[:2]).T)

    def layer_norm(self, ours: str, theirs: str) -> None:
        self.move(f"{ours}/gamma", f"{theirs}.weight")
        self.move(f"{ours}/beta", f"{theirs}.bias")

    def batch_norm(self, ours: str, theirs: str) -> None:
        self.layer_norm(ours, theirs)
        self.move(f"{ours}/moving_mean", f"{theirs}.running_mean")
        self.move(f"{ours}/moving_variance", f"{theirs}.running_var")

    def conv_and_norm(self, ours: str, conv: str, norm: str) -> None:
        """What `Blocks.conv` makes."""
        self.conv(ours, conv)
        self.batch_norm(f"{ours}_bn", norm)

    @property
    def left_over(self) -> list[str]:
        accounted = {*self.skipped, *(name for names in self.sources.values() for name in names)}
        return [name for name in self.tensors if name not in accounted]

    def differences(self, allow_missing: bool) -> str:
        """In words. Empty if the checkpoint is of the network that asked for its tensors."""
        kinds = {"left over": self.left_over, "of another shape": self.misshapen}
        if not allow_missing:
            kinds["missing"] = self.missing
        return ", and ".join(
            f"{count(len(set(names)), 'tensor')} {how} ({join_truncated(dict.fromkeys(names), 2)})"
            for how, names in kinds.items()
            if names
        )

    def _kernel(self, ours: str, theirs: str, change: Callable[[np.ndarray], np.ndarray]) -> None:
        self.move(f"{ours}/kernel", f"{theirs}.weight", change=change)
        if f"{theirs}.bias" in self:
            self.move(f"{ours}/bias", f"{theirs}.bias")
