"""Interlock's side of each comparison."""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.inputs import BATCH, CROP, FRAMES, PASSES, ROWS, SMALL_STEPS
from benchmarks.side import Done, Round
from benchmarks.stand_in import ACCELERATOR, Stream, waiting_like_a_gpu
from framework.cli.process import set_up_process
from framework.config.composer import Composer
from framework.core.lazy import tf
from framework.engine.devices.devices import Devices
from framework.engine.devices.dispatch import called_directly
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.feed import Feed, evaluation_pipeline, open_reader, training_pipeline
from framework.engine.train.loop import Loop
from framework.engine.train.step import State, TrainStep
from framework.io.cache import cache_root
from framework.io.storage import write_json
from framework.models.detectors.anchors import anchor_boxes
from framework.pipeline import pipeline as pipelines
from framework.pipeline import stage_runner
from framework.pipeline.batch import Batch, model_inputs
from framework.pipeline.compact import SENT
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run

SMALL = "+recipe=ssd_mobilenet_small optimizer=adamw"  # which the baselines have
CROPS = f"{SMALL} ~augment.zoom input.fit=crop input.size=[{CROP},{CROP}] train.balance=0"
BOSCH = f"+recipe=ssd_mobilenet model.width=1 input.fit=crop input.size=[{CROP},{CROP}] train.batch_size=32"
STEP = "+recipe=ssd_mobilenet model.width=0.5 input.fit=crop input.size=[256,256] train.batch_size=8"
SMALLEST = f"+recipe=classifier model.width=0.25 augment=none train.batch_size=2 train.steps={SMALL_STEPS} data=numpy"
_STEP_SECONDS = 0.02


def resolve(folder: Path, overrides: str) -> ResolvedPlan:
    """The process is set up as `train` sets it up, unless TensorFlow is running already, as it is in a baseline."""
    data = ["data=bosch", f"data.root={folder / 'frames'}", "data.val_fraction=0", "train.steps=100000"]
    data.append("runtime.precision=float32")  # as the baselines compute
    stages = ["augment.scenery.probability=0"] if "ssd_mobilenet" in overrides else []  # the baselines have none
    config = Composer().compose([*data, *stages, *overrides.split()])
    set_up_process(config)
    return ResolvedPlan.of(Plan.of(config))


def pipeline_for(resolved: ResolvedPlan, training: bool = False) -> pipelines.TrainingPipeline:
    Devices.start(resolved.plan.runtime)  # op determinism is on, as in a run
    return training_pipeline(resolved, open_reader(resolved, training))


def feed_for(resolved: ResolvedPlan, devices: Devices, training: bool) -> Feed:
    task = resolved.plan.task
    return Feed(pipeline_for(resolved, training), task.targets, devices, task.batch_targets)


def step_and_feed(resolved: ResolvedPlan, training: bool = False) -> tuple[TrainStep, Feed]:
    devices = Devices.start(resolved.plan.runtime)
    return TrainStep(resolved.plan, devices), feed_for(resolved, devices, training)


def loop_for(resolved: ResolvedPlan, step: TrainStep, feed: Feed, folder: Path) -> Loop:
    evaluator = Evaluator(resolved, evaluation_pipeline(resolved, open_reader(resolved)), step.network, step.devices)
    run = Run(tempfile.mkdtemp(dir=folder))
    return Loop(resolved, run, feed=feed, train_step=step, evaluator=evaluator, explain=None, start=None)


