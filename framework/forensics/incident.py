"""The verdict on a step."""

import dataclasses
from typing import Any, Literal

from framework.index.dataset import DatasetIndex
from framework.pipeline.stage_runner import StageOutput

Cause = Literal["record", "stage", "layer", "loss", "gradient", "divergence"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Incident:
    cause: Cause
    summary: str
    advice: str
    guilty: list[int] = dataclasses.field(default_factory=list)
    stage: str | None = None
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    trace: list[StageOutput] = dataclasses.field(default_factory=list)  # one guilty example after each stage
    unreadable: bool = False

    def document(self, step: int, index: DatasetIndex) -> dict[str, Any]:
        names = [index.names[record] for record in self.guilty]
        heading = {"step": step, "cause": self.cause, "records": names, "stage": self.stage}
        return {**heading, "summary": self.summary, "advice": self.advice, **self.details}
