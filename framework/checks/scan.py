"""Run the checks in order, and carry out each one's action."""

import dataclasses

from framework.checks.base import Action, Check, Fault, ModelView
from framework.checks.boxes import BoxDuplicate, BoxEmpty, BoxInverted, BoxOutsideImage
from framework.checks.conventions import BoxFormatSuspect
from framework.checks.findings import Finding, Findings
from framework.checks.learnability import AnchorCoverage, BoxTiny
from framework.core.console import count, say
from framework.index.dataset import DatasetIndex

_MISLED_BY_A_CONVENTION = (BoxDuplicate, BoxEmpty, BoxInverted, BoxOutsideImage, BoxTiny, AnchorCoverage)


def scan(index: DatasetIndex, checks: dict[str, Check], view: ModelView) -> Findings:
    """One pass reports every fault. `Findings.checks` holds the action that each check ended up with."""
    findings = Findings(index, {})
    misread = False
    for code, check in checks.items():
        action = check.chosen_action
        skipped = action == "ignore" or (misread and isinstance(check, _MISLED_BY_A_CONVENTION))
        faults = [] if skipped else list(check.find(index, view))
        if faults and isinstance(check, BoxFormatSuspect):
            action = "warn" if check.action == "auto" and _user_chose_box_actions(checks) else action
            misread = action == "error"
        findings.checks[code] = dataclasses.replace(check, action=action)
        findings.all += [Finding(code, _act(index, check, action, fault), fault) for fault in faults]
    if checks and not any(finding.action == "error" for finding in findings.all):
        _leave_out_unreadable(index)
    return findings


def _user_chose_box_actions(checks: dict[str, Check]) -> bool:
    return any(isinstance(check, BoxInverted | BoxOutsideImage) and check.action != "auto" for check in checks.values())


def _act(index: DatasetIndex, check: Check, action: Action, fault: Fault) -> Action:
    if action == "fix":
        action = check.fix(index, fault)
    if action == "drop" and fault.box is not None:
        index.box_kept[fault.box] = False
    elif action == "drop" and fault.record is not None:
        index.kept[fault.record] = False
    return action


def _leave_out_unreadable(index: DatasetIndex) -> None:
    """`warn` and `ignore` let a run start, but there is no way to train on what cannot be read."""
    unreadable = ~index.readable
    unreadable[[record for record, code, _ in index.pixels.problems if code != "non_finite"]] = True
    if (remaining := unreadable & index.kept).any():
        say(f"data: left out {count(remaining.sum(), 'record')} that cannot be read.")
        index.kept &= ~unreadable
