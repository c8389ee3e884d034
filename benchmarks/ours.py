"""Interlock's side of each comparison. A side takes the data's folder, and returns a round that counts its images."""

import itertools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.inputs import BATCH, CROP, FRAMES, PASSES, ROWS
from framework.config.composer import Composer
from framework.core.cache import cache_root
from framework.core.lazy import tf
from framework.core.storage import write_json
from framework.engine.devices import Devices
from framework.engine.evaluation import Evaluator
from framework.engine.feed import Feed, evaluation_pipeline, open_reader, training_pipeline
from framework.engine.loop import Loop
from framework.engine.step import State, TrainStep, model_inputs
from framework.models.anchors import anchor_boxes
from framework.pipeline import pipeline as pipelines
from framework.pipeline import stage_runner
from framework.pipeline.batch import Batch
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run

Round = Callable[[], int]
CROPS = f"+recipe=ssd_mobilenet_small ~augment.zoom input.fit=crop input.size=[{CROP},{CROP}] train.balance=0"
STEP = "+recipe=ssd_mobilenet model.width=0.5 input.fit=crop input.size=[256,256] train.batch_size=8"
SMALL = "+recipe=ssd_mobilenet_small"


def resolve(folder: Path, overrides: str) -> ResolvedPlan:
    data = ["data=bosch", f"data.root={folder / 'frames'}", "data.val_fraction=0", "train.steps=100000"]
    return ResolvedPlan.of(Plan.of(Composer().compose([*data, *overrides.split()])))


def pipeline_for(resolved: ResolvedPlan, training: bool = False) -> pipelines.TrainingPipeline:
    return training_pipeline(resolved, open_reader(resolved, training))


def step_and_feed(resolved: ResolvedPlan, training: bool = False) -> tuple[TrainStep, Feed]:
    devices = Devices.start(resolved.plan.runtime)
    feed = Feed(pipeline_for(resolved, training), resolved.plan.task.targets, devices)
    return TrainStep(resolved.plan, devices), feed


def drained(dataset: "tf.data.Dataset", batches: int) -> int:
    return sum(BATCH for _ in dataset.take(batches).prefetch(2))


def pipeline_uncached(folder: Path) -> Round:
    dataset = pipeline_for(resolve(folder, f"{CROPS} cache.frames=false")).batches()
    return lambda: drained(dataset, PASSES * FRAMES // BATCH)


def cache_fill(folder: Path) -> Round:
    resolved = resolve(folder, CROPS)

    def fill() -> int:
        shutil.rmtree(cache_root() / "frames", ignore_errors=True)
        return len(open_reader(resolved, training=True).index)

    return fill


def pipeline_cached(folder: Path) -> Round:
    dataset = pipeline_for(resolve(folder, CROPS), training=True).batches()
    return lambda: drained(dataset, 400)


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
    resolved, run = resolve(folder, SMALL), Run(tempfile.mkdtemp(dir=folder))
    step, feed = step_and_feed(resolved, training=True)
    evaluator = Evaluator(resolved, evaluation_pipeline(resolved, open_reader(resolved)), step.network, step.devices)
    loop = Loop(resolved, run, feed=feed, train_step=step, evaluator=evaluator, explain=None, start=None)
    return lambda: sum(len(loop._step()["records"]) for _ in range(20))


def unguarded(folder: Path) -> Round:
    """The same pipeline and update, with no range flags, hashes, statistics, verdict or log."""
    stage_runner.is_valid = lambda _: tf.constant(True)
    pipelines.pack = lambda example, _trail, _slots, size: {"image": tf.ensure_shape(example.image, [*size, 3])}
    pipelines.add_batch_stats = lambda batch, *_: batch
    train_step, feed = step_and_feed(resolve(folder, SMALL), training=True)
    batches = feed.batches(1, ())

    @tf.function(autograph=False)
    def update(state: State, inputs: dict) -> State:
        done = train_step._whole_batch(state, inputs)
        return train_step._updated(train_step._rules[0], state, done, tf.norm(done.gradient), tf.constant(1e-3))[0]

    def steps() -> int:
        for batch in itertools.islice(batches, 20):
            train_step.states = (update(train_step.state, model_inputs(batch)),)
        return 20 * BATCH

    return steps


def hdf5_gzip(folder: Path) -> Round:
    overrides = f"+recipe=classifier data=hdf5 data.root={folder / 'rows.h5'} augment=none input.size=[100,100]"
    dataset = pipeline_for(resolve(folder, f"{overrides} train.batch_size={BATCH} cache.frames=false")).batches()
    return lambda: drained(dataset, ROWS // BATCH)
