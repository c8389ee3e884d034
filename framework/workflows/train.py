"""Training a run to its end, and leaving its folder in order however that comes."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Unpack

from framework.core.console import count, say, warn
from framework.core.errors import ConfigError, DataError, NumericError
from framework.core.lazy import tf
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.network.pretrained import with_pretrained
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.callbacks import Callbacks
from framework.engine.train.feed import Feed, evaluation_pipeline, training_pipeline
from framework.engine.train.loop import Loop
from framework.engine.train.step import TrainStep
from framework.engine.train.timing import slowest_stage
from framework.forensics.checkup import Checkup
from framework.io.storage import NO_ROOM, write_json
from framework.models import Backbone
from framework.models.base import Backboned
from framework.pipeline.pipeline import TrainingPipeline
from framework.pipeline.reader import Reader
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan, index_for
from framework.reports.run_page import write_run_page
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Manifest, StepLine
from framework.runs.run import Run
from framework.trackers.base import trackers_in, tracking
from framework.workflows.check import preflight
from framework.workflows.incidents import explain
from framework.workflows.inspection.suggestion import USUAL_WEIGHTS
from framework.workflows.review import review

_LONG_WAIT, _WORTH_TIMING = 0.25, 2.0  # a share of the time, and seconds
_FEW_RECORDS = 2000
Enough = Callable[[StepLine], bool]


def train(plan: Plan, folder: Path, enough: Enough | None = None) -> Run:
    run = Run(folder)
    if plan.runtime.rank_and_size()[0] == 0:
        run.refuse_if_taken()
    runnable = _as_it_can_run(plan)
    index = index_for(runnable, training=True)
    resolved = ResolvedPlan.of(runnable, index, replicas=lambda: Devices.start(plan.runtime, True).replicas)
    with starting(run, plan) as written:
        devices, reader = preflight(resolved, written.folder, training=True)
        train_step = build_step(resolved, devices, reader)  # first, so a model that is refused leaves no run behind
        origin = _pretrained_origin(train_step)
        create(written, resolved, train_step, origin)
        run_training(written, resolved, reader, train_step, origin, enough)
    return run


def _as_it_can_run(plan: Plan) -> Plan:
    """A run records the threads and kernels that it really had, or it could not be reproduced."""
    asked, actual = plan.runtime.resolve(), plan.runtime.as_in_this_process()
    if asked != actual:
        warn(
            f"this process runs TensorFlow with runtime.threads={actual.threads} runtime.onednn={actual.onednn}, "
            "so the run does too. To change that, use the `train` command, or start Python with "
            f"TF_NUM_INTRAOP_THREADS={asked.threads} TF_ENABLE_ONEDNN_OPTS={int(asked.onednn is True)}"
        )
    return dataclasses.replace(plan, runtime=actual)


def build_step(resolved: ResolvedPlan, devices: Devices, reader: Reader) -> TrainStep:
    task = resolved.plan.task
    with memory_advice():
        train_step = TrainStep(resolved.plan, devices)
    if resolved.plan.has_foreign_task:
        train_step.refuse_stateful_loss(training_pipeline(resolved, reader).batches(1, task.targets).element_spec)
    return train_step


def _pretrained_origin(train_step: TrainStep) -> Checkpoint | None:
    """The run keeps these weights as its step 0, so that it never needs their source again."""
    if not train_step.plan.model.weights:
        return None
    train_step.start_from(with_pretrained(train_step.plan, train_step.network.arrays(train_step.state.model)))
    return Checkpoint(train_step.arrays(), {"step": 0})


@contextlib.contextmanager
def writing(run: Run, plan: Plan) -> Iterator[Run]:
    """The run to write to, locked. Only the chief writes the real one: other workers get a copy that is thrown away."""
    if plan.runtime.rank_and_size()[0] == 0:
        with run.locked():
            yield run
        return
    with tempfile.TemporaryDirectory() as folder:
        yield run.stand_in(Path(folder))


@contextlib.contextmanager
def starting(run: Run, plan: Plan) -> Iterator[Run]:
    """As `writing`, for a new run. A folder that is taken is left as it was, without even a lock file."""
    if plan.runtime.rank_and_size()[0] == 0:
        run.refuse_if_taken()
    with writing(run, plan) as written:
        written.refuse_if_taken()  # another process may have come first
        yield written


def create(
    run: Run, resolved: ResolvedPlan, train_step: TrainStep, origin: Checkpoint | None, **facts: Unpack[Manifest]
) -> None:
    parameters = sum(train_step.network.weights.sizes)
    facts |= {"steps": resolved.steps, "parameters": parameters, "devices": train_step.devices.facts()}
    facts["frozen_parameters"] = train_step.network.frozen_parameters
    facts["metric"], facts["direction"] = resolved.plan.criterion
    if origin:
        origin.save(run.checkpoints.origin)
    run.create(resolved.plan.config(), resolved.index, **facts)


def run_training(
    run: Run,
    resolved: ResolvedPlan,
    reader: Reader,
    train_step: TrainStep,
    start: Checkpoint | None,
    enough: Enough | None = None,
    observed: bool = True,
) -> None:
    """The caller holds the run's lock. Unless it is `observed`, the user's callbacks are left out."""
    devices = train_step.devices
    _announce(run, resolved, devices, start)
    feed = Feed(
        training_pipeline(resolved, reader), resolved.plan.task.targets, devices, resolved.plan.task.batch_targets
    )
    evaluator = Evaluator(resolved, evaluation_pipeline(resolved, reader), train_step.network, devices)
    explained = functools.partial(explain, run=run, pipeline=feed.pipeline, train_step=train_step, evaluator=evaluator)
    with (
        _disk_advice(run),
        memory_advice(),
        devices.workers.watched(f"On every worker, continue with: {run.command('resume')}"),
        contextlib.ExitStack() as trackers,
    ):
        for tracker in trackers_in(resolved.plan.callbacks if observed and not devices.workers.rank else {}):
            trackers.enter_context(tracking(run, tracker))
        run.note(status="running")
        try:
            loop = Loop(
                resolved,
                run,
                feed=feed,
                train_step=train_step,
                evaluator=evaluator,
                explain=explained,
                start=start,
                callbacks=_callbacks(run, resolved, train_step) if observed else None,
                checkup=Checkup(run, resolved, feed, train_step, evaluator),
            )
            finished = loop.run(enough)
        except (NumericError, DataError):
            run.note(status="halted")
            write_run_page(run, resolved)
            raise
        except BaseException:
            with contextlib.suppress(OSError):
                run.note(status="interrupted")
            raise
        if finished:
            _finish(run, resolved, loop, feed.pipeline, evaluator)
        else:
            run.note(status="interrupted")


def _callbacks(run: Run, resolved: ResolvedPlan, train_step: TrainStep) -> Callbacks | None:
    if not resolved.plan.keras_callbacks or train_step.devices.workers.rank:
        return None
    return Callbacks(resolved.plan.keras_callbacks, run, train_step, resolved.steps, resolved.steps_between_evaluations)


def _announce(run: Run, resolved: ResolvedPlan, devices: Devices, start: Checkpoint | None) -> None:
    plan, device = resolved.plan, count(len(devices.names) * devices.workers.size, "GPU" if devices.on_gpu else "CPU")
    origin = f", from step {start.step:,}" if start and start.step else ""
    say(f"train: {resolved.describe_schedule()} on {device}{origin}, into {run}")
    is_small = (plan.data.root or resolved.index.set_records) and len(resolved.index.indices("train")) < _FEW_RECORDS
    has_our_backbone = isinstance(plan.model, Backboned) and not isinstance(plan.model.backbone, Backbone)
    if is_small and has_our_backbone and not (start or plan.model.weights):
        say(f"train: this is from scratch, on few records. To fine-tune instead, add model.weights={USUAL_WEIGHTS}")
    if not len(resolved.index.scorable("val")):
        warn(f"{_why_unscored(resolved)}, so nothing is scored and the last weights count as the best.")


def _why_unscored(resolved: ResolvedPlan) -> str:
    index = resolved.index
    if len(index.indices("val")):
        return "the weights have seen every record that could be held out"
    if resolved.plan.data.val_fraction and index.relations.are_grouped(index.indices("train")):
        return "there is no validation split: holding out any whole group would take a class from training"
    return "there is no validation split"


def _finish(run: Run, resolved: ResolvedPlan, loop: Loop, pipeline: TrainingPipeline, evaluator: Evaluator) -> None:
    """The status comes last, so a kill at any point here leaves a run that `resume` completes."""
    best = Checkpoint.load(run.checkpoints.best)
    write_json(run.folder / "metrics.json", best.notes["metrics"])
    waited = loop.launcher.seconds["input"] / max(sum(loop.launcher.seconds.values()), 1e-9)
    run.note(
        weights_digest=loop.checkpoint().weights_digest,
        lost_boxes=loop.progress.lost_boxes,
        lost_points=loop.progress.lost_points,
        input_wait=waited,
    )
    if waited > _LONG_WAIT and loop.launcher.seconds["input"] > _WORTH_TIMING:
        with contextlib.suppress(tf.errors.OpError):  # a quarantined record may not be readable
            run.note(slowest_stage=slowest_stage(pipeline))
    write_run_page(run, resolved, review(resolved, evaluator, best, loop.progress.quarantined), status="finished")
    run.note(status="finished")


@contextlib.contextmanager
def _disk_advice(run: Run) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise ConfigError(
            f"the disk is full: cannot write to {run} ({error.strerror}). Its last checkpoint is whole.",
            f"Make room (`interlock cache --clear` may), then continue with: {run.command('resume')}",
        ) from None
