"""Checks of the reading itself: does it explain the files, and are its classes ones that anybody would mean."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.index.dataset import DatasetIndex
from framework.sources.auto import plausibility
from framework.sources.drafts import DRAFT_LIST, MARK
from framework.sources.ledger import Code

_INSPECT = "`interlock inspect` on data.root ranks the ways to read it."


def _judged(index: DatasetIndex, judge: Callable[[Mapping[str, int]], str | None]) -> Iterator[Fault]:
    labels = index.labels[index.in_split("train") & (index.labels >= 0)]
    counts = {index.classes.names[number]: int(uses) for number, uses in enumerate(np.bincount(labels)) if uses}
    if problem := judge(counts):
        yield Fault(problem)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _FromTheLedger(Check):
    """Reports what the reader noted under `code` while the data was indexed."""

    code: ClassVar[Code]
    advice = _INSPECT
    can_drop = False
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return (Fault(remark.message) for remark in index.catalog.remarks if remark.code == self.code)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelsUnused(_FromTheLedger):
    """Label files or columns that this reading would lose, or that match no image."""

    code = "labels_unused"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelsConflict(_FromTheLedger):
    """The same images are read several times with different labels, as when a folder holds two versions of them."""

    code = "labels_conflict"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelUnsupported(_FromTheLedger):
    """Labels of a kind that cannot be trained on, and that would be wrong or absent as read."""

    advice = "Export the labels as boxes, polygons or masks."
    code = "label_unsupported"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelDetailUnread(_FromTheLedger):
    """A column, key, attribute or list that could change what a label means, and that is not followed."""

    usual_action = "warn"
    advice = "Look at the labels with `interlock preview`."
    code = "label_detail_unread"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilesUnused(_FromTheLedger):
    """Files under the root that are neither used nor known clutter."""

    usual_action = "warn"
    code = "files_unused"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderPerSample(_FromTheLedger):
    """The folders that are read as classes each hold one sample: an image, and its mask."""

    code = "folder_per_sample"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SingleClass(Check):
    """A classifier's training records are all of one class."""

    advice = _INSPECT
    can_drop = False
    about_training = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return _judged(index, plausibility.single_class)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassNamesSuspect(Check):
    """A classifier's classes are named like splits or roles: train and test, images and masks."""

    advice = _INSPECT
    can_drop = False
    about_training = True
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return _judged(index, plausibility.names_like_roles)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassPerRecord(Check):
    """Nearly every record is a class of its own, as when numbers, tags or run lengths are taken for names."""

    advice = _INSPECT
    can_drop = False
    about_training = True
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return _judged(index, plausibility.class_per_record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelLabelled(Check):
    """Labels that a model drafted, and nobody has checked. Scores leave them out, or say that they have no others."""

    usual_action = "warn"
    advice = f"Check them, and delete their lines from {DRAFT_LIST}."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        for record in np.flatnonzero(index.model_labelled & index.kept).tolist():
            yield Fault(f"it is {MARK}", record)
