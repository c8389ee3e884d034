"""What a check is: records in, faults out. Config picks what is done about them."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from framework.core.schema import Auto, SettingError
from framework.index.dataset import DatasetIndex

Action = Literal["error", "warn", "fix", "drop", "ignore"]


@dataclasses.dataclass(frozen=True, slots=True)
class Fault:
    message: str
    record: int | None = None  # None when it is about the whole set
    box: int | None = None  # its place in the index's `boxes`


@dataclasses.dataclass(frozen=True)
class ModelView:
    """The data as the model will get it."""

    scales: np.ndarray  # [records, 2]: how much each record's width and height are magnified
    anchors: np.ndarray  # [anchors, 2]: widths and heights; empty for a model without any
    match_iou: float  # the overlap at which an anchor learns a box well


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check:
    """Subclass this with `find`. The key under `validate` is the finding code."""

    action: Action | Auto = "auto"
    """`auto` is the check's usual action."""

    usual_action: ClassVar[Action] = "error"
    advice: ClassVar[str] = "Correct the data."
    can_drop: ClassVar[bool] = True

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
        """Repair one fault in the index. Returns "fix", or "drop" when nothing is left to keep."""
        raise NotImplementedError


def box_faults(index: DatasetIndex, faulty: np.ndarray, reason: str) -> Iterator[Fault]:
    """A fault for each remaining box that is marked. `reason` may use {width} and {height} of its image."""
    for box in np.flatnonzero(faulty & index.box_kept).tolist():
        record = int(index.box_records[box])
        height, width = index.sizes[record]
        corners = ", ".join(f"{value:g}" for value in index.boxes[box])
        yield Fault(f"box ({corners}) {reason.format(width=width, height=height)}", record, box)
