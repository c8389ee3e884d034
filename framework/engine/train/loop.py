"""The training loop."""

import contextlib
import dataclasses
import functools
import signal
from collections.abc import Callable
from typing import cast

import numpy as np

from framework.core.console import count, say, warn
from framework.core.errors import InterlockError, NumericError, StoppedError, first_line, join_truncated
from framework.core.lazy import tf
from framework.engine.network.network import ModelState
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError
from framework.engine.train.callbacks import Callbacks
from framework.engine.train.feed import Feed
from framework.engine.train.launcher import Launcher
from framework.engine.train.logger import RunLogger, step_line
from framework.engine.train.progress import Progress
from framework.engine.train.recalibration import Recalibrator
from framework.engine.train.signals import stop_requests
from framework.engine.train.step import Outcome, TrainStep
from framework.pipeline.batch import Batch
from framework.plan.resolved import ResolvedPlan
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Notes, Scores, StepLine
from framework.runs.run import Run
from framework.runs.snapshots import Snapshots


@dataclasses.dataclass(frozen=True)
class StepFailure:
    step: int
    before: Checkpoint
    batch: Batch | None = None  # None when the pipeline could not make it, and in evaluation
    evaluation: EvaluationError | None = None
    outcome: Outcome | None = None  # None unless the batch reached the model
    error: Exception | None = None  # what the pipeline raised


# Investigates a fault. Gives the guilty records, and the error to halt with.
Explain = Callable[[StepFailure], tuple[list[int], InterlockError]]
# Looks for the faults that never give a NaN, in the weights that have just been evaluated.
Checkup = Callable[[Progress, ModelState], None]


