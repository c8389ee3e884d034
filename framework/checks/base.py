"""What a check is: records in, faults out. Config picks what is done about them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

import numpy as np

from framework.core.errors import DataError, InterlockError
from framework.core.schema import Auto, SettingError
from framework.fields import Field
from framework.index.dataset import DatasetIndex

Action = Literal["error", "warn", "fix", "drop", "ignore"]


@dataclasses.dataclass(frozen=True, slots=True)
class Fault:
    message: str
    record: int | None = None  # None when it is about the whole set
    box: int | None = None  # its place in the index's `boxes`
    split: str | None = None  # when it is about one split as a whole
    set_name: str | None = None  # when it was found in one set of a mixture
    advice: str = ""  # in place of the check's own


@dataclasses.dataclass(frozen=True)
class ModelView:
    """The data as the model will get it."""

    scales: np.ndarray  # [records, 2]: how much each record's width and height are magnified
    anchors: np.ndarray  # [anchors, 2]: widths and heights; empty for a model without any
    match_iou: float  # the overlap at which an anchor learns a box well
    fields: tuple[Field, ...] = ()  # the labels that the task takes
    # In training. A plain default would be a class attribute, which would hide a deferred view's own value.
    takes_crops: bool = dataclasses.field(default_factory=bool)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check:
    """Subclass this with `find`. The key under `validate` is the finding code."""

    action: Action | Auto = "auto"
    """`auto` is the check's usual action."""

    usual_action: ClassVar[Action] = "error"
    advice: ClassVar[str] = "Correct the data."
    can_drop: ClassVar[bool] = True
    about_training: ClassVar[bool] = False  # what it finds does not stand in the way of scoring
    refusal: ClassVar[type[InterlockError]] = DataError  # which gives the exit status
    of_each_set: ClassVar[bool] = False  # in a mixture, `find` gets each set on its own, and not the whole

    def __post_init__(self) -> None:
        if self.action not in (*self.actions(), "auto"):
            raise SettingError(
                f"it cannot {self.action} what it finds. Set action to one of {', '.join(self.actions())}"
            )

    @classmethod
    def actions(cls) -> list[Action]:
        possible: dict[Action, bool] = {"fix": cls.fix is not Check.fix, "drop": cls.can_drop}
        return ["error", "warn", *(action for action in possible if possible[action]), "ignore"]

    @property
    def chosen_action(self) -> Action:
        return self.usual_action if self.action == "auto" else self.action

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        raise NotImplementedError

    def fix(self, index: DatasetIndex, fault: Fault) -> Action:
        """Repair one fault in a draft of the next index. Returns "fix", or "drop" when nothing is left to keep."""
        raise NotImplementedError

    def act(self, index: DatasetIndex, faults: Sequence[Fault]) -> tuple[DatasetIndex, list[Action]]:
        """The index with these faults fixed or dropped, and what was done about each."""
        if not faults or self.chosen_action not in ("fix", "drop"):
            return index, [self.chosen_action] * len(faults)
        draft = index.draft()
        actions: list[Action] = [self.fix(draft, fault) if self.chosen_action == "fix" else "drop" for fault in faults]
        for fault, action in zip(faults, actions, strict=True):
            if action == "drop" and fault.box is not None:
                draft.objects.kept[fault.box] = False
            elif action == "drop" and fault.record is not None:
                draft.kept[fault.record] = False
        return draft.replace(), actions


def box_faults(index: DatasetIndex, faulty: np.ndarray, reason: str) -> Iterator[Fault]:
    """A fault for each remaining box that is marked. `reason` may use {width} and {height} of its image."""
    for box in np.flatnonzero(faulty & index.objects.kept).tolist():
        record = int(index.box_records[box])
        height, width = index.sizes[record]
        corners = ", ".join(f"{value:g}" for value in index.boxes[box])
        yield Fault(f"box ({corners}) {reason.format(width=width, height=height)}", record, box)
