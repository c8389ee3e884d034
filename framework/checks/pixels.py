"""Checks of pixel values. The dry run reports under the same codes for what stages do to them."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.checks.files import problems
from framework.core.ranges import as_override, is_bounded, show, span, with_slack
from framework.core.schema import Fraction
from framework.index.dataset import DatasetIndex
from framework.index.image_specs import USUAL_RANGES

_DEPTHS = (*USUAL_RANGES, (0.0, 1023.0), (0.0, 4095.0), (0.0, 16383.0))


def _input_bounds(index: DatasetIndex) -> tuple[np.ndarray, np.ndarray]:
    """Each record's lowest and highest input value; NaN where it could not be read."""
    bounds = index.pixels.bounds[:, : len(index.contents.inputs)]
    return bounds[..., 0].min(1), bounds[..., 1].max(1)


def _fitting_range(low: float, high: float) -> str:
    fitting = [
        bounds for bounds in _DEPTHS if bounds[0] <= low and high <= bounds[1] and span(bounds) < 16 * (high - low)
    ]
    return as_override(min(fitting, key=span, default=(np.floor(low), max(np.ceil(high), np.floor(low) + 1))))


@dataclasses.dataclass(frozen=True, kw_only=True)
class NonFinite(Check):
    """A pixel that is NaN or infinite."""

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return problems(index, "non_finite")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RangeExceeded(Check):
    """Pixels outside the declared range."""

    advice = "Declare the range that the pixels really have."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        (lows, highs), (floor, ceiling) = _input_bounds(index), with_slack(index.range)
        beyond = (lows < floor) | (highs > ceiling)
        if beyond.sum() > np.isfinite(lows).sum() / 2 and self.chosen_action != "drop":
            low, high = np.nanmin(lows), np.nanmax(highs)
            yield Fault(
                f"data.range is {show(index.range)}, but {beyond.sum():,} of {len(index):,} records go beyond it, "
                f"from {low:g} to {high:g}: set data.range={_fitting_range(low, high)}"
            )
            return
        for record in np.flatnonzero(beyond).tolist():
            yield Fault(
                f"its pixels run from {lows[record]:g} to {highs[record]:g}, outside {show(index.range)}", record
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RangeUnderused(Check):
    """The whole set keeps to a sliver of the declared range, so the model would see it as nearly black."""

    share: Fraction = 0.07
    """Report when the pixels reach less than this share of the range."""

    advice = "Declare the range that the pixels really have."
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        lows, highs = _input_bounds(index)
        if not is_bounded(index.range) or np.isnan(highs).all():
            return
        low, high = float(np.nanmin(lows)), float(np.nanmax(highs))
        if low < high and max(high, 0) - min(low, 0) < self.share * span(index.range):
            yield Fault(
                f"data.range is {show(index.range)}, but all pixels lie between {low:g} and {high:g}: "
                f"set data.range={_fitting_range(min(low, 0), high)}"
            )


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
