"""Which run's model judges each record: one that never trained on it, where there is one."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from framework.core.console import count, say, silenced, warn
from framework.core.errors import ConfigError, DataError, NumericError
from framework.engine.devices.devices import Devices
from framework.engine.network.network import ModelState
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError, ScoredExample
from framework.engine.train.progress import Progress
from framework.forensics.investigation import investigate_evaluation
from framework.index.dataset import ALL
from framework.plan.resolved import ResolvedPlan
from framework.plan.scale import Scale
from framework.runs.run import Run
from framework.runs.sweep import Sweep
from framework.workflows.audit.history import excess_losses, trained_records, training_entries
from framework.workflows.opening import Amend, open_evaluator, plan_of, refuse_if_data_is_elsewhere
from framework.workflows.scoring import as_trained, index_for_trained, refuse_other_classes, refuse_unlike_training


@dataclasses.dataclass
class Judge:
    run: Run
    resolved: ResolvedPlan
    records: np.ndarray  # those that it judges

    @classmethod
    def of(cls, run: Run, amend: Amend, trust: bool, scale: Scale = None) -> "Judge":
        """Of all records that it can judge."""
        notes = run.best().notes
        plan = as_trained(run, plan_of(run.config, trust, amend), notes, scale)
        refuse_if_data_is_elsewhere(run, plan, "audit")
        resolved = ResolvedPlan.of(plan, index_for_trained(run, plan, notes))
        index, latest = resolved.index, run.checkpoints.latest()
        refuse_other_classes(run, notes, index)
        refuse_unlike_training(run, resolved, notes, ALL, scale)
        if changes := run.data_changes(index):
            say(f"data: since {run} was trained, {changes}. New records count as held out.")
        quarantine = Progress.from_notes(latest.notes).quarantined if latest and not changes else []
        return cls(run, resolved, np.setdiff1d(index.indices(ALL), quarantine).astype(np.int32))

    @functools.cached_property
    def trained(self) -> dict[int, int]:
        return trained_records(self.run, self.resolved.index)

    @functools.cached_property
    def seen(self) -> np.ndarray:
        """Besides those, what its ancestors trained on, and the copies and groups of both."""
        index = self.resolved.index
        seen = np.array(index.seen(ALL))
        seen[list(self.trained)] = True
        return seen

    def training(self) -> dict[int, float]:
        """Of the records that it both judges and trained on."""
        steps = {record: self.trained[record] for record in self.records.tolist() if record in self.trained}
        excess = excess_losses(self.run, max(steps.values()) + 1) if steps else np.zeros(0)
        if steps and np.isnan(excess).all():
            warn(f"{self.run} kept no loss for each example, so a label that it memorised can hide. Train it again.")
        return {record: float(excess[number]) for record, number in steps.items()}

    def examples(self, records: np.ndarray) -> Iterator[ScoredExample]:
        evaluator, state = self._model
        try:
            yield from evaluator.whole_examples(state, records)
        except EvaluationError as error:
            incident = investigate_evaluation(evaluator, error)
            failure = DataError if incident.unreadable else NumericError
            raise failure(incident.summary, incident.advice, "Or leave it out with data.exclude=FILE") from None

    @functools.cached_property
    def _model(self) -> tuple[Evaluator, ModelState]:
        devices = Devices.start(dataclasses.replace(self.resolved.plan.runtime, strategy="single"))
        return open_evaluator(self.resolved, self.run.best(), devices)


def runs_at(folder: Path) -> list[Run]:
    """A run, or those of a sweep's finished jobs that hold out other records than the ones before."""
    if not Sweep.is_at(folder):
        return [Run.open(folder)]
    sweep = Sweep.open(folder)
    finished = [sweep.run_of(job) for job in sweep.jobs if sweep.status_of(job) == "finished"]
    if not finished:
        raise ConfigError(f"no job of {folder} has finished.", f"Finish them: {sweep.resume_command}")
    if len({run.manifest["data_fingerprint"] for run in finished}) > 1:
        raise ConfigError(f"the jobs of {folder} trained on different data.", f"Audit one, such as {finished[0]}")
    runs, always_trained = finished[:1], _training_names(finished[0])
    for run in finished[1:]:
        if (fewer := always_trained & _training_names(run)) != always_trained:
            runs, always_trained = [*runs, run], fewer
    if always_trained:
        say(
            f"audit: no finished job held out {count(len(always_trained), 'training record')}, so {runs[0]} judges "
            "them although it trained on them. A sweep of data.folds=5 data.fold=0,1,2,3,4 holds out each."
        )
    return runs


def _training_names(run: Run) -> set[str]:
    return {name for name, _ in training_entries(run)}


def judges_of(runs: Sequence[Run], amend: Amend, trust: bool, scale: Scale = None) -> list[Judge]:
    """With the records divided among them."""
    judges = [Judge.of(runs[0], amend, trust, scale)]
    with silenced():
        judges += [Judge.of(run, amend, trust, scale) for run in runs[1:]]
    first, names = judges[0], judges[0].resolved.index.classes.names
    if other := next((one for one in judges if one.resolved.index.classes.names != names), None):
        raise ConfigError(f"{other.run} has other classes than {first.run}.", "Audit each on its own.")
    chosen = np.full(len(first.resolved.index), -1)
    for held_out_only in (True, False):
        for place, judge in enumerate(judges):
            candidates = judge.records[~judge.seen[judge.records]] if held_out_only else judge.records
            chosen[candidates[chosen[candidates] < 0]] = place
    for place, judge in enumerate(judges):
        judge.records = np.flatnonzero(chosen == place).astype(np.int32)
    if not (chosen >= 0).any():
        raise DataError("no record is left to audit.", "`interlock check` says what became of them.")
    return [judge for judge in judges if len(judge.records)]
