"""What a run does on a fault: save the evidence, investigate, and give the verdict."""

from pathlib import Path
from typing import Any

from framework.core.errors import DataError, InterlockError, NumericError
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.loop import StepFailure
from framework.engine.train.progress import Progress
from framework.engine.train.step import TrainStep
from framework.forensics.investigation import investigate_batch, investigate_evaluation, investigate_step
from framework.guard.evidence import write_incident
from framework.io.storage import read_json, write_arrays
from framework.pipeline.pipeline import TrainingPipeline
from framework.reports.traces import show_trace
from framework.runs.run import Run


def explain(
    fault: StepFailure, *, run: Run, pipeline: TrainingPipeline, train_step: TrainStep, evaluator: Evaluator
) -> tuple[list[int], InterlockError]:
    progress, plan = Progress.from_notes(fault.before.notes), train_step.plan
    facts: dict[str, Any] = {
        "phase": "evaluation" if fault.evaluation else "training",
        "quarantined": progress.quarantined,
    }
    folder = _folder_for(run, fault.step, facts)
    fault.before.save(folder / "state.npz")
    if fault.batch is not None:
        write_arrays(folder / "batch.npz", pipeline.arrays(fault.batch))
        facts |= {"batch_records": fault.batch.records, "batch_digest": fault.batch.digest}
    if fault.evaluation:
        incident = investigate_evaluation(evaluator, fault.evaluation)
    elif fault.batch and fault.outcome:
        incident = investigate_step(pipeline, train_step, fault.batch, fault.outcome, progress)
    else:
        targets = plan.task.targets
        incident = investigate_batch(pipeline, targets, fault.step, fault.batch, progress.quarantined, fault.error)
    document = {"step": fault.step, **incident.document(), **facts}
    write_incident(folder, document, incident.traceback, trace=show_trace(incident.trace))

    when = f"in the evaluation after step {fault.step:,}" if fault.evaluation else f"at step {fault.step:,}"
    can_skip = incident.guilty and plan.guard.on_fault == "halt"
    error = (DataError if incident.unreadable else NumericError)(
        f"{when}, {incident.summary}",
        incident.advice,
        f"No weight was changed by it. The evidence, with pictures: {folder / 'incident.html'}",
        f"To go on without the record: {run.command('resume', 'guard.on_fault=skip')}" if can_skip else "",
        document=document,
    )
    return incident.guilty, error


def _folder_for(run: Run, step: int, facts: dict[str, Any]) -> Path:
    """A resumed run that meets the same fault again reuses its folder. Another fault at that step gets a new one."""
    folder, number = run.folder / "incidents" / str(step), 1
    while (path := folder / "incident.json").exists() and not facts.items() <= read_json(path).items():
        number += 1
        folder = folder.with_name(f"{step}-{number}")
    return folder
