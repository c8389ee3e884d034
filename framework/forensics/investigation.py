"""From a fault to a verdict: first the data, then the model."""

import dataclasses

import numpy as np

from framework.core.errors import join_truncated
from framework.engine.evaluation import EvaluationError, Evaluator
from framework.engine.progress import Progress
from framework.engine.step import TrainStep
from framework.forensics.data import examine_data
from framework.forensics.incident import Incident
from framework.forensics.instruments import watching_layers
from framework.forensics.model import GROWN, divergence, examine_model, weight_growth
from framework.pipeline.batch import Batch
from framework.pipeline.pipeline import TrainingPipeline
from framework.plan.plan import Plan


def investigate_step(
    pipeline: TrainingPipeline, train_step: TrainStep, step: int, batch: Batch | None, progress: Progress
) -> Incident:
    """`batch` is None when the pipeline could not make it."""
    if batch is None or not batch["is_valid"].all():
        return investigate_batch(pipeline, step, batch, progress.quarantined)
    incident = examine_model(train_step, pipeline.index, batch, progress)
    for slot, position in enumerate(pipeline.positions(step)):
        if batch.records[slot] in incident.guilty:
            trace = pipeline.trace(batch.records[slot], position)[0]
            return dataclasses.replace(incident, trace=[output for output in trace if not output.partner])
    return incident


def investigate_batch(pipeline: TrainingPipeline, step: int, batch: Batch | None, quarantine: list[int]) -> Incident:
    positions = pipeline.positions(step)
    suspects = zip(pipeline.sampler.records_at(positions), positions, strict=True)
    flagged = [suspect for slot, suspect in enumerate(suspects) if batch is None or not batch["is_valid"][slot]]
    return examine_data(pipeline, flagged, quarantine) or _vanished()


def investigate_evaluation(plan: Plan, evaluator: Evaluator, error: EvaluationError, progress: Progress) -> Incident:
    pipeline = evaluator.pipeline
    for start in range(0, len(error.records), 64):
        if incident := examine_data(pipeline, [(record, 0) for record in error.records[start : start + 64]]):
            return incident
    trace = pipeline.trace(error.records[0])[0]
    image = np.concatenate(list(trace[-1].example.images.values()), -1).astype(np.float32)
    with watching_layers(evaluator.network) as sites:
        evaluator.network(error.state, np.stack([image, image]), training=False)
    if (growth := weight_growth(error.state, progress)) > GROWN:
        return divergence(plan, growth, progress, sites[0] if sites else None)
    names = join_truncated(pipeline.index.names[record] for record in error.records)
    return Incident(
        cause="layer" if sites else "loss",
        summary=f"the data is clean, but {sites[0] if sites else 'the loss'} is not finite for {names}.",
        advice="Look there for a division, root or logarithm that can leave its domain.",
        guilty=error.records,
        details={"layer": sites[0].name} if sites else {},
        trace=trace,
    )


def _vanished() -> Incident:
    return Incident(
        cause="record",
        summary="the batch could not be made, yet each of its records is sound when read again.",
        advice="The storage may have failed for a moment: resume the run.",
        unreadable=True,
    )
