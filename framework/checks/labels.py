"""Checks of class labels."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.core.errors import join_truncated, nearest
from framework.core.example import IGNORE
from framework.core.schema import Positive
from framework.index.dataset import DatasetIndex
from framework.index.loading import BAD_MASK_VALUE
from framework.sources.base import Label


def class_counts(index: DatasetIndex, split: str) -> np.ndarray:
    """Boxes per class; for other tasks, the records that show it."""
    records = index.in_split(split) & index.kept
    if index.contents.task == "segmentation":
        values = index.catalog.mask_values[records[index.catalog.mask_records]]
        return np.array([(values == value).sum() for value in index.mask_values])
    used = np.concatenate([index.labels[records], index.box_classes[index.box_kept & records[index.box_records]]])
    return np.bincount(used[used >= 0], minlength=len(index.classes.names))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelUnknown(Check):
    """A label, class id or mask value that is none of the classes. Unless dropped, it is neither taught nor scored."""

    advice = "Correct the labels, or list every class in data.classes=[...]."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        if index.contents.task == "segmentation":
            yield from _unknown_mask_values(index)
            return
        uses, total = _unknown_uses(index)
        counts = Counter(label for label, _, _ in uses)
        shift = _shift(index)
        explained = {label: _explain(index, label, count) for label, count in counts.most_common()}
        if self.chosen_action == "error" and len(uses) >= 10 and (shift or len(uses) > total / 2):
            yield Fault(
                f"{len(uses):,} of {total:,} labels are unknown: {join_truncated(explained.values(), 4)}{shift}"
            )
        else:
            yield from (Fault(explained[label] + shift, record, box) for label, record, box in uses)


def _unknown_uses(index: DatasetIndex) -> tuple[list[tuple[Label | None, int, int | None]], int]:
    catalog, labels = index.catalog, [*index.catalog.notes["labels"], None]
    if index.contents.task == "classification":
        records = np.flatnonzero((index.labels == IGNORE) & (index.readable | (catalog.labels >= 0))).tolist()
        return [(labels[catalog.labels[record]], record, None) for record in records], len(index)
    boxes = np.flatnonzero((index.box_classes == IGNORE) & index.box_kept).tolist()
    return [(labels[catalog.box_labels[box]], int(index.box_records[box]), box) for box in boxes], len(index.boxes)


def _explain(index: DatasetIndex, label: Label | None, count: int) -> str:
    classes, times = index.classes, f"used {count:,} times" if count > 1 else "used once"
    if label is None or label == "":
        return f"the label is empty ({times})"
    if isinstance(label, int):
        return f"class id {label} ({times}) is none of the ids {join_truncated(classes.ids, 10)}"
    match = nearest(label, classes.names)
    return f"{label!r} ({times}) is none of {join_truncated(classes.names, 10)}" + (
        f"; the nearest is {match!r}" if match else ""
    )


def _shift(index: DatasetIndex) -> str:
    used = {label for label in index.catalog.notes["labels"] if isinstance(label, int)}
    for offset in (0, 1, -1):
        if len(used) > 1 and offset != index.classes.offset and {n + offset for n in used} <= set(index.classes.ids):
            return f". All ids fit when shifted by {offset:+d}: set data.label_offset={offset}"
    return ""


def _unknown_mask_values(index: DatasetIndex) -> Iterator[Fault]:
    known = [*index.mask_values, BAD_MASK_VALUE, *filter(lambda value: value is not None, [index.source.mask_ignore])]
    values, records = index.catalog.mask_values, index.catalog.mask_records
    unknown = ~np.isin(values, np.array(known))
    for record in np.unique(records[unknown]).tolist():
        first, last = np.searchsorted(records, np.array([record, record + 1], records.dtype))
        strays = values[first:last][unknown[first:last]]
        yield Fault(
            f"its mask holds {join_truncated(strays)}, but data.mask_values is {join_truncated(index.mask_values, 10)}",
            record,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassImbalance(Check):
    """A class that training hardly sees, or never."""

    ratio: Positive = 10
    """Report a class that is this many times rarer than the commonest."""

    usual_action = "warn"
    advice = "Watch the per-class scores. train.balance=0.5 repeats the records of rare classes."
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        counts, names = class_counts(index, "train"), index.classes.names
        rare = np.flatnonzero(counts * self.ratio < counts.max(initial=0))
        if len(rare):
            listed = join_truncated((f"{names[number]} ({counts[number]:,})" for number in rare), 8)
            yield Fault(f"train has few of {listed}, against {counts.max():,} of {names[counts.argmax()]}")
