"""What the checks found, as `check.json` and as a short table."""

import dataclasses
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from framework.checks.base import Action, Check, Fault
from framework.core.console import table
from framework.core.errors import ConfigError, DataError
from framework.index.dataset import ALL, DatasetIndex


@dataclasses.dataclass(frozen=True, slots=True)
class Finding:
    code: str
    action: Action
    fault: Fault


@dataclasses.dataclass(frozen=True)
class Findings:
    index: DatasetIndex  # as the checks left it
    checks: dict[str, Check]  # each with the action that it ended up with
    all: list[Finding]

    def about_scoring(self, split: str) -> "Findings":
        """Only those that bear on the scores of one split."""
        scored = self.index.in_split(split)

        def matters(finding: Finding) -> bool:
            fault = finding.fault
            elsewhere = not scored[fault.record] if fault.record is not None else fault.split not in (None, split)
            return not (self.checks[finding.code].about_training or (elsewhere and split != ALL))

        return dataclasses.replace(self, all=list(filter(matters, self.all)))

    def grouped(self) -> dict[tuple[str, Action], list[Fault]]:
        groups: dict[tuple[str, Action], list[Fault]] = defaultdict(list)
        for finding in self.all:
            groups[finding.code, finding.action].append(finding.fault)
        return dict(sorted(groups.items(), key=lambda group: group[0][1] != "error"))

    def split_counts(self) -> dict[str, dict[str, int]]:
        members = {split: self.index.in_split(split) for split in self.index.split_names}
        for records in members.values():
            records[self.index.excluded] = False
        return {
            split: {"records": int(records.sum()), "boxes": int(records[self.index.box_records].sum())}
            for split, records in members.items()
        }

    def document(self) -> dict[str, Any]:
        def entry(finding: Finding) -> dict[str, Any]:
            record = finding.fault.record
            split, name = (
                (finding.fault.split, None)
                if record is None
                else (self.index.split_of(record), self.index.names[record])
            )
            return {
                "code": finding.code,
                "action": finding.action,
                "split": split,
                "record": name,
                "message": finding.fault.message,
            }

        about: dict[str, Any] = {"task": self.index.contents.task, "classes": list(self.index.classes.names)}
        about["guesses"] = [dataclasses.asdict(guess) for guess in self.index.guesses]
        if len(self.index.excluded):
            about["excluded"] = [self.index.names[record] for record in self.index.excluded.tolist()]
        return {**about, "splits": self.split_counts(), "findings": list(map(entry, self.all))}

    def describe(self, fault: Fault) -> str:
        """It names the record once, and a file in the working folder by its path from there."""
        if fault.record is None:
            return fault.message
        name, message = self.index.names[fault.record], fault.message
        if re.search(rf"/{re.escape(name)}(?![^\s:])", message):
            return re.sub(rf"(?<!\S){re.escape(str(Path.cwd()))}/", "", message)
        return f"{name}: {message}"

    def advice(self, code: str, action: Action, faults: list[Fault]) -> str:
        check = self.checks[code]
        if action in ("fix", "drop"):
            return ""
        lines = [faults[0].advice or check.advice]
        if faults[0].record is not None and check.can_drop:
            lines.append(f"To go on without them, set validate.{code}.action=drop")
        elif action == "error":
            lines.append(f"To go on regardless, set validate.{code}.action=warn")
        return "\n".join(filter(None, lines))

    def summary(self) -> str:
        rows: list[tuple[str, ...]] = []
        for (code, action), faults in self.grouped().items():
            first, *rest = self._examples_and_fix(code, action, faults)
            rows += [(code, f"{len(faults):,}", action, first), *(("", "", "", line) for line in rest)]
        return table(("finding", "count", "action", "examples and fix"), rows) if rows else "checks: no findings."

    def _examples_and_fix(self, code: str, action: Action, faults: list[Fault]) -> list[str]:
        examples = map(self.describe, faults[: 3 if action == "error" else 1])
        return [*examples, *self.advice(code, action, faults).splitlines()]

    def errors(self) -> dict[str, list[Fault]]:
        return {code: faults for (code, action), faults in self.grouped().items() if action == "error"}

    def refuse_errors(self, details: str) -> None:
        if errors := self.errors():
            lines = []
            for code, faults in errors.items():
                first, *rest = self._examples_and_fix(code, "error", faults)
                lines += [f"{code} ({len(faults):,}): {first}", *(f"  {line}" for line in rest)]
            if all(self.checks[code].refusal is ConfigError for code in errors):
                raise ConfigError("the model or a stage was refused.", *lines, details, document=self.document())
            raise DataError("the data was refused.", *lines, details, document=self.document())
