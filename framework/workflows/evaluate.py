"""Scoring a run's best weights on any split, or on other data."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np

from framework.core.console import count, say, warn
from framework.core.errors import DataError, NumericError, suggest
from framework.core.lazy import tf
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.predict.record_predictor import EvaluationError, ScoredExample
from framework.engine.train.progress import Progress
from framework.forensics.investigation import investigate_evaluation
from framework.index.dataset import ALL, DatasetIndex
from framework.io.outputs import claim
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.plan.scale import Scale
from framework.reports.evaluation_page import write_evaluation
from framework.runs.documents import Notes, Scores
from framework.runs.records import DataChanges
from framework.runs.run import Run
from framework.sources.layout.split_words import split_named
from framework.workflows.export.scoring import ExportScorer
from framework.workflows.opening import Amend, open_evaluator, plan_of
from framework.workflows.review import Shortlist
from framework.workflows.scoring import as_trained, index_for_trained, refuse_other_classes, refuse_unlike_training
from framework.workflows.stress import stress


def evaluate(
    run: Run,
    amend: Amend = dict,
    trust: bool = False,
    out: Path | None = None,
    scale: Scale = None,
    stressed: bool = False,
    export: Path | None = None,
) -> Scores:
    """With `out`, the scores and a report are saved there. If `stressed`, they include the curves of `stress`.

    The scores of an `export` go beside the checkpoint's, under that key.
    """
    if out:
        claim([out / "scores.json", out / "report.html"], f"Use --out {shlex.quote(str(out / 'evaluation'))}")
    best = run.best()
    plan = as_trained(run, plan_of(run.config, trust, amend), best.notes, scale)
    resolved = _resolved(run, plan, best.notes)
    index, changes = resolved.index, run.data_changes(resolved.index)
    split = _split(index, plan.eval.split, changes)
    refuse_other_classes(run, best.notes, index, may_rename=True)
    refuse_unlike_training(run, resolved, best.notes, split, scale)
    _account_for_seen(run, resolved, split)

    latest = run.checkpoints.latest()
    progress = Progress.from_notes(latest.notes) if latest and not changes else Progress()
    shortlist = Shortlist(resolved, best.notes["metrics"])
    records = np.setdiff1d(index.scorable(split), progress.quarantined).astype(np.int32)
    devices = Devices.start(resolved.plan.runtime)
    with tf.device(devices.names[0]):
        exported = ExportScorer(export, run, resolved, best.notes, records, scale) if export else None

    def observe(scored: ScoredExample) -> None:
        if out:
            shortlist.add(scored)
        if exported:
            with tf.device(devices.names[0]):
                exported.add(scored)

    try:
        with memory_advice():
            evaluator, state = open_evaluator(resolved, best, devices)
            scores = evaluator.score(state, split, progress.quarantined, observe, best.notes["metrics"])
    except EvaluationError as error:
        incident = investigate_evaluation(evaluator, error)
        failure = DataError if incident.unreadable else NumericError
        raise failure(incident.summary, incident.advice, document={"step": best.step, **incident.document()}) from None
    scores = {"split": split, "step": best.step, **scores}
    if exported:
        scores["export"] = exported.result(scores)
    if stressed:
        scores |= stress(resolved, evaluator.network, state, records, scores)
    if out:
        write_evaluation(out, run, resolved, scores, shortlist.review(evaluator, state))
    return scores


def _resolved(run: Run, plan: Plan, notes: Notes) -> ResolvedPlan:
    """The run's fold is a part of its own data, and says nothing of other data."""
    index = index_for_trained(run, plan, notes)
    if plan.data.common("folds") and run.config["data"]["folds"] and _is_other_data(index, run.data_changes(index)):
        say("data: this is not the run's data, so its folds do not apply.")
        plan = dataclasses.replace(plan, data=dataclasses.replace(plan.data, folds=None, fold=0))
        index = index_for_trained(run, plan, notes)
    return ResolvedPlan.of(plan, index)


def _is_other_data(index: DatasetIndex, changes: DataChanges | None) -> bool:
    return changes is not None and len(changes.added) + len(changes.changed) == len(index)


def _split(index: DatasetIndex, wanted: str, changes: DataChanges | None) -> str:
    wanted = wanted if wanted in index.split_names else split_named(wanted) or wanted
    if wanted == "val" and _is_other_data(index, changes) and "val" not in index.catalog.notes["splits"]:
        say("data: this is not the run's data, and it has no validation split, so all of it is scored.")
        return ALL
    if not np.any(index.in_split(wanted) & index.kept):
        present = [name for name in index.split_names if len(index.indices(name))]
        raise DataError(
            f"the data has no record in a split named {wanted}.", suggest(wanted, [*present, ALL], "eval.split=")
        )
    return wanted


def _account_for_seen(run: Run, resolved: ResolvedPlan, split: str) -> None:
    index, seen = resolved.index, np.flatnonzero(resolved.index.seen(split))
    if split == "train" or not len(seen):
        return
    example = f"{index.names[int(seen[0])]} is {index.exposure.describe(int(seen[0]))}"
    share = f"{len(seen):,} of the {count(len(index.indices(split)), 'record')} of {split}"
    if not len(index.scorable(split)):
        raise DataError(
            f"there is no score: the weights have seen {share}. For one, {example}.",
            "Set data.root to data that is new to them.",
            f"To see how they do on what they trained on: {run.command('evaluate', 'eval.split=train')}",
        )
    check = resolved.plan.validate.get("split_leak")
    if check and check.chosen_action == "error":
        raise DataError(
            f"the weights have seen {share}. For one, {example}.",
            "To score the rest, set validate.split_leak.action=warn",
        )
    warn(f"the weights have seen {share}, so those are left out. For one, {example}.")
