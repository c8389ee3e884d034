"""Everything that stands between a plan and step 1."""

from pathlib import Path

from framework.core.console import say
from framework.core.storage import write_json
from framework.engine.rig import Rig
from framework.pipeline.dry_run import dry_run
from framework.plan.setup import Setup
from framework.reports.check_page import write_check_page


def vet(setup: Setup, folder: Path, training: bool = False) -> Rig:
    """Dry-run the pipeline, and write `check.json` and `check.html`. Raises if any finding is an error."""
    findings = setup.findings
    say(setup.describe())
    rig = None
    if len(setup.members) and not findings.errors():  # bad data is refused before TensorFlow is imported
        setup.refuse_if_unusable(training)
        rig = Rig(setup, training)
        rig.pipeline.refuse_stateful_stages()
        if setup.plan.validate:
            dry_run(rig.pipeline, findings)
    write_json(folder / "check.json", findings.document())
    write_check_page(folder / "check.html", setup)
    if setup.plan.validate and (training or findings.errors()):
        say(findings.summary())
    findings.refuse_errors(f"Every finding, with pictures: {folder / 'check.html'}")
    setup.refuse_if_unusable(training)
    assert rig
    return rig
