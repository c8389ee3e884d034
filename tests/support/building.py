"""The framework's inner objects, from overrides."""

import shlex
from pathlib import Path

from framework.config.composer import Composer
from framework.engine.devices.devices import Devices
from framework.engine.train.feed import open_reader, training_pipeline
from framework.engine.train.step import TrainStep
from framework.pipeline.batch import Batch
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.workflows.train import train


def plan(overrides):
    return Plan.of(Composer().compose(shlex.split(overrides)))


def resolved(overrides):
    """Here and below, a resolved plan will do in place of overrides."""
    return overrides if isinstance(overrides, ResolvedPlan) else ResolvedPlan.of(plan(overrides))


def index(overrides):
    return resolved(overrides).index


def pipeline(overrides, training=False):
    made = resolved(overrides)
    return training_pipeline(made, open_reader(made, training))


def train_step(overrides):
    made = resolved(overrides).plan
    return TrainStep(made, Devices.start(made.runtime))


def step_and_batches(overrides, count=1):
    """The train step, and then the first batches with their targets."""
    made = resolved(overrides)
    batches = pipeline(made).batches(1, made.plan.task.targets).take(count)
    return train_step(made), *map(Batch, batches)


def stopped(overrides, folder="run", step=3):
    """A run that was interrupted after a step."""
    return train(plan(overrides), Path(folder), enough=lambda line: line["step"] == step)


def found(overrides):
    """Findings as (code, action, record), and their messages."""
    findings = resolved(overrides).findings.document()["findings"]
    return [(one["code"], one["action"], one["record"]) for one in findings], " | ".join(
        one["message"] for one in findings
    )
