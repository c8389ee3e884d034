"""How long a training will take on this machine, from a few of its steps."""

import dataclasses
import math
import statistics
import time

from framework.core.console import count, warn
from framework.core.errors import first_line
from framework.engine.devices.devices import Devices
from framework.engine.train.feed import Feed, training_pipeline
from framework.engine.train.step import TrainStep
from framework.pipeline.reader import Reader
from framework.plan.resolved import ResolvedPlan

_SECONDS, _LEAST_STEPS = 2.0, 3  # of timing
_MOST_CPU_PIXELS = 1_000_000  # a larger batch is timed in part, so that checking a GPU's job on a laptop stays quick
_FORWARD_SHARE = 1 / 3  # of a step's work


@dataclasses.dataclass(frozen=True)
class Duration:
    seconds: float  # of the whole run
    step_seconds: float
    device: str

    def __str__(self) -> str:
        return f"about {in_words(self.seconds)} on {self.device}, at {self.step_seconds:.2g} s a step"


def in_words(seconds: float) -> str:
    if seconds < 90:
        return count(max(round(seconds / 10), 1) * 10, "second")
    if seconds < 90 * 60:
        return count(round(seconds / 60), "minute")
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.2g} hours"
    return count(round(seconds / (24 * 3600)), "day")


def estimate_duration(resolved: ResolvedPlan, devices: Devices, reader: Reader) -> Duration | None:
    """It takes the input to keep up, as it does from the frame cache. None if no step can be taken."""
    trial = resolved if devices.on_gpu else _with_bounded_batch(resolved, devices.replicas)
    began, task = time.perf_counter(), trial.plan.task
    train_step = TrainStep(trial.plan, devices)
    feed = Feed(training_pipeline(trial, reader), task.targets, devices, task.batch_targets)
    batch = next(feed.first_valid(_LEAST_STEPS, ()), None)
    error = train_step.step(batch, 0.0).error if batch else None  # this one traces and compiles
    if error or not batch:
        reason = f"its first step fails: {first_line(error)}" if error else "its first batches have faults."
        warn(f"the training cannot be timed, since {reason}")
        return None
    start_seconds = time.perf_counter() - began

    timings: list[float] = []
    while len(timings) < _LEAST_STEPS or sum(timings) < _SECONDS:
        began = time.perf_counter()
        train_step.step(batch, 0.0)
        timings.append(time.perf_counter() - began)
    step_seconds = statistics.median(timings) * resolved.batch_size / trial.batch_size
    # Scoring and the report trace about as much again as the start did.
    seconds = 2 * start_seconds + step_seconds * (resolved.steps + evaluation_in_steps(resolved))
    return Duration(seconds, step_seconds, count(devices.replicas, "GPU") if devices.on_gpu else "this CPU")


def evaluation_in_steps(resolved: ResolvedPlan) -> float:
    """The work of all of a run's evaluations, which pass whole frames forward."""
    pixels = resolved.shown_sizes[resolved.index.scorable("val")].prod(1).sum()
    batches = pixels / (resolved.batch_size * math.prod(resolved.size))
    batches += min(resolved.plan.eval.recalibrate, resolved.steps)
    return float(math.ceil(resolved.steps / resolved.steps_between_evaluations) * batches * _FORWARD_SHARE)


def _with_bounded_batch(resolved: ResolvedPlan, replicas: int) -> ResolvedPlan:
    images = max(_MOST_CPU_PIXELS // (math.prod(resolved.size) * replicas), 2) * replicas
    if resolved.batch_size <= images:
        return resolved
    train = dataclasses.replace(resolved.plan.train, batch_size=images, accumulate=1)
    return dataclasses.replace(resolved, plan=dataclasses.replace(resolved.plan, train=train))
