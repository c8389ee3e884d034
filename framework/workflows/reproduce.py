"""Training a run again, and holding each step against the original's."""

from pathlib import Path

from framework.core.errors import DataError, MismatchError, NumericError
from framework.io.storage import plain
from framework.plan.resolved import ResolvedPlan, index_for
from framework.runs import saved_config
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Difference, Manifest, Reproduction, StepLine
from framework.runs.run import Run
from framework.workflows.check import preflight
from framework.workflows.drift import environment_changes
from framework.workflows.opening import Amend, plan_of, refuse_if_data_is_elsewhere
from framework.workflows.resume import inherit
from framework.workflows.train import build_step, create, run_training, starting

_BATCH_KEYS = ("records", "batch_digest", "blanked")
_EXPLANATIONS = {
    "batch": "the batch differs",
    "arithmetic": "the batch is the same, but the arithmetic differs",
    "length": "one run ends there and the other does not",
    "weights": "every step's line is the same, but the final weights differ",
}


class _StepChecker:
    """Follows the new run's lines, and stops it at the first that differs or at the original's end."""

    def __init__(self, original: Run, start: int) -> None:
        self._lines = (line for line in original.steps if line["step"] > start)
        self._stop_at = (
            original.steps.last_step() if original.manifest["status"] in ("running", "interrupted") else None
        )
        self.compared = 0
        self.difference: tuple[int, Difference] | None = None

    def __call__(self, line: StepLine) -> bool:
        line, expected = plain(line), next(self._lines, None)
        if expected is None:
            self.difference = None if self._stop_at is not None else (line["step"], "length")
            return True
        self.compared += 1
        if any(line.get(key) != expected.get(key) for key in _BATCH_KEYS):
            self.difference = line["step"], "batch"
        elif any(line.get(key) != value for key, value in expected.items() if key != "spike"):
            self.difference = line["step"], "arithmetic"
        return self.difference is not None or line["step"] == self._stop_at

    def conclude(self, original: Run, copy: Run) -> None:
        digests = original.manifest.get("weights_digest"), copy.manifest.get("weights_digest")
        if self.difference is None and (unreached := next(self._lines, None)):
            self.difference = unreached["step"], "length"
        elif self.difference is None and self._stop_at is None and digests[0] != digests[1]:
            self.difference = copy.steps.last_step(), "weights" if all(digests) else "length"


def reproduce(run: Run, folder: Path, amend: Amend = dict, trust: bool = False) -> Reproduction:
    plan, copy = plan_of(run.config, trust, amend), Run(folder)
    refuse_if_data_is_elsewhere(run, plan, "reproduce")
    index = index_for(plan, history=run.history(plan.config()))
    data_changes, resolved = run.data_changes(index), ResolvedPlan.of(plan, index)
    if data_changes and resolved.findings.errors():
        resolved.findings.refuse_errors(f"It has changed since {run} was trained: {data_changes}.")
    origin = Checkpoint.load(run.checkpoints.origin) if run.checkpoints.origin.exists() else None
    checker = _StepChecker(run, origin.step if origin else 0)
    with starting(copy, plan) as copy:
        devices, reader = preflight(resolved, copy.folder, training=True)
        train_step = build_step(resolved, devices, reader)
        facts: Manifest = inherit(run, copy, origin.step) if origin and origin.step else {}
        facts["reproduces"] = str(run.folder.resolve())
        create(copy, resolved, train_step, origin, **facts)
        try:
            # The user's callbacks would write over the original's files.
            run_training(copy, resolved, reader, train_step, origin, checker, observed=False)
        except (NumericError, DataError):
            if not copy.incidents:
                raise
        checker.conclude(run, copy)

    step, kind = checker.difference or (None, None)
    differences = saved_config.differences(run.config, resolved.plan.config())
    changed = [f"config {key}: {old} -> {new}" for key, (old, new) in differences.items()]
    changed += [*([f"data: {data_changes}"] if data_changes else []), *environment_changes(run, train_step.devices)]
    document: Reproduction = {
        "identical": step is None,
        "first_difference": step,
        "kind": kind,
        "steps_compared": checker.compared,
        "changed": changed,
        "changed_records": data_changes.names if data_changes else [],
        "run": copy.folder,
    }
    if kind:
        reasons = changed or ["Nothing on record has changed: look at your own code, and at runtime.deterministic."]
        raise MismatchError(f"{run} differs from step {step:,}: {_EXPLANATIONS[kind]}.", *reasons, document=document)
    return document
