"""A verdict on one of our own steps, which knows its records and how they were made."""

import dataclasses

from framework.guard.verdict import Verdict
from framework.pipeline.stage_runner import StageOutput


@dataclasses.dataclass(frozen=True, kw_only=True)
class Incident(Verdict):
    guilty: list[int] = dataclasses.field(default_factory=list)  # `records`, by their numbers in the index
    trace: list[StageOutput] = dataclasses.field(default_factory=list)  # one guilty example after each stage
    unreadable: bool = False
