"""Everything that stands between a plan and step 1."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from framework.checks.base import Action, Fault
from framework.checks.findings import Finding
from framework.checks.training.base import Examiner
from framework.checks.training.evidence import Log
from framework.core.capabilities import Capability, has_capability
from framework.core.console import say
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.network.network import Network
from framework.engine.train.feed import Feed, evaluation_pipeline, open_reader, training_pipeline
from framework.forensics.checkup import training_checks
from framework.forensics.run_evidence import RunEvidence
from framework.io.storage import write_json
from framework.pipeline.dry_run import dry_run
from framework.pipeline.reader import Reader
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.reports.check_page import write_check_page
from framework.runs.run import Run
from framework.runs.trust import foreign_code
from framework.workflows.duration import Duration, estimate_duration


@dataclasses.dataclass(frozen=True)
class Checked:
    resolved: ResolvedPlan
    duration: Duration | None

    def document(self) -> dict[str, Any]:
        resolved, framing = self.resolved, self.resolved.plan.input
        seen = {"size": framing.size, "fit": framing.fit, "scale": framing.scale, "reason": framing.reason}
        training: dict[str, Any] = {"steps": resolved.steps, "batch_size": resolved.batch_size}
        if self.duration:
            training |= dataclasses.asdict(self.duration)
        return resolved.findings.document() | {"input": seen, "training": training}


@memory_advice()
def check(plan: Plan, folder: Path, timed: bool = True) -> Checked:
    """All that `train` does before step 1. If it is `timed`, a few steps are taken too, and nothing is kept of them."""
    Run(folder).refuse_if_taken()
    resolved = ResolvedPlan.of(plan, replicas=lambda: Devices.start(plan.runtime).replicas)
    devices, reader = preflight(resolved, folder)
    duration = None
    if timed and "train" in resolved.index.split_names:
        say("time: taking a few steps, to tell how long the training will be. --no-timing skips that.")
        duration = estimate_duration(resolved, devices, reader)
    checked = Checked(resolved, duration)
    write_json(folder / "check.json", checked.document())
    return checked


@memory_advice()
def preflight(resolved: ResolvedPlan, folder: Path, training: bool = False) -> tuple[Devices, Reader]:
    """Dry-run the pipeline, and write `check.json` and `check.html`. Raises if any finding is an error."""
    findings = resolved.findings
    say(resolved.describe())
    devices, reader = None, None
    if len(resolved.members) and not findings.errors():  # bad data is refused before TensorFlow is imported
        resolved.refuse_if_unusable(training)
        devices = Devices.start(resolved.plan.runtime, training)
        reader = open_reader(resolved, training)
        pipeline = training_pipeline(resolved, reader)
        pipeline.refuse_stateful_stages()
        if resolved.plan.validate:
            dry_run(pipeline, findings, has_foreign_code=bool(foreign_code(resolved.plan.config())))
            feed = Feed(pipeline, resolved.plan.task.targets, devices, resolved.plan.task.batch_targets)
            findings.all.extend(_training_findings(resolved, devices, feed, reader))
    write_json(folder / "check.json", findings.document())
    write_check_page(folder / "check.html", resolved)
    if findings.errors():
        if lesser := [finding for finding in findings.all if finding.action != "error"]:
            say(dataclasses.replace(findings, all=lesser).summary())  # the refusal tells of the errors
    elif training and resolved.plan.validate:
        say(findings.summary())
    findings.refuse_errors(f"Every finding, with pictures: {folder / 'check.html'}")
    resolved.refuse_if_unusable(training)
    assert devices and reader
    return devices, reader


def _training_findings(resolved: ResolvedPlan, devices: Devices, feed: Feed, reader: Reader) -> list[Finding]:
    """What shows before step 1. Building a model takes seconds, which a shipped one with its own loss is spared."""
    plan, checks = resolved.plan, training_checks(resolved)
    is_frozen = plan.model.freeze not in ("auto", ()) and not plan.model.weights
    is_plain = has_capability(plan.model, Capability.VALID_NETWORK) and not is_frozen
    if is_plain and not plan.has_foreign_task:
        checks = {
            code: check for code, check in checks.items() if not (check.needs_model and check.trusts_valid_networks)
        }
    if plan.model.weights:  # they are loaded later
        checks = {code: check for code, check in checks.items() if not check.needs_loaded_weights}
    build = functools.cache(lambda: Network(plan.task, plan.seed, devices))
    if any(check.needs_model and "start" in check.moments for check in checks.values()):
        build()  # a model that cannot be built is refused here, and not passed over as a check that cannot judge
    evidence = RunEvidence(resolved, Log(), build, feed, evaluation_pipeline(resolved, reader))
    findings = []
    for found in Examiner(checks).look(evidence, "start"):
        action: Action = "warn" if found.symptom.doubtful else checks[found.code].chosen_action
        findings.append(Finding(found.code, action, Fault(found.symptom.message, advice=found.symptom.advice)))
    return findings