def draining(dataset: "tf.data.Dataset", images: int) -> Round:
    """One iterator serves all rounds, on either side."""
    batches = iter(dataset.prefetch(2))
    return lambda: sum(BATCH for _ in itertools.islice(batches, images // BATCH))


def handing_over(dataset: "tf.data.Dataset", batches: int, sent=lambda batch: batch) -> Round:
    iterator = iter(dataset.prefetch(2))
    size = sum(np.asarray(values).nbytes for values in tf.nest.flatten(sent(next(iterator))))
    return lambda: Done(sum(32 for _ in itertools.islice(iterator, batches)), sent=size)


def pipeline_uncached(folder: Path) -> Round:
    return draining(pipeline_for(resolve(folder, f"{CROPS} cache.frames=false")).batches(), PASSES * FRAMES)


def cache_fill(folder: Path) -> Round:
    resolved = resolve(folder, CROPS)

    def fill() -> int:
        shutil.rmtree(cache_root() / "frames", ignore_errors=True)
        return len(open_reader(resolved, training=True).index)

    return fill


def pipeline_cached(folder: Path) -> Round:
    return draining(pipeline_for(resolve(folder, CROPS), training=True).batches(), 16 * FRAMES)


def host_feed(folder: Path) -> Round:
    """What `Feed` makes on the host for a GPU. The device's own work, which starts from these bytes, is left out."""
    resolved = resolve(folder, BOSCH)
    feed = feed_for(resolved, ACCELERATOR, training=True)
    return handing_over(feed.on_the_host(1, ()), 40, lambda batch: [batch[name] for name in SENT if name in batch])


def accelerator_busy(folder: Path) -> Round:
    """From the first step's start to the last one's end. The batches are small, so that two cores keep up."""
    set_up_process({})
    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
    tf.config.set_visible_devices([], "GPU")
    resolved = resolve(folder, f"{BOSCH} input.size=[64,64] train.batch_size=4 train.steps=250 eval.recalibrate=0")
    feed, step = feed_for(resolved, ACCELERATOR, training=True), TrainStep(resolved.plan, ACCELERATOR)
    report = step.launch(step.arguments(next(feed.batches(1, ())), 0.0)).report

    # It computes nothing, but it is a graph, so that calling it costs what calling the step does.
    step._call_step = called_directly(tf.function(lambda states, *_: (states, report), autograph=False))

    def one_round() -> Done:
        with waiting_like_a_gpu(step, stream := Stream(_STEP_SECONDS)):
            loop_for(resolved, step, feed, folder).run()
        return Done(resolved.steps * _STEP_SECONDS, stream.ends - stream.began)

    return one_round


def small_step(folder: Path) -> Round:
    """A round is a whole run of the loop, with its lines, curves, snapshots and checkpoints."""
    resolved = resolve(folder, f"{SMALLEST} data.root={folder / 'small.npz'} eval.recalibrate=0")
    step, feed = step_and_feed(resolved, training=True)
    return lambda: loop_for(resolved, step, feed, folder).run() * resolved.steps


def train_step(folder: Path) -> Round:
    step, feed = step_and_feed(resolve(folder, STEP))
    batch = next(feed.batches(1, ()))
    _describe_for_pytorch(folder, step, batch)
    return lambda: sum(len(batch) * step.step(batch, 1e-3).is_valid for _ in range(8))


def _describe_for_pytorch(folder: Path, step: TrainStep, batch: Batch) -> None:
    layers = []
    for layer in step.network.model.layers[1:]:
        inputs, config = tf.nest.flatten(layer.input), layer.get_config()
        names = [tensor._keras_history.operation.name for tensor in inputs]
        layers.append(
            {
                "name": layer.name,
                "kind": type(layer).__name__,
                "inputs": names,
                "channels": inputs[0].shape[-1],
                "config": config,
            }
        )
    write_json(folder / "network.json", layers)
    anchors = anchor_boxes(step.plan.model.anchors, *step.plan.input.size)
    np.savez(folder / "batch.npz", image=batch["image"], anchors=anchors, **batch.tensors["targets"])


def end_to_end(folder: Path) -> Round:
    """The loop's own step: guards, the digest, the line in `steps.jsonl`, TensorBoard, and a batch saved every 1000."""
    resolved = resolve(folder, SMALL)
    step, feed = step_and_feed(resolved, training=True)
    loop, count = loop_for(resolved, step, feed, folder), _steps_in_a_round(step)

    def steps() -> int:
        for later in reversed(range(count)):
            loop.launcher.steps_ahead = min(step.devices.steps_ahead, later)  # none may run between the rounds
            loop._step(ahead=True)
        loop._logger.flush()
        return count * BATCH

    return steps


def step_alone(folder: Path) -> Round:
    """Launched back to back, with no input and no reading: all that the device can do."""
    step, feed = step_and_feed(resolve(folder, SMALL), training=True)
    arguments, count = step.arguments(next(feed.batches(1, ())), 1e-4), _steps_in_a_round(step)

    def steps() -> int:
        launched = [step.launch(arguments) for _ in range(count)]
        return count * BATCH * step.read(launched[-1]).is_valid

    return steps


def _steps_in_a_round(step: TrainStep) -> int:
    return 200 if step.devices.on_gpu else 20


def unguarded(folder: Path) -> Round:
    """The same pipeline and update, with no range flags, hashes, statistics, verdict or log."""
    resolved = resolve(folder, SMALL)
    stage_runner.is_valid = lambda *_: tf.constant(True)
    pipelines.pack = lambda *_: {}
    pipelines.add_batch_stats = lambda batch, *_: batch
    pipelines.origin_hash = lambda *_: tf.constant(0, tf.uint8)
    train_step, feed = step_and_feed(resolved, training=True)
    batches = feed.batches(1, ())

    @tf.function(autograph=False)
    def update(state: State, inputs: dict) -> State:
        done, (rule,) = train_step.gradients.whole_batch(state.model, inputs, state.loss_scale), train_step._rules
        return train_step._updated(rule, state, done, tf.norm(done.gradient), tf.constant(1e-3))[0]

    def steps() -> int:
        for batch in itertools.islice(batches, 20):
            train_step.states = (update(train_step.state, model_inputs(batch)),)
        return 20 * BATCH

    return steps


def hdf5_gzip(folder: Path) -> Round:
    overrides = f"+recipe=classifier data=hdf5 data.root={folder / 'rows.h5'} augment=none input.size=[100,100]"
    resolved = resolve(folder, f"{overrides} train.batch_size={BATCH} cache.frames=false")
    return draining(pipeline_for(resolved).batches(), ROWS // 2)
