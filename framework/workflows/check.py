"""Everything that stands between a plan and step 1."""

from pathlib import Path

from framework.checks import ModelRescales
from framework.checks.findings import Finding
from framework.core.capabilities import Capability, has_capability
from framework.core.console import say
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.devices.isolation import own_keras_session
from framework.engine.train.feed import open_reader, training_pipeline
from framework.io.storage import write_json
from framework.pipeline.dry_run import dry_run
from framework.pipeline.reader import Reader
from framework.plan.resolved import ResolvedPlan
from framework.reports.check_page import write_check_page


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
            dry_run(pipeline, findings)
            findings.all.extend(_model_findings(resolved))
    write_json(folder / "check.json", findings.document())
    write_check_page(folder / "check.html", resolved)
    if resolved.plan.validate and (training or findings.errors()):
        say(findings.summary())
    findings.refuse_errors(f"Every finding, with pictures: {folder / 'check.html'}")
    resolved.refuse_if_unusable(training)
    assert devices and reader
    return devices, reader


def _model_findings(resolved: ResolvedPlan) -> list[Finding]:
    """Build the model, and probe whether it takes the range that it states."""
    plan = resolved.plan
    check, problem = plan.validate.get("model_rescales"), plan.task.problem
    is_valid = has_capability(plan.model, Capability.VALID_NETWORK)
    if is_valid or not isinstance(check, ModelRescales) or check.chosen_action == "ignore":
        return []
    with own_keras_session(plan.seed):
        shape = *problem.size, problem.channels
        faults = list(check.judge(plan.model.build(problem), shape, resolved.model_range))
    return [Finding("model_rescales", check.chosen_action, fault) for fault in faults]
