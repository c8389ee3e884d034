"""Checks on a mixture: of each set on its own, and of the sets against each other."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.checks.labels import class_counts
from framework.core.errors import join_truncated
from framework.index.dataset import ALL, DatasetIndex
from framework.sources.mixture import about_set


def find_in_each_set(check: Check, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
    for name, part in index.sets.items():
        first_record = index.set_records[name].start
        first_box = int(index.box_records.searchsorted(first_record))
        for fault in check.find(part, view):
            message = about_set(name, part.read.declared, fault.message)
            yield dataclasses.replace(
                fault,
                message=f"in the set {name}, {message}" if fault.record is None else message,
                record=None if fault.record is None else first_record + fault.record,
                box=None if fault.box is None else first_box + fault.box,
                set_name=name,
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassInOneSet(Check):
    """A class that some sets of a mixture label and others never do, so that those teach it as background."""

    usual_action = "warn"
    advice = "If it appears in those images, label it there, or merge or drop it with data.rename."
    can_drop = False
    about_training = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        if not index.set_records or (index.labels >= 0).any():  # with one label a record, nothing is background
            return
        names, sets = np.array(list(index.set_records)), index.sets.values()
        counts = np.array([class_counts(part, ALL) for part in sets])
        teaches = np.array([len(part.indices("train")) > 0 for part in sets])
        for label, uses in zip(index.classes.names, counts.T, strict=True):
            if uses.any() and (silent := teaches & (uses == 0)).any():
                yield Fault(
                    f"{label} is labelled only in {join_truncated(names[uses > 0])} ({uses.sum():,}), "
                    f"so it is taught as background in {join_truncated(names[silent])}"
                )
