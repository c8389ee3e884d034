"""Checks of class labels."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.core.console import count
from framework.core.errors import join_truncated, nearest
from framework.core.example import IGNORE
from framework.core.schema import Positive
from framework.index.catalog.objects import Ignored
from framework.index.dataset import DatasetIndex
from framework.index.labels.masks import Masks
from framework.io.masks import BAD_MASK_VALUE
from framework.sources.base import IGNORED_CLASS, Label


def class_counts(index: DatasetIndex, split: str, crowds: bool = True) -> np.ndarray:
    """The boxes of each class, or the records that show it."""
    records = index.in_split(split) & index.kept
    uses = index.mask_uses() if index.masks else index.class_uses(crowds)
    return np.bincount(uses[records[uses[:, 0]], 1], minlength=len(index.classes.names))


def _lacks_labels(index: DatasetIndex, split: str) -> str | None:
    """Why a split has nothing to teach or to score by. Data whose labels are no classes is not judged."""
    catalog, counts = index.catalog, class_counts(index, split, crowds=False)
    if (
        not len(index.indices(split))
        or index.slots("target")
        or (catalog.notes["stored"] and not catalog.notes["labels"])
    ):
        return None
    if index.masks and index.readable[index.indices(split)].any() and np.count_nonzero(counts) < 2:
        shown = [name for name, records in zip(index.classes.names, counts, strict=True) if records]
        return f"its masks show {f'nothing but {shown[0]}' if shown else 'no class'}"
    if index.masks or counts.any():
        return None
    boxes = index.in_split(split)[index.box_records]
    if not boxes.any():
        return f"none of its {count(len(index.indices(split)), 'record')} has one"
    if index.objects.crowds[boxes].all():
        return f"its {boxes.sum():,} boxes are all crowds (iscrowd) or marked difficult, which are not taught or scored"
    return f"its {boxes.sum():,} boxes are all dropped, crowds or of no known class"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelsAbsent(Check):
    """The training split has no label left to teach."""

    advice = "`interlock inspect` on data.root shows the labels as they are read."
    can_drop = False
    about_training = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        if reason := _lacks_labels(index, "train"):
            yield Fault(f"train has no label left to teach: {reason}", split="train")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValUnlabelled(Check):
    """The validation split has no label, so its scores could not choose a checkpoint."""

    advice = "Label it, or make another with data.splits or a greater data.val_fraction."
    can_drop = False
    about_training = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        if reason := _lacks_labels(index, "val"):
            yield Fault(f"the validation split has no label to score by: {reason}", split="val")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelUnknown(Check):
    """A label, class id or mask value that is none of the classes. Unless dropped, it is neither taught nor scored."""

    advice = "Correct the labels, or list every class in data.classes=[...]."
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        if index.masks:
            yield from _unknown_mask_values(index, index.masks)
            return
        uses, total = _unknown_uses(index)
        counts = Counter(label for label, _, _ in uses)
        shift = _shift(index)
        explained = {label: _explain(index, label, times) for label, times in counts.most_common()}
        if self.chosen_action == "error" and len(uses) >= 10 and (shift or len(uses) > total / 2):
            yield Fault(
                f"{len(uses):,} of {total:,} labels are unknown: {join_truncated(explained.values(), 4)}{shift}"
            )
        else:
            yield from (Fault(explained[label] + shift, record, box) for label, record, box in uses)


def _unknown_uses(index: DatasetIndex) -> tuple[list[tuple[Label | None, int, int | None]], int]:
    catalog, labels = index.catalog, [*index.catalog.notes["labels"], None]
    labelled = catalog.labels >= 0
    # Where records have one label each, a record without any has an unknown one.
    expected = labelled | index.readable if labelled.any() else labelled
    records = np.flatnonzero((index.labels == IGNORE) & expected).tolist()
    tags = np.flatnonzero(index.tag_classes == IGNORE).tolist()
    boxes = np.flatnonzero((index.box_classes == IGNORE) & index.objects.kept).tolist()
    uses: list[tuple[Label | None, int, int | None]] = [(labels[catalog.labels[n]], n, None) for n in records]
    uses += [(labels[catalog.tag_labels[tag]], int(index.tag_records[tag]), None) for tag in tags]
    uses += [(labels[catalog.objects.classes[box]], int(index.box_records[box]), box) for box in boxes]
    uses = [(label, record, box) for label, record, box in uses if box is None or label != IGNORED_CLASS]
    dropped = {label for label in catalog.notes["labels"] if index.classes.name_of(label) is None}
    uses = [use for use in uses if use[0] not in dropped]
    return uses, len(index) * bool(labelled.any()) + len(index.tag_classes) + len(index.boxes)


def _explain(index: DatasetIndex, label: Label | None, uses: int) -> str:
    classes, times = index.classes, f"used {uses:,} times" if uses > 1 else "used once"
    if label is None or label == "":
        return f"the label is empty ({times})"
    if isinstance(label, int) and label + classes.offset not in classes.ids:
        return f"class id {label} ({times}) is none of the ids {join_truncated(classes.ids, 10)}"
    label = classes.name_of(label) or label
    match = nearest(label, classes.names)
    return f"{label!r} ({times}) is none of {join_truncated(classes.names, 10)}" + (
        f"; the nearest is {match!r}" if match else ""
    )


def _shift(index: DatasetIndex) -> str:
    used = {label for label in index.catalog.notes["labels"] if isinstance(label, int)}
    for offset in (0, 1, -1):
        if len(used) > 1 and offset != index.classes.offset and {n + offset for n in used} <= set(index.classes.ids):
            return f". All ids fit when shifted by {offset:+d}: set data.label_offset={offset}"
    names = index.classes.as_in_files.names
    may_be_places = index.read.declared.classes != "auto" and not index.contents.class_ids
    may_be_places &= not all(map(str.isdecimal, names))
    if may_be_places and used - set(index.classes.ids) and used <= set(range(len(names))):
        return ". If the numbers count along the list of classes, set data.labels_by_position=true"
    return ""


def _unknown_mask_values(index: DatasetIndex, masks: Masks) -> Iterator[Fault]:
    for value, number in index.mask_classes.items():
        if number == IGNORE and (name := index.classes.name_of(value)):
            yield Fault(f"the masks' class {name!r} is none of {join_truncated(index.classes.names, 10)}")
    known = [value for value in (*index.mask_values, BAD_MASK_VALUE, index.source.mask_ignore) if value is not None]
    values, records = masks.found, index.catalog.mask_records
    unknown = ~np.isin(values, np.array(known)) & (not masks.snaps)
    for record in np.unique(records[unknown]).tolist():
        first, last = np.searchsorted(records, np.array([record, record + 1], records.dtype))
        strays = values[first:last][unknown[first:last]]
        yield Fault(
            f"its mask holds {join_truncated(strays)}, but data.mask_values is {join_truncated(index.mask_values, 10)}",
            record,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSpellings(Check):
    """Labels that differ only in case or in what cannot be seen, and are read as one class."""

    usual_action = "warn"
    advice = "If they are different classes, list every class in data.classes=[...]."
    can_drop = False
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        spellings: dict[int, Counter[str]] = defaultdict(Counter)
        classes = index.classes.as_in_files
        for label, uses in index.catalog.label_counts().items():
            if isinstance(label, str) and (number := classes.number_of(label)) != IGNORE:
                spellings[number][label.strip()] += uses
        for number, variants in spellings.items():
            if len(variants) > 1:
                listed = join_truncated(f"{label!a} ({uses:,})" for label, uses in variants.most_common())
                yield Fault(f"{listed} are read as the one class {classes.names[number]}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelInvalid(Check):
    """A label that its own field cannot teach, such as a number that is missing or stands for no data."""

    advice = "Correct the labels."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        for field in view.fields:
            yield from (Fault(message, record) for record, message in field.audit(index) if index.kept[record])


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassImbalance(Check):
    """A class that training hardly sees, or never."""

    ratio: Positive = 10
    """Report a class that is this many times rarer than the commonest."""

    usual_action = "warn"
    advice = "Watch their scores, and label more of them. A higher train.balance repeats their records more."
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        counts, names = class_counts(index, "train", crowds=False), index.classes.names
        rare = np.flatnonzero(counts * self.ratio < counts.max(initial=0))
        if len(rare):
            listed = join_truncated((f"{names[number]} ({counts[number]:,})" for number in rare), 8)
            yield Fault(f"train has few of {listed}, against {counts.max():,} of {names[counts.argmax()]}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassDirection(Check):
    """Classes with a direction meet a flip, which swaps them, is turned off, or makes their labels wrong."""

    usual_action = "warn"
    advice = "The flip's `swap` lists the pairs of classes that a mirror turns into each other."
    can_drop = False
    about_training = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return iter(())  # it takes the stages too, so the plan makes these findings


@dataclasses.dataclass(frozen=True, kw_only=True)
class MostlyCrowds(Check):
    """Most boxes of a class are crowds or marked difficult, and so are neither taught nor scored."""

    usual_action = "warn"
    advice = (
        "If they are single objects, set data.ignore_crowds=false for COCO, or data.ignore_difficult=false for VOC."
    )
    can_drop = False
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        boxes = index.objects.kept & (index.box_classes >= 0) & ~index.objects.flagged(Ignored.DONT_CARE)
        totals, crowds = (
            np.bincount(index.box_classes[counted], minlength=len(index.classes.names))
            for counted in (boxes, boxes & index.objects.crowds)
        )
        shares = zip(index.classes.names, crowds, totals, strict=True)
        if listed := [f"{name} ({part:,} of {whole:,})" for name, part, whole in shares if part > max(whole / 2, 2)]:
            yield Fault(f"most boxes are crowds (iscrowd) or marked difficult, and ignored: {join_truncated(listed)}")
