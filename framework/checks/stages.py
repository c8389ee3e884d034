"""What a user's stage does to labels. The records alone cannot show it, so the dry run reports under these checks."""

import dataclasses
from collections.abc import Iterator

from framework.checks.base import Check, Fault, ModelView
from framework.index.dataset import DatasetIndex


@dataclasses.dataclass(frozen=True, kw_only=True)
class _InTheDryRun(Check):
    can_drop = False

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        return iter(())


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageBreaksLabels(_InTheDryRun):
    """In the dry run, a stage yields a label that cannot be true, such as an inverted box or an unknown class."""

    advice = "Correct the stage, or the guards will halt the run on it. `interlock preview` shows its output."


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageMovesPixels(_InTheDryRun):
    """In the dry run, a stage moves the picture, and boxes or masks stay where they were."""

    advice = "Use a stage that moves labels too, such as Flip, Affine or a Keras layer, or write one with `warp`."
