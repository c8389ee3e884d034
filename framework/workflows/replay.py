"""Rebuilding one step's batch, verifying it against its snapshot, and explaining it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError, MismatchError, join_truncated
from framework.engine.devices.devices import Devices
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError
from framework.engine.train.feed import Feed, evaluation_pipeline, open_reader, training_pipeline
from framework.engine.train.optimizer import rate_at
from framework.engine.train.progress import Progress
from framework.engine.train.recalibration import Recalibrator
from framework.engine.train.step import TrainStep
from framework.forensics.incident import Incident
from framework.forensics.investigation import investigate_batch, investigate_evaluation, investigate_step
from framework.index.dataset import DatasetIndex
from framework.index.splits.history import History
from framework.io.outputs import claim
from framework.io.storage import write_arrays
from framework.pipeline.batch import Batch
from framework.pipeline.pipeline import TrainingPipeline
from framework.pipeline.reader import Reader
from framework.plan.resolved import ResolvedPlan, index_for
from framework.reports.drawing import contact_sheet, draw, save_picture
from framework.reports.incident_page import write_incident_page
from framework.reports.traces import show_trace
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run
from framework.workflows.drift import environment_changes
from framework.workflows.opening import Amend, plan_of


def replay(
    run: Run, step: int | None, out: Path | None = None, amend: Amend = dict, trust: bool = False
) -> dict[str, Any]:
    step, evidence = _choose(run, step)
    if out:
        claim(out / name for name in ("batch.npz", "batch.png", "incident.html"))
    line, recorded = run.steps.at(step), run.incidents[evidence] if evidence else {}
    plan = plan_of(run.config_at(step), trust, amend)
    resolved = ResolvedPlan.of(plan, index_for(plan, history=History(splits=run.splits(plan.config()))))
    resolved.refuse_if_unusable()
    devices, reader = Devices.start(resolved.plan.runtime), open_reader(resolved)
    pipeline = training_pipeline(resolved, reader)
    feed = Feed(pipeline, resolved.plan.task.targets, devices, resolved.plan.task.batch_targets)

    # A skipped fault leaves two snapshots: the batch that failed, and the one with blank slots that was trained on.
    expected: list[tuple[list[int], str | None]] = [(line.get("blanked", []), line["batch_digest"])] if line else []
    if recorded.get("phase") == "training":
        expected.insert(0, (recorded["quarantined"], recorded.get("batch_digest")))
    batches = [feed.rebuilt(step, quarantine) for quarantine, _ in expected]
    digests = [None if batch is None else batch.digest for batch in batches]
    matches, batch = digests == [digest for _, digest in expected], batches[0]

    incident, in_evaluation = None, recorded.get("phase") == "evaluation"
    if not in_evaluation and (batch is None or not batch.is_valid.all()):
        incident = investigate_batch(pipeline, resolved.plan.task.targets, step, batch, expected[0][0])
    elif evidence:
        before, train_step = Checkpoint.load(evidence / "state.npz"), TrainStep(resolved.plan, devices)
        progress = Progress.from_notes(before.notes)
        train_step.restore(before.arrays)
        if in_evaluation:
            incident = _evaluate_again(resolved, reader, feed, train_step, progress)
        elif batch is not None:
            rate = rate_at(resolved.plan.optimizer, step, resolved.steps)
            if not (outcome := train_step.step(batch, rate, progress.limits(resolved.plan.guard))).is_valid:
                incident = investigate_step(pipeline, train_step, batch, outcome, progress)
    names, changes = resolved.index.names, run.data_changes(resolved.index)
    document = {"step": step, **incident.document()} if incident else _healthy(step, line or {}, resolved.index)
    if recorded and not incident:
        document["summary"] += f" The fault did not come again. At the time, {recorded['summary']}"
    document |= {"matches_snapshot": matches, "changed_records": changes.names if changes else []}
    document |= {"batch": [names[record] for record in pipeline.sampler.records_at(pipeline.positions(step))]}
    document["files"] = _write(out or run.folder / "replays" / str(step), pipeline, batch, incident, document)
    if not matches:
        cause = f"The data has changed: {changes}." if changes else _cause_besides_data(run, devices)
        raise MismatchError(f"the rebuilt batch of step {step:,} differs from its snapshot.", cause, document=document)
    if changes:
        document["summary"] += f" The data has changed outside this batch: {changes}."
    return document


def _cause_besides_data(run: Run, devices: Devices) -> str:
    cause = "The data is the same, so an override, your own code, a library or the kind of CPU differs."
    changed = environment_changes(run, devices)
    return f"{cause} Since the run: {'; '.join(changed)}." if changed else cause


def _choose(run: Run, step: int | None) -> tuple[int, Path | None]:
    incidents, last = run.incidents, run.steps.last_step()
    if step is None and not incidents:
        raise ConfigError(f"{run} has no incident to replay.", f"Name a step from 1 to {last:,} with --step N.")
    step = [*incidents.values()][-1]["step"] if step is None else step
    evidence = next((folder for folder, incident in incidents.items() if incident["step"] == step), None)
    if not evidence and not 1 <= step <= last:
        raise ConfigError(f"{run} has no step {step}.", f"Name one from 1 to {last:,} with --step N.")
    return step, evidence


def _evaluate_again(
    resolved: ResolvedPlan, reader: Reader, feed: Feed, train_step: TrainStep, progress: Progress
) -> Incident | None:
    evaluator = Evaluator(resolved, evaluation_pipeline(resolved, reader), train_step.network, train_step.devices)
    weights = Recalibrator(train_step, feed, resolved.steps).weights(progress.quarantined)
    try:
        evaluator.score(weights, "val", progress.quarantined)
    except EvaluationError as error:
        return investigate_evaluation(evaluator, error)
    return None


def _healthy(step: int, line: Mapping[str, Any], index: DatasetIndex) -> dict[str, Any]:
    spike = [index.names[record] for record in line.get("spike", []) if record < len(index)]
    summary = "the batch is finite and in range" + (f", and its loss was {line['loss']:.4g}." if line else ".")
    summary += f" That was a spike, led by {join_truncated(spike)}." if spike else ""
    return {"step": step, "cause": None, "records": [], "stage": None, "summary": summary, "spike": spike}


def _write(
    folder: Path, pipeline: TrainingPipeline, batch: Batch | None, incident: Incident | None, document: dict[str, Any]
) -> list[Path]:
    files = []
    if batch is not None:
        files += [folder / "batch.npz", folder / "batch.png"]
        write_arrays(files[0], pipeline.arrays(batch))
        pictures = [draw(pipeline.example(batch, slot)) for slot in range(len(batch))]
        save_picture(files[1], contact_sheet(pictures, document["batch"]))
    if incident:
        files.append(folder / "incident.html")
        write_incident_page(files[-1], document, incident.traceback, trace=show_trace(incident.trace))
    return files
