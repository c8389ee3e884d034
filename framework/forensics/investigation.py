"""From a fault in our own loop to a verdict: first the data, then the model."""

import numpy as np

from framework.core.errors import join_truncated
from framework.core.lazy import tf
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError
from framework.engine.train.progress import Progress
from framework.engine.train.step import Outcome, TrainStep
from framework.forensics.data import examine_data
from framework.forensics.incident import Incident
from framework.forensics.steps import FailedEvaluation, FailedTraining
from framework.guard.blame import ADVICE, explain, gather_evidence
from framework.guard.divergence import Trend, judge
from framework.guard.places import Raised
from framework.guard.verdict import Verdict
from framework.pipeline.batch import Batch
from framework.pipeline.guards import first_bad_value
from framework.pipeline.pipeline import Pipeline, Targets, TrainingPipeline
from framework.plan.settings import OptimizerSettings

_TRACED_TOGETHER = 64


def investigate_batch(
    pipeline: TrainingPipeline,
    targets: Targets,
    step: int,
    batch: Batch | None,
    quarantine: list[int],
    error: Exception | None = None,
) -> Incident:
    """For a batch that the pipeline flagged, or could not make at all."""
    positions = pipeline.positions(step)
    suspects = zip(pipeline.sampler.records_at(positions), positions, strict=True)
    flagged = [suspect for slot, suspect in enumerate(suspects) if batch is None or not batch.is_valid[slot]]
    return examine_data(pipeline, targets, flagged, quarantine) or _not_repeated(pipeline, batch, error)


def investigate_step(
    pipeline: TrainingPipeline, train_step: TrainStep, batch: Batch, outcome: Outcome, progress: Progress
) -> Incident:
    """For a valid batch, on which the step after `progress` failed. `train_step` holds the state from before it."""
    step, guard = progress.step + 1, train_step.plan.guard
    failed = FailedTraining(pipeline, train_step, step, batch, np.nan_to_num(outcome.rate), progress.quarantined)
    trend = _trend(progress, train_step.weight_norm(), train_step.plan.optimizer)
    if not np.isfinite(outcome.loss + outcome.gradient_norm):
        verdict = judge(failed, trend, outcome.error)
    elif outcome.loss > progress.loss_limit(guard):
        verdict = trend.verdict(f"the loss stays at {outcome.loss:.3g}, where its best was {progress.best_loss:.3g}")
    elif outcome.weight_norm > progress.limits(guard).weight_norm:
        sign = f"the update would take the weights past {guard.weight_growth:g} times their size"
        rows = failed.steep_rows(outcome.gradient_norm) if trend.rise < 3 else []
        verdict = _too_steep(sign, outcome.gradient_norm, rows, failed.names(rows)) if rows else trend.verdict(sign)
    elif np.isnan(outcome.weight_norm):
        summary = f"the loss and gradient are finite, but the update is not. Its rate was {outcome.rate:g}."
        verdict = Verdict(cause="optimizer", summary=summary, advice=ADVICE["optimizer"])
    else:
        verdict = judge(failed, trend)
    positions = pipeline.positions(step)
    return _incident(verdict, failed, pipeline, [(batch.records[row], positions[row]) for row in verdict.examples])


def investigate_evaluation(evaluator: Evaluator, error: EvaluationError) -> Incident:
    """Never speaks of divergence: it has only the weights, and not the steps that led to them."""
    pipeline, batch = evaluator.pipeline, error.batch
    for start in range(0, len(error.records), _TRACED_TOGETHER):
        suspects = [(record, 0) for record in error.records[start : start + _TRACED_TOGETHER]]
        if incident := examine_data(pipeline, evaluator.targets, suspects):
            return incident
    if batch is None or not batch.is_valid.all():
        return _not_repeated(pipeline, batch, error.raised)
    failed = FailedEvaluation(evaluator, error.state, batch)
    verdict = explain(failed, gather_evidence(failed), error.raised)
    return _incident(verdict, failed, pipeline, [(batch.records[row], 0) for row in verdict.examples])


def _trend(progress: Progress, weight_norm: float, optimizer: OptimizerSettings) -> Trend:
    lower = f"optimizer.learning_rate={min(optimizer.learning_rate / 10, 0.005):.2g}"
    advice = f"Lower the rate, as in {lower}, or lengthen optimizer.warmup."
    return Trend(
        losses=progress.losses,
        usual_loss=progress.usual_loss,
        growth=weight_norm / max(progress.weight_norm, 1),
        gradient_norms=progress.norms,
        advice="Lower the schedule in optimizer.keras.learning_rate." if optimizer.has_keras_schedule else advice,
    )


def _too_steep(sign: str, norm: float, rows: list[int], names: list[str]) -> Verdict:
    return Verdict(
        cause="gradient",
        summary=f"the gradient is finite, but {join_truncated(names)} takes its norm to {norm:.3g}, so that {sign}.",
        advice="Look for an outlier in that record, or set optimizer.clip_norm=10.",
        examples=rows,
        records=names,
    )


def _incident(
    verdict: Verdict, failed: FailedTraining | FailedEvaluation, pipeline: Pipeline, places: list[tuple[int, int]]
) -> Incident:
    trace = [output for output in pipeline.trace(*places[0])[0] if not output.partner] if places else []
    return Incident(**vars(verdict), guilty=failed.records(verdict.examples), trace=trace)


def _not_repeated(pipeline: Pipeline, batch: Batch | None, error: Exception | None) -> Incident:
    advice = "Resume the run. If it comes again, look for a stage or reader that keeps state, or at the hardware."
    if batch is None:
        raised = Raised.of(error) if isinstance(error, tf.errors.OpError) else None
        return Incident(
            cause="unknown",
            summary="the batch could not be made, yet each of its records is valid when it is made again."
            + (f" The pipeline had raised {raised}." if raised else ""),
            advice=advice,
            details=raised.details() if raised else {},
            traceback=raised.traceback if raised else "",
            unreadable=True,
        )
    rows = np.flatnonzero(~batch.is_valid).tolist()
    guilty = list(dict.fromkeys(record for row in rows for record in batch.records_in(row)))
    names, bad = [pipeline.index.names[record] for record in guilty], first_bad_value(pipeline.example(batch, rows[0]))
    return Incident(
        cause="unknown",
        summary=f"a guard flagged {join_truncated(names)} on its way, yet it is valid when it is made again."
        + (f" In the batch that failed, {bad.message}." if bad else ""),
        advice=advice,
        examples=rows,
        records=names,
        guilty=guilty,
    )
