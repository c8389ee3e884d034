"""Pixels of any depth and range, brought to those that a model was trained on, or refused where that takes a guess."""

import dataclasses
from typing import NamedTuple

import numpy as np

from framework.core.errors import DataError, RecordError
from framework.core.ranges import BYTE, Range, is_bounded, show, span
from framework.core.schema import decided
from framework.index.dataset import DatasetIndex
from framework.index.pixels.image_specs import ImageSpec
from framework.index.pixels.scan import describe_bad_values
from framework.io import images
from framework.plan.plan import Plan
from framework.runs.documents import Notes

_SIXTEEN_BITS = (0.0, 65535.0)
_FOURTEEN_BITS = 16383  # a 16-bit file that stays within this may hold fewer bits
_OVERSHOOT = 0.1  # of the range, which was fitted to a sample
_SLIVER = 0.07  # of the range
_OTHER_UNITS = 200  # times darker than the range, as [0, 1] is in [0, 255]
_BRIGHTER = 3  # times the brightest training image


class Values(NamedTuple):
    """What is known of some pixels."""

    dtype: str
    low: float
    high: float
    are_whole: bool


@dataclasses.dataclass(frozen=True)
class Levels:
    """One input of a trained model."""

    spec: ImageSpec
    range: Range
    reach: tuple[float, float] | None = None  # of the run's dimmest and brightest image
    clips: bool = False  # the run accepted pixels beyond its range, and cut them to it

    @classmethod
    def of_inputs(cls, plan: Plan, notes: Notes) -> list["Levels"]:
        exceeded = plan.validate.get("range_exceeded")
        clips = exceeded is not None and exceeded.chosen_action in ("warn", "ignore")
        reaches = notes.get("reaches") or [None] * len(notes["inputs"])
        return [
            cls(ImageSpec(**spec), decided(plan.data.range), (reach[0], reach[1]) if reach else None, clips)
            for spec, reach in zip(notes["inputs"], reaches, strict=True)
        ]

    @property
    def byte_range(self) -> Range:
        """What 0 to 255 in an 8-bit picture stands for."""
        return self.range if self.spec.dtype != "uint8" and is_bounded(self.range) else BYTE

    def conformed(self, pixels: np.ndarray, stated: Range | None = None) -> np.ndarray:
        """In the model's channels and range. `stated` is the user's word for their range. Raises RecordError."""
        values = _values_of(pixels)
        if stated is None:
            return self.converted(pixels, self.conversion(values))
        if not is_bounded(self.range):
            raise RecordError("the run's range has no bounds, so no other can be converted to it")
        if _overshoots(values.low, values.high, stated):
            raise RecordError(f"{_described(values)}, outside the {show(stated)} that --range gives")
        return self.converted(pixels, None if stated == self.range else (stated, self.range))

    def from_bytes(self, picture: np.ndarray) -> np.ndarray:
        """As an export takes it, which can refuse nothing."""
        return self.converted(picture, None if self.byte_range == BYTE else (BYTE, self.byte_range))

    def converted(self, pixels: np.ndarray, conversion: tuple[Range, Range] | None) -> np.ndarray:
        depth = pixels.dtype.name if pixels.dtype.name in ("uint8", "uint16") else "float32"
        pixels = images.conform(pixels, self.spec.channels, depth)
        if conversion:
            source, target = conversion
            gain = span(target) / span(source)

            def convert(strip: np.ndarray) -> np.ndarray:
                levels = (strip - source[0]) * gain + target[0]
                return np.rint(levels).clip(*BYTE) if self.spec.dtype == "uint8" else levels

            depth = "uint8" if self.spec.dtype == "uint8" else "float32"
            pixels = images.in_strips(convert, pixels, self.spec.channels, depth)
        return pixels

    def conversion(self, values: Values) -> tuple[Range, Range] | None:
        """From which range to which, or None for pixels that are right as they are. Raises RecordError."""
        source = self._source(values)
        if source is None or source == self.byte_range:
            self._refuse_misfit(values, values.low, values.high)
            return None
        if self.reach and self.reach[1] * _BRIGHTER < _reach(*self.range):
            raise self.error(values, f"with values of up to {self.reach[1]:g}")
        self._refuse_misfit(values, *np.interp([values.low, values.high], source, self.byte_range))
        return source, self.byte_range

    def _source(self, values: Values) -> Range | None:
        """The whole range of the pixels' own depth, or None where they are in the model's units."""
        ours, theirs = self.spec.dtype, values.dtype
        if theirs == ours or (ours == "float32" and theirs not in ("uint8", "uint16")) or not values.high:
            return None
        if not is_bounded(self.range):
            raise self.error(values)
        if theirs == "uint8":
            return BYTE
        if theirs == "uint16":
            if ours == "float32" and self.range[1] > BYTE[1] and values.high <= self.range[1]:
                return None
            if values.high > _FOURTEEN_BITS:
                return _SIXTEEN_BITS
        elif values.are_whole and values.high > 1 and values.low >= 0:
            return None
        raise self.error(values)

    def _refuse_misfit(self, values: Values, low: float, high: float) -> None:
        """`low` and `high` are in the model's units."""
        is_cut = self.clips and values.dtype == self.spec.dtype
        if not is_cut and _overshoots(low, high, self.range):
            raise self.error(values)
        reach, whole = _reach(low, high), _reach(*self.range)
        if self.spec.dtype == "uint8" or not reach:  # a dark picture is only dark
            return
        if not self.reach:
            if is_bounded(self.range) and reach * _OTHER_UNITS < whole and values.dtype != "uint8":
                raise self.error(values)
            return
        dimmest, brightest = self.reach
        if reach > _BRIGHTER * brightest:
            raise self.error(values, f"with values of up to {brightest:g}")
        if reach < min(dimmest / 2, _SLIVER * whole):
            raise self.error(values, f"where even the dimmest image reached {dimmest:g}")

    def error(self, values: Values, detail: str = "") -> RecordError:
        trained = f"{self.spec.dtype} in {show(self.range)}"
        return RangeError(f"{_described(values)}, but the run was trained on {trained} {detail}".rstrip())


