"""What an investigation concludes."""

import dataclasses
from typing import Any, Literal

Cause = Literal["record", "stage", "layer", "loss", "gradient", "optimizer", "divergence", "unknown"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Verdict:
    cause: Cause | None  # None when nothing is wrong
    summary: str
    advice: str = ""
    examples: list[int] = dataclasses.field(default_factory=list)  # the guilty ones, by their row in the batch
    records: list[str] = dataclasses.field(default_factory=list)  # their names, where they have any
    stage: str | None = None
    details: dict[str, Any] = dataclasses.field(default_factory=dict)  # such as `layer`, `op` and `line`
    traceback: str = ""

    def __str__(self) -> str:
        return "\n  ".join(filter(None, [self.summary, self.advice]))

    def document(self) -> dict[str, Any]:
        """As in `incident.json`."""
        heading = {"cause": self.cause, "records": self.records, "examples": self.examples, "stage": self.stage}
        return {**heading, "summary": self.summary, "advice": self.advice, **self.details}