class Loop:
    def __init__(
        self,
        resolved: ResolvedPlan,
        run: Run,
        *,
        feed: Feed,
        train_step: TrainStep,
        evaluator: Evaluator,
        explain: Explain,
        start: Checkpoint | None,
        checkup: Checkup | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        self._resolved, self._plan, self._total, self._run = resolved, resolved.plan, resolved.steps, run
        self._feed, self._train_step, self._evaluator, self._explain = feed, train_step, evaluator, explain
        self._workers, self._checkup = train_step.devices.workers, checkup
        self._callbacks, self._criterion = callbacks, resolved.plan.criterion
        self._scored, self._epoch_steps = len(resolved.index.scorable("val")) > 0, resolved.steps_between_evaluations
        self._recalibrator = Recalibrator(train_step, feed, self._total)
        self.launcher = Launcher(feed, train_step, self._total)
        self.progress = Progress.from_notes(start.notes) if start else Progress()
        if start:
            self._train_step.restore(start.arrays)
        run.steps.keep_until(self.progress.step)
        run.evaluations.keep_until(self.progress.evaluated)
        settings = self._plan.snapshots
        budget, incidents = settings.budget_gb * 1e9, [incident["step"] for incident in run.incidents.values()]
        self._snapshots = Snapshots(run.folder / "snapshots", settings.every, settings.latest, budget, incidents)
        self._logger = RunLogger(run, self.progress.step, self._total)

    def run(self, enough: Callable[[StepLine], bool] | None = None) -> bool:
        """Train to the end, or until `enough` says so of a step's line. Returns whether it reached the end."""
        with stop_requests() as signals, contextlib.closing(self._logger), contextlib.closing(self._snapshots):
            try:
                with self._callbacks.attached(self.progress) if self._callbacks else contextlib.nullcontext():
                    finished = self._train(enough, signals)
            except InterlockError:
                if self.launcher.is_idle:
                    self._save()
                raise
            finally:
                self.launcher.reset()
            self._save()
        return finished

    def _train(self, enough: Callable[[StepLine], bool] | None, signals: list[int]) -> bool:
        progress, stopping = self.progress, False
        # These need each step's own state. Only the chief has callbacks, and the others must keep pace with it.
        in_lockstep = self._workers.any(bool(enough or (self._callbacks and self._callbacks.watch_steps)))
        if self._scored and (self._plan.metrics or self._criterion.metric != self._plan.task.metric):
            self._evaluator.rehearse(self._train_step.state.model)
        self._evaluate_if_due()
        while progress.step < self._total and not self._out_of_patience():
            if self._callbacks:
                self._callbacks.step_begin(progress.step + 1)
            line = self._step(ahead=not (in_lockstep or stopping))
            if self._callbacks:
                self._callbacks.step_end(line())
            self._evaluate_if_due()
            if enough and enough(line()):
                return False
            stopping = self._workers.any(bool(signals))
            if stopping and self.launcher.is_idle:
                raise StoppedError(
                    signals[0] if signals else signal.SIGTERM,
                    f"stopped after step {progress.step:,}, and saved.",
                    f"Continue with: {self._run.command('resume')}",
                )
            if progress.step % self._plan.train.checkpoint_every == 0:
                self._save(wait=False)
        return True

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._train_step.arrays(), self.progress.notes())

    def _step(self, ahead: bool = False) -> Callable[[], StepLine]:
        """Returns a function that makes the step's line. After a skipped fault, the step is taken again."""
        progress, step = self.progress, self.progress.step + 1
        progress.note_weight_norm(self._train_step)
        while True:
            last = self._last_to_launch() if ahead else step
            limits, tightest = progress.limits(self._plan.guard), progress.tightest_limits(self._plan.guard)
            batch, outcome = self.launcher.take(step, last, limits, tightest, progress.quarantined)
            if batch and outcome and outcome.is_valid:
                break
            whole = batch and self._whole(step, batch, progress.quarantined)
            error = None if batch else self.launcher.input_error
            self._handle(StepFailure(step, self.checkpoint(), whole, outcome=outcome, error=error))

        spike = self._report_spike(step, batch, outcome) if progress.is_spike(outcome.loss, self._plan.guard) else []
        line = functools.partial(step_line, step, batch.summary(), outcome, progress.quarantined, spike)
        for totals, counts in ((progress.lost_boxes, batch.lost), (progress.lost_points, batch.lost_points)):
            for stage, lost in zip(self._feed.pipeline.stages, counts.sum(0).tolist(), strict=True):
                if lost:
                    totals[stage.path] = totals.get(stage.path, 0) + lost
        progress.advance(outcome)
        self._logger.step(line)
        if self._workers.rank == 0:
            quarantine = progress.quarantined
            self._snapshots.offer(step, lambda: self._feed.pipeline.arrays(self._whole(step, batch, quarantine)))
        return line

    def _last_to_launch(self) -> int:
        """The device must not pass a step whose state the host needs."""
        step, plan = self.progress.step + 1, self._plan
        ahead = min(self.launcher.steps_ahead, self.progress.steps_ahead())
        to_pauses = (-step % every for every in (self._epoch_steps, plan.train.checkpoint_every))
        return min(step + min(ahead, *to_pauses), self._total)

    def _whole(self, step: int, batch: Batch, quarantine: list[int]) -> Batch:
        """A worker has the pixels of its own share only, but can make the rest."""
        return (self._feed.rebuilt(step, quarantine) or batch.share) if batch.share else batch

    def _handle(self, fault: StepFailure) -> None:
        self._logger.flush()
        if (batch := fault.batch) is not None:
            self._snapshots.keep(fault.step, lambda: self._feed.pipeline.arrays(batch))
        guilty, error = self._explain(fault)
        guard, progress = self._plan.guard, self.progress
        fresh = [record for record in guilty if record not in progress.quarantined]
        if guard.on_fault == "halt" or not fresh:
            raise error
        usable = np.setdiff1d(self._resolved.members, [*progress.quarantined, *fresh])
        if len(progress.quarantine) + len(fresh) > self._resolved.max_skipped or not len(usable):
            raised = f"guard.max_skipped={2 * (len(progress.quarantine) + len(fresh))}"
            raise NumericError(
                str(error),
                f"Skipping {len(fresh)} more would pass the budget of {guard.max_skipped} records, or leave none.",
                f"Correct the cause, or raise guard.max_skipped: {self._run.command('resume', raised)}",
            )
        names = join_truncated(self._resolved.index.names[record] for record in fresh)
        say(f"{first_line(error)}\n  Quarantined {names}; going on.")
        progress.quarantine += [(record, fault.step) for record in fresh]
        self.launcher.reset()

    def _report_spike(self, step: int, batch: Batch, outcome: Outcome) -> list[int]:
        """The records that make up half of the loss, three at most."""
        worst = np.argsort(-outcome.example_losses)[:3]
        needed = np.searchsorted(outcome.example_losses[worst].cumsum(), outcome.loss / 2) + 1
        records = [batch.records[slot] for slot in worst[:needed]]
        names = join_truncated(self._resolved.index.names[record] for record in records)
        say(f"step {step:,}: the loss spiked to {outcome.loss:.3g}, led by {names}.")
        say(f"  See: {self._run.command('replay', '--step', str(step))}")
        return records

    def _report_changed_data(self) -> None:
        """Reading does not notice them all: the frame cache hides a change, and so does a file of the same length."""
        index = self._resolved.index
        changed = [index.names[record] for record in index.read.changed() if record not in self.progress.quarantined]
        told = self._run.manifest.get("changed_records", []) if changed else []
        if fresh := sorted(set(changed) - set(told)):
            warn(
                f"{count(len(fresh), 'record')} changed on disk during this run: {join_truncated(fresh)}. "
                "The run cannot be resumed or replayed exactly unless the files are restored."
            )
            self._run.note(changed_records=[*told, *fresh])

    def _out_of_patience(self) -> bool:
        patience = self._plan.train.patience
        return patience is not None and self.progress.evaluations_since_best >= patience

    def _evaluate_if_due(self) -> None:
        progress = self.progress
        due = progress.step == self._total or progress.step % self._epoch_steps == 0
        if not due or progress.evaluated >= progress.step:
            return
        self._report_changed_data()
        state = self._recalibrator.weights(progress.quarantined)
        scores: Scores = {"split": "val" if self._scored else None, "step": progress.step}
        while self._scored and "records" not in scores:
            try:
                scores |= self._evaluator.score(state, "val", progress.quarantined)
            except EvaluationError as error:
                self._handle(StepFailure(progress.step, self.checkpoint(), evaluation=error))
        if self._scored:
            self._logger.evaluation(scores, self._criterion.metric)
        self._keep_if_best(state, scores)
        if self._checkup and self._workers.rank == 0:
            self._checkup(progress, state)
        progress.evaluated = progress.step
        if self._callbacks:
            self._callbacks.evaluated(progress.step, state, scores)
            self._save()  # so that a resume does not tell them of it again

    def _keep_if_best(self, state: ModelState, scores: Scores) -> None:
        progress, score = self.progress, scores.get(self._criterion.metric)
        best = progress.best_score
        improved = best is None or not self._scored or (score is not None and self._criterion.beats(score, best))
        if improved or score == best:  # a tie goes to the longer training
            notes = cast(Notes, {"step": progress.step, "metrics": scores, **self._resolved.inference_notes()})
            Checkpoint(self._train_step.network.arrays(state), notes).save(self._run.checkpoints.best)
            if self._scored:
                self._evaluator.record_results(scores).save(self._run.folder, self._resolved.index)
            progress.best_step, progress.best_score = progress.step, score
        progress.evaluations_since_best = 0 if improved else progress.evaluations_since_best + 1

    def _save(self, wait: bool = True) -> None:
        tf.debugging.check_numerics(self._train_step.state.model.weights, "the weights about to be saved")
        self._logger.flush()  # which also keeps checkpoints from piling up behind a slow disk
        self._logger.afterwards(self._run.steps.sync)  # a checkpoint must never be ahead of its lines
        self._logger.afterwards(functools.partial(self._run.checkpoints.save, self.checkpoint()))
        if wait:
            self._logger.flush()
        self._snapshots.save_latest()
