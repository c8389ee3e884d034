"""A trained run joined with data. Its classes, ranges and history hold, whatever the data is."""

import dataclasses
from typing import Any

from framework.core.errors import DataError, join_truncated
from framework.core.shell import override
from framework.index.dataset import DatasetIndex
from framework.index.splits.history import History
from framework.plan.levels import refuse_other_levels
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan, index_for
from framework.plan.scale import Scale, at_scale, refuse_far_sizes
from framework.runs.documents import Notes
from framework.runs.run import Run

_OF_THE_MODEL = ("classes", "channels", "mask_values", "range")


def as_trained(run: Run, plan: Plan, notes: Notes, scale: Scale = None) -> Plan:
    """Other data is read into the classes, channels and range that the model has. `notes` are the weights'."""
    saved = run.config["data"]
    kept = {name: _frozen(saved[name]) for name in _OF_THE_MODEL if getattr(plan.data, name) == "auto"}
    return at_scale(dataclasses.replace(plan, data=dataclasses.replace(plan.data, **kept)), notes, scale)


def index_for_trained(run: Run, plan: Plan, notes: Notes) -> DatasetIndex:
    problem = notes["problem"]
    low, high = map(float, problem["target_range"])
    history = History(run.seen(), run.splits(plan.config()), is_finished=True, target_range=(low, high))
    index = index_for(plan, history=history)
    _refuse_other_colours(problem.get("mask_colours"), index)
    return index


def refuse_unlike_training(run: Run, resolved: ResolvedPlan, notes: Notes, split: str, scale: Scale = None) -> None:
    """Of the records that will be shown to the model."""
    plan, index, is_changed = resolved.plan, resolved.index, bool(run.data_changes(resolved.index))
    resolved.findings.about_scoring(split).refuse_errors("")
    records = index.indices(split)
    records = records[index.readable[records]]
    if is_changed or scale is not None:
        refuse_far_sizes(plan, notes, [index.names[record] for record in records.tolist()], index.sizes[records], scale)
    if is_changed and plan.data.range == _frozen(run.config["data"]["range"]):  # any other is the user's word
        refuse_other_levels(plan, notes, index, records)


def refuse_other_classes(run: Run, notes: Notes, index: DatasetIndex, may_rename: bool = False) -> None:
    learnt = tuple(notes["problem"]["class_names"])
    if index.classes.names != learnt and not (may_rename and _are_renamed(learnt, index.classes.names)):
        raise DataError(
            f"the data's classes are {join_truncated(index.classes.names)}, but {run} learnt {join_truncated(learnt)}.",
            f"Set {override('data.classes', learnt)}, with data.rename for those that have other names here.",
        )


def _are_renamed(learnt: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """Only `data.classes` gives other names, and then it says which output each stands for."""
    return len(learnt) == len(names) and all(
        new == old or new not in learnt for old, new in zip(learnt, names, strict=True)
    )


def _frozen(value: object) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _refuse_other_colours(trained: list[int] | None, index: DatasetIndex) -> None:
    """The same indices into a palette in another order would be other classes."""
    found = index.mask_colours
    if not trained or len(found) != len(trained):
        return
    if any(new != old and new in trained for new, old in zip(found, trained, strict=True)):
        raise DataError(
            "these masks' palette lists the run's colours in another order.",
            f"To read them by colour, set data.mask_coding=colour {override('data.mask_values', trained)}",
        )
