"""Checks of class labels."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.core.errors import nearest, some
from framework.core.example import IGNORE
from framework.core.schema import Positive
from framework.sources.base import Label
from framework.survey.loading import BAD_MASK_VALUE
from framework.survey.survey import Survey


def class_counts(survey: Survey, split: str) -> np.ndarray:
    """Boxes per class; for other tasks, the records that show it."""
    records = survey.in_split(split) & survey.kept
    if survey.contents.task == "segmentation":
        values = survey.catalog.mask_values[records[survey.catalog.mask_records]]
        return np.array([(values == value).sum() for value in survey.mask_values])
    used = np.concatenate([survey.labels[records], survey.box_classes[survey.box_kept & records[survey.box_records]]])
    return np.bincount(used[used >= 0], minlength=len(survey.classes.names))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelUnknown(Check):
    """A label, class id or mask value that is none of the classes. Unless dropped, it is neither taught nor scored."""

    advice = "Correct the labels, or list every class in data.classes=[...]."

    def find(self, survey: Survey, view: ModelView) -> Iterator[Fault]:
        if survey.contents.task == "segmentation":
            yield from _unknown_mask_values(survey)
            return
        uses, total = _unknown_uses(survey)
        counts = Counter(label for label, _, _ in uses)
        shift = _shift(survey)
        explained = {label: _explain(survey, label, count) for label, count in counts.most_common()}
        if self.chosen_action == "error" and len(uses) >= 10 and (shift or len(uses) > total / 2):
            yield Fault(f"{len(uses):,} of {total:,} labels are unknown: {some(explained.values(), 4)}{shift}")
        else:
            yield from (Fault(explained[label] + shift, record, box) for label, record, box in uses)


def _unknown_uses(survey: Survey) -> tuple[list[tuple[Label | None, int, int | None]], int]:
    catalog, labels = survey.catalog, [*survey.catalog.notes["labels"], None]
    if survey.contents.task == "classification":
        records = np.flatnonzero((survey.labels == IGNORE) & (survey.readable | (catalog.labels >= 0))).tolist()
        return [(labels[catalog.labels[record]], record, None) for record in records], len(survey)
    boxes = np.flatnonzero((survey.box_classes == IGNORE) & survey.box_kept).tolist()
    return [(labels[catalog.box_labels[box]], int(survey.box_records[box]), box) for box in boxes], len(survey.boxes)


def _explain(survey: Survey, label: Label | None, count: int) -> str:
    classes, times = survey.classes, f"used {count:,} times" if count > 1 else "used once"
    if label is None or label == "":
        return f"the label is empty ({times})"
    if isinstance(label, int):
        return f"class id {label} ({times}) is none of the ids {some(classes.ids, 10)}"
    match = nearest(label, classes.names)
    return f"{label!r} ({times}) is none of {some(classes.names, 10)}" + (
        f"; the nearest is {match!r}" if match else ""
    )


def _shift(survey: Survey) -> str:
    used = {label for label in survey.catalog.notes["labels"] if isinstance(label, int)}
    for offset in (0, 1, -1):
        if len(used) > 1 and offset != survey.classes.offset and {n + offset for n in used} <= set(survey.classes.ids):
            return f". All ids fit when shifted by {offset:+d}: set data.label_offset={offset}"
    return ""


def _unknown_mask_values(survey: Survey) -> Iterator[Fault]:
    known = [*survey.mask_values, BAD_MASK_VALUE, *filter(lambda value: value is not None, [survey.source.mask_ignore])]
    values, records = survey.catalog.mask_values, survey.catalog.mask_records
    unknown = ~np.isin(values, np.array(known))
    for record in np.unique(records[unknown]).tolist():
        first, last = np.searchsorted(records, np.array([record, record + 1], records.dtype))
        strays = values[first:last][unknown[first:last]]
        yield Fault(f"its mask holds {some(strays)}, but data.mask_values is {some(survey.mask_values, 10)}", record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassImbalance(Check):
    """A class that training hardly sees, or never."""

    ratio: Positive = 10
    """Report a class that is this many times rarer than the commonest."""

    usual_action = "warn"
    advice = "Watch the per-class scores. train.balance=0.5 repeats the records of rare classes."
    can_drop = False

    def find(self, survey: Survey, view: ModelView) -> Iterator[Fault]:
        counts, names = class_counts(survey, "train"), survey.classes.names
        rare = np.flatnonzero(counts * self.ratio < counts.max(initial=0))
        if len(rare):
            listed = some((f"{names[number]} ({counts[number]:,})" for number in rare), 8)
            yield Fault(f"train has few of {listed}, against {counts.max():,} of {names[counts.argmax()]}")
