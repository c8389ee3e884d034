"""From a saved run back to a plan and a model. A saved config can name code, which runs only on the user's word."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from framework.core.errors import DataError, join_truncated
from framework.core.schema import Config
from framework.engine.devices.devices import Devices
from framework.engine.network.network import ModelState, Network
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.feed import evaluation_pipeline, open_reader
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run
from framework.runs.saved_config import data_roots
from framework.runs.trust import vetted

Amend = Callable[[Config], Config]  # applies the user's overrides to a config


def plan_of(saved: Config, trust: bool, amend: Amend = dict, unused: Collection[str] = ()) -> Plan:
    return Plan.of(vetted(amend(saved), trust, saved), unused)


def open_evaluator(resolved: ResolvedPlan, weights: Checkpoint, devices: Devices) -> tuple[Evaluator, ModelState]:
    pipeline = evaluation_pipeline(resolved, open_reader(resolved))
    network = Network(resolved.plan.task, resolved.plan.seed, devices)
    return Evaluator(resolved, pipeline, network, devices), network.state_from(weights.arrays)


def refuse_if_data_is_elsewhere(run: Run, plan: Plan, command: str) -> None:
    """A run names its data as it lay on the machine that trained it."""
    saved, roots = data_roots(run.config), data_roots(plan.config())
    folders = {key: Path(re.sub(r"[^/]*[*?].*", "", root)) for key, root in roots.items() if root == saved.get(key)}
    if absent := [key for key, folder in folders.items() if folder.is_absolute() and not folder.exists()]:
        arguments = [
            f"{key}={'YOUR_COPY' if key in absent else root}"
            for key, root in roots.items()
            if key in absent or key not in folders
        ]
        raise DataError(
            f"{run} was trained on {join_truncated(roots[key] for key in absent)}, which is not on this machine.",
            f"Say where the data is: {run.command(command, *arguments)}",
            "The copy is checked against the run, record by record.",
        )
