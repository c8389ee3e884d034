"""Interlock for notebooks and scripts. Failures raise `InterlockError`, with the message that a command would print."""

from pathlib import Path
from typing import Any

from framework.config.composer import Composer
from framework.core.errors import InterlockError
from framework.engine.isolation import op_settings_restored
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run
from framework.workflows import train as training
from framework.workflows.dataset import guarded_batches

__all__ = ["InterlockError", "Run", "compose", "dataset", "open_run", "train"]


def compose(*overrides: str, config_dir: str | None = None) -> dict[str, Any]:
    """The checked config that `train OVERRIDES` would use, as plain values."""
    return Plan.of(Composer(config_dir).compose(overrides)).config()


def dataset(config: dict[str, Any], first_step: int = 1) -> Any:
    """The `tf.data.Dataset` of exactly the batches that training would see.

    Each is a dict of `image`, `records`, and `label`, `tags`, `numbers`, `mask`, `target`, or ragged `boxes` and
    `classes`. It is guarded as by `guard.dataset`: a bad batch raises, and the message names the record and stage.
    """
    resolved = ResolvedPlan.of(Plan.of(config))
    resolved.findings.refuse_errors("")
    resolved.refuse_if_unusable(training=True)
    return guarded_batches(resolved, first_step)


def train(config: dict[str, Any], folder: str | Path) -> Run:
    """The process is left as it is: TensorFlow's threads and kernels, and Keras's session, seed and dtype policy."""
    with op_settings_restored():
        return training.train(Plan.of(config), Path(folder))


def open_run(folder: str | Path) -> Run:
    """Its `config`, `manifest`, `metrics`, `steps` and `incidents`. Opening imports nothing that the run names."""
    return Run.open(folder)
