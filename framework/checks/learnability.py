"""Boxes that are right, but that this model at this size cannot learn."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView, box_faults
from framework.core.boxes import shape_iou
from framework.core.schema import Fraction, Positive
from framework.index.dataset import DatasetIndex


def seen_shapes(index: DatasetIndex, view: ModelView) -> tuple[np.ndarray, np.ndarray]:
    """Each box's width and height at the model's input, and which boxes are real enough to judge."""
    with np.errstate(invalid="ignore"):
        shapes = (index.boxes[:, 2:] - index.boxes[:, :2]) * view.scales[index.box_records]
    return shapes, index.objects.kept & np.isfinite(shapes).all(1) & (shapes > 0).all(1)


def best_anchor_overlaps(index: DatasetIndex, view: ModelView) -> np.ndarray:
    shapes, judged = seen_shapes(index, view)
    shapes = shapes[judged & index.in_split("train")[index.box_records]]
    shapes = shapes[:: len(shapes) // 50_000 + 1]
    return shape_iou(shapes, view.anchors).max(1) if len(view.anchors) else np.zeros(0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxTiny(Check):
    """A box that is only a pixel or two across by the time the model sees it."""

    min_side: Positive = 2
    """In pixels of the model's input."""

    usual_action = "warn"
    advice = "Boxes this small in the files themselves are mostly slips of the mouse. Correct the labels."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        shapes, judged = seen_shapes(index, view)
        tiny = judged & (shapes.min(1) < self.min_side)
        share = tiny.sum() / max(judged.sum(), 1)
        reason = f"is under {self.min_side:g} px across for the model, like {share:.1%} of all"
        sides_in_files = (index.boxes[tiny, 2:] - index.boxes[tiny, :2]).min(1)
        if (sides_in_files < self.min_side).all():
            advice = self.advice
        elif view.takes_crops:
            advice = "If these matter, raise input.scale, which shows the images larger."
        else:
            advice = "If these matter, raise input.size, or train on crops with input.fit=crop."
        return (dataclasses.replace(fault, advice=advice) for fault in box_faults(index, tiny, reason))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorCoverage(Check):
    """Training boxes that no anchor resembles."""

    share: Fraction = 0.2
    """Report when more than this share is left without a match."""

    usual_action = "warn"
    advice = "Fit the anchors to the data with model.anchors=auto. If they are fitted, raise model.anchors_per_level."
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        overlaps = best_anchor_overlaps(index, view)
        missed = overlaps < view.match_iou
        if len(overlaps) and missed.mean() > self.share:
            shapes, judged = seen_shapes(index, view)
            typical, smallest = np.median(shapes[judged], 0), view.anchors[view.anchors.prod(1).argmin()]
            yield Fault(
                f"{missed.mean():.1%} of training boxes cannot match any anchor at IoU {view.match_iou:g}: the median "
                f"box is {typical[0]:.1f}x{typical[1]:.1f} px and the smallest anchor "
                f"{smallest[0]:.0f}x{smallest[1]:.0f}"
            )
