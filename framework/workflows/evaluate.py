"""Scoring a run's best weights on any split, or on other data."""

import dataclasses
from typing import Any

import numpy as np

from framework.core.console import say
from framework.core.errors import DataError, NumericError, suggest
from framework.core.paths import split_named
from framework.engine.devices import Devices, memory_advice
from framework.engine.evaluation import EvaluationError, Evaluator
from framework.engine.feed import evaluation_pipeline, open_reader
from framework.engine.network import Network
from framework.engine.progress import Progress
from framework.forensics.investigation import investigate_evaluation
from framework.index.dataset import ALL, DatasetIndex
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run
from framework.workflows.opening import Amend, plan_of


def evaluate(run: Run, amend: Amend = dict, trust: bool = False) -> dict[str, Any]:
    best, plan, trained = run.best(), plan_of(run.config, trust, amend), run.config["data"]
    # Other data is read into the classes and channels that the model has.
    kept = {
        name: trained[name] for name in ("classes", "channels", "mask_values") if getattr(plan.data, name) == "auto"
    }
    kept = {name: tuple(value) if isinstance(value, list) else value for name, value in kept.items()}
    resolved = ResolvedPlan.of(dataclasses.replace(plan, data=dataclasses.replace(plan.data, **kept)))
    index, findings = resolved.index, resolved.findings
    split = _split(run, index, plan.eval.split)
    scored = index.in_split(split)
    findings.all = [found for found in findings.all if found.fault.record is None or scored[found.fault.record]]
    findings.refuse_errors("")

    changes, latest = run.data_changes(index), run.checkpoints.latest()
    progress = Progress.from_notes(latest.notes) if latest and not changes else Progress()
    devices = Devices.start(resolved.plan.runtime)
    pipeline = evaluation_pipeline(resolved, open_reader(resolved))
    try:
        with memory_advice():
            network = Network(resolved.plan.task, plan.seed, devices)
            evaluator = Evaluator(resolved, pipeline, network, devices)
            scores = evaluator.score(network.state_from(best.arrays), split, progress.quarantined)
    except EvaluationError as error:
        incident = investigate_evaluation(evaluator, error)
        failure = DataError if incident.unreadable else NumericError
        raise failure(incident.summary, incident.advice, document={"step": best.step, **incident.document()}) from None
    return {"split": split, "step": best.step, **scores}


def _split(run: Run, index: DatasetIndex, wanted: str) -> str:
    wanted = wanted if wanted in index.split_names else split_named(wanted) or wanted
    changes = run.data_changes(index)
    unseen = changes is not None and len(changes.added) + len(changes.changed) == len(index)
    if wanted == "val" and unseen and "val" not in index.catalog.notes["splits"]:
        say("data: the run has seen none of these records and they have no validation split, so all are scored.")
        return ALL
    if not np.any(index.in_split(wanted) & index.kept):
        present = [name for name in index.split_names if len(index.indices(name))]
        raise DataError(
            f"the data has no record in a split named {wanted}.", suggest(wanted, [*present, ALL], "eval.split=")
        )
    return wanted
