"""Checks of pixel values. The dry run reports under the same codes for what stages do to them."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.checks.files import problems
from framework.core.schema import Fraction
from framework.index.dataset import DatasetIndex


@dataclasses.dataclass(frozen=True, kw_only=True)
class NonFinite(Check):
    """A pixel that is NaN or infinite."""

    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "non_finite")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageConstant(Check):
    """An image of one value, such as a row that was allocated and never written."""

    usual_action = "warn"
    advice = "A blank image teaches nothing."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        bounds = index.pixels.bounds[:, : len(index.contents.inputs)]
        constant = bounds[..., 0] == bounds[..., 1]
        for record in np.flatnonzero(constant.any(1)).tolist():
            slot = constant[record].argmax()
            yield Fault(f"every pixel of {index.fields[slot].name} is {bounds[record, slot, 0]:g}", record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageCollapse(Check):
    """In the dry run, a stage flattens or saturates the picture."""

    contrast: Fraction = 0.05
    """A picture has collapsed when it keeps less than this share of its contrast."""
    saturated: Fraction = 0.9
    """It has saturated when more than this share of its pixels is at one end of the range."""

    advice = "Check which range the stage's code assumes. `interlock preview` shows its output."
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return iter(())  # the records alone cannot show it; the dry run calls `judge`

    def judge(self, before: np.ndarray, after: np.ndarray) -> str | None:
        """What a stage did to one picture, given as fractions of the declared ranges."""

        def at_one_end(pixels: np.ndarray) -> float:
            return float(max((pixels <= 1e-3).mean(), (pixels >= 1 - 1e-3).mean()))

        if before.std() > 0.01 and after.std() < self.contrast * before.std():
            return "collapses"
        return "saturates" if at_one_end(before) < 0.5 and at_one_end(after) > self.saturated else None