class RangeError(RecordError):
    """The pixels are sound, but what their values stand for is unclear."""


def refuse_other_levels(plan: Plan, notes: Notes, index: DatasetIndex, records: np.ndarray) -> None:
    """Data is scored in the values that it stores, so those must be the model's own."""
    records = records[index.readable[records]]
    for slot, levels in zip(index.slots("input"), Levels.of_inputs(plan, notes), strict=False):
        bounds = index.pixels.bounds[records, slot].astype(float)
        is_known = np.isfinite(bounds).all(1)
        are_whole = np.array_equal(bounds[is_known], np.rint(bounds[is_known]))
        is_mixed = len(index.catalog.notes["dtypes"][slot]) > 1
        for record, (low, high) in zip(records[is_known].tolist(), bounds[is_known].tolist(), strict=True):
            values = Values(index.fields[slot].dtype, low, high, are_whole)
            try:
                if is_mixed:
                    _refuse_other_reading(levels, index, slot, record)
                if levels.conversion(values):
                    raise levels.error(values)
            except RecordError as error:
                raise DataError(
                    f"{index.names[record]} cannot be scored: {error}.",
                    f"Store the images as the run's were: {levels.spec.dtype} in {show(levels.range)}.",
                ) from None


def _refuse_other_reading(levels: Levels, index: DatasetIndex, slot: int, record: int) -> None:
    """A record of another depth than the rest of its set is converted as it is read, which may be a guess."""
    spec, stored = index.fields[slot], index.read.payloads(record)[slot]
    if isinstance(stored, bytes):
        if images.probe(stored).dtype == spec.dtype:
            return
        stored = images.decode(stored, channels=spec.channels)
    if stored.dtype == spec.dtype:
        return
    read = images.conform(stored, spec.channels, spec.dtype)
    if not np.allclose(levels.conformed(stored), read, rtol=0.005, atol=0.005 * _reach(read.min(), read.max())):
        raise levels.error(_values_of(stored))


def _values_of(pixels: np.ndarray) -> Values:
    if pixels.dtype.kind not in "uif":
        raise RecordError(f"it holds {pixels.dtype}, not numbers")
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise RecordError(describe_bad_values("it", pixels, ~np.isfinite(pixels)))
    are_whole = pixels.dtype.kind != "f" or all(np.array_equal(row, np.rint(row)) for row in pixels)
    return Values(pixels.dtype.name, low, high, are_whole)


def _described(values: Values) -> str:
    return f"it is {values.dtype} from {values.low:g} to {values.high:g}"


def _overshoots(low: float, high: float, bounds: Range) -> bool:
    slack = _OVERSHOOT * span(bounds)
    return low < bounds[0] - slack or high > bounds[1] + slack


def _reach(low: float, high: float) -> float:
    return max(float(high), 0.0) - min(float(low), 0.0)
