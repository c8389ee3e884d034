"""Everything that stands between a plan and step 1."""

from pathlib import Path

from framework.core.console import say
from framework.core.storage import write_json
from framework.engine.rig import Rig
from framework.pipeline.dry_run import dry_run
from framework.plan.resolved import ResolvedPlan
from framework.reports.check_page import write_check_page


def preflight(resolved: ResolvedPlan, folder: Path, training: bool = False) -> Rig:
    """Dry-run the pipeline, and write `check.json` and `check.html`. Raises if any finding is an error."""
    findings = resolved.findings
    say(resolved.describe())
    rig = None
    if len(resolved.members) and not findings.errors():  # bad data is refused before TensorFlow is imported
        resolved.refuse_if_unusable(training)
        rig = Rig(resolved, training)
        rig.pipeline.refuse_stateful_stages()
        if resolved.plan.validate:
            dry_run(rig.pipeline, findings)
    write_json(folder / "check.json", findings.document())
    write_check_page(folder / "check.html", resolved)
    if resolved.plan.validate and (training or findings.errors()):
        say(findings.summary())
    findings.refuse_errors(f"Every finding, with pictures: {folder / 'check.html'}")
    resolved.refuse_if_unusable(training)
    assert rig
    return rig
