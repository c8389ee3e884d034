"""Everything that stands between a plan and step 1."""

from pathlib import Path

from framework.core.console import say
from framework.core.storage import write_json
from framework.engine.devices import Devices
from framework.engine.feed import open_reader, training_pipeline
from framework.pipeline.dry_run import dry_run
from framework.pipeline.reader import Reader
from framework.plan.resolved import ResolvedPlan
from framework.reports.check_page import write_check_page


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
    write_json(folder / "check.json", findings.document())
    write_check_page(folder / "check.html", resolved)
    if resolved.plan.validate and (training or findings.errors()):
        say(findings.summary())
    findings.refuse_errors(f"Every finding, with pictures: {folder / 'check.html'}")
    resolved.refuse_if_unusable(training)
    assert devices and reader
    return devices, reader
