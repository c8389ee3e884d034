"""Scoring a run's best weights on any split, or on other data."""

import dataclasses
import shlex
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from framework.checks import Fault, SplitLeak
from framework.checks.findings import Finding, Findings
from framework.core.console import say, silenced, warn
from framework.core.errors import DataError, InterlockError, NumericError, join_truncated, suggest
from framework.core.outputs import claim
from framework.core.paths import split_named
from framework.engine.devices import Devices, memory_advice
from framework.engine.progress import Progress
from framework.engine.record_predictor import EvaluationError
from framework.forensics.investigation import investigate_evaluation
from framework.index.copies import originals
from framework.index.dataset import ALL, DatasetIndex
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan, index_for
from framework.reports.evaluation_page import write_evaluation
from framework.runs.documents import Scores
from framework.runs.records import DataChanges, trained_copies
from framework.runs.run import Run
from framework.workflows.opening import Amend, open_evaluator, plan_of
from framework.workflows.review import Shortlist

_OF_THE_MODEL = ("classes", "channels", "mask_values")


def evaluate(
    run: Run, amend: Amend = dict, trust: bool = False, out: Path | None = None, scale: float | None = None
) -> Scores:
    """With `out`, the scores and a report are saved there."""
    if out:
        claim([out / "scores.json", out / "report.html"], f"Use --out {shlex.quote(str(out / 'evaluation'))}")
    best, plan = run.best(), plan_of(run.config, trust, amend)
    # Other data is read into the classes and channels that the model has.
    kept = {name: value for name, value in run.config["data"].items() if name in _OF_THE_MODEL}
    kept = {name: _frozen(value) for name, value in kept.items() if getattr(plan.data, name) == "auto"}
    resolved = _resolved(run, dataclasses.replace(plan, data=dataclasses.replace(plan.data, **kept)))
    index, changes = resolved.index, run.data_changes(resolved.index)
    split = _split(index, plan.eval.split, changes)
    resolved.findings.about_scoring(split).refuse_errors("")
    about_data = {}
    if changes:
        _refuse_other_colours(best.notes["problem"].get("mask_colours"), index)
        resolved, about_data["seen"] = _check_for_leaks(run, resolved, split, trust)

    latest = run.checkpoints.latest()
    progress = Progress.from_notes(latest.notes) if latest and not changes else Progress()
    shortlist = Shortlist(resolved.plan.task.predictions, best.notes["metrics"])
    try:
        with memory_advice():
            evaluator, state = open_evaluator(resolved, best, Devices.start(resolved.plan.runtime))
            scores = evaluator.score(state, split, progress.quarantined, shortlist.add if out else None)
    except EvaluationError as error:
        incident = investigate_evaluation(evaluator, error)
        failure = DataError if incident.unreadable else NumericError
        raise failure(incident.summary, incident.advice, document={"step": best.step, **incident.document()}) from None
    scores = {"split": split, "step": best.step, **about_data, **scores}
    if out:
        write_evaluation(out, run, resolved, scores, shortlist.review(evaluator, state))
    return scores


def _resolved(run: Run, plan: Plan) -> ResolvedPlan:
    """The run's fold is a part of its own data, and says nothing of other data."""
    index = index_for(plan)
    if plan.data.common("folds") and run.config["data"]["folds"] and _is_other_data(index, run.data_changes(index)):
        say("data: this is not the run's data, so its folds do not apply.")
        return ResolvedPlan.of(dataclasses.replace(plan, data=dataclasses.replace(plan.data, folds=None, fold=0)))
    return ResolvedPlan.of(plan, index)


def _is_other_data(index: DatasetIndex, changes: DataChanges | None) -> bool:
    return changes is not None and len(changes.added) + len(changes.changed) == len(index)


def _frozen(value: object) -> Any:
    return tuple(value) if isinstance(value, list) else value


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


def _refuse_other_colours(trained: Sequence[int] | None, index: DatasetIndex) -> None:
    """The same indices into a palette in another order would be other classes."""
    found = index.mask_colours
    if (
        trained
        and len(found) == len(trained)
        and any(own != colour and own in trained for own, colour in zip(found, trained, strict=True))
    ):
        listed = ",".join(map(str, trained))
        raise DataError(
            "these masks' palette lists the run's colours in another order.",
            f"To read them by colour, set data.mask_coding=colour 'data.mask_values=[{listed}]'",
        )


def _check_for_leaks(run: Run, resolved: ResolvedPlan, split: str, trust: bool) -> tuple[ResolvedPlan, int]:
    """Report the records to be scored whose images the run trained on, and act on them as on any `split_leak`."""
    index, check = resolved.index, resolved.plan.validate.get("split_leak") or SplitLeak()
    copies = trained_copies(run.folder, index)
    if resolved.plan.validate and check.chosen_action != "ignore":
        copies = _near_copies(run, index, trust) | copies
    scored = index.indices(split).tolist()
    faults = [Fault(f"the run trained on it, as {copies[record]}", record) for record in scored if record in copies]
    checked, actions = check.act(index, faults)
    findings = Findings(checked, {"split_leak": check}, list(map(Finding, repeat("split_leak"), actions, faults)))
    findings.refuse_errors("")
    if faults and check.chosen_action != "ignore":
        names = join_truncated((index.names[record] for record in scored if record in copies), 3)
        outcome = "They are left out." if checked is not index else findings.advice("split_leak", "warn", faults)
        warn(f"the run trained on the images of {len(faults):,} of these {len(scored):,} records ({names}). {outcome}")
    if not len(checked.indices(split)):
        raise DataError("no record is left to score.", "Set validate.split_leak.action=warn")
    return dataclasses.replace(resolved, index=checked), len(faults)


def _near_copies(run: Run, index: DatasetIndex, trust: bool) -> dict[int, str]:
    """Re-saved and resized copies too, which takes the run's own data."""
    try:
        with silenced():
            trained = index_for(plan_of(run.config, trust))
    except InterlockError:
        trained = None
    if trained is None or run.data_changes(trained) or trained.fields != index.fields:
        say("data: the run's own data cannot be compared with this, so only exact copies of its images are found.")
        return {}
    images = originals([trained.read, index.read], near=True)
    known = {int(images[record]): record for record in trained.indices("train").tolist()}
    own = enumerate(images[len(trained) :].tolist())
    return {record: trained.names[known[image]] for record, image in own if image in known}
