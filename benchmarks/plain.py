"""The same work as a competent user would write it: tf.data and Keras, with no setting of ours."""

import itertools
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf

from benchmarks.inputs import BATCH, CROP, FRAMES, PASSES, ROWS, SMALL_STEPS, read_frames
from benchmarks.ours import BOSCH, SMALL, SMALLEST, STEP, draining, handing_over, resolve
from benchmarks.side import Round
from framework.core.example import Example
from framework.models import layers
from framework.plan.resolved import ResolvedPlan


def _examples(folder: Path, side: int, zoom: bool = False, cached: bool = False) -> "tf.data.Dataset":
    paths, boxes, classes = read_frames(folder / "frames")

    def decode(path, boxes, classes):
        return tf.io.decode_png(tf.io.read_file(path), 3), boxes, classes

    def augment(image, boxes, classes):
        window = tf.cast(side / tf.random.uniform([], 0.7, 1.4), tf.int32) if zoom else side
        anchor = tf.cast(boxes[tf.random.uniform([], 0, tf.shape(boxes)[0], tf.int32), :2], tf.int32)
        origin = tf.clip_by_value(
            anchor - tf.random.uniform([2], 0, window - 20, tf.int32), 0, tf.constant([1280, 720]) - window
        )
        image = tf.cast(tf.image.crop_to_bounding_box(image, origin[1], origin[0], window, window), tf.float32) / 255
        image = tf.image.resize(image, [side, side]) if zoom else image
        boxes = (boxes - tf.cast(tf.tile(origin, [2]), tf.float32)) * tf.cast(side / window, tf.float32)
        boxes = tf.clip_by_value(boxes, 0, side)
        kept = tf.reduce_all(boxes[:, 2:] > boxes[:, :2], 1)
        if tf.random.uniform([]) < 0.5:
            image, boxes = (
                tf.image.flip_left_right(image),
                tf.gather(boxes, [2, 1, 0, 3], axis=1) * [-1, 1, -1, 1] + [side, 0, side, 0],
            )
        image = tf.image.random_contrast(tf.image.random_brightness(image, 0.1), 0.75, 1.3)
        image = tf.image.random_hue(tf.image.random_saturation(image, 0.7, 1.4), 0.015)
        return tf.ensure_shape(tf.clip_by_value(image, 0, 1) * 2 - 1, [side, side, 3]), boxes[kept], classes[kept]

    labels = tf.ragged.constant(boxes, ragged_rank=1), tf.ragged.constant(classes)
    dataset = tf.data.Dataset.from_tensor_slices((paths, *labels))
    if cached:
        dataset = dataset.map(decode, tf.data.AUTOTUNE).cache().shuffle(FRAMES).repeat()
    else:
        dataset = dataset.shuffle(FRAMES).repeat().map(decode, tf.data.AUTOTUNE)
    return dataset.map(augment, tf.data.AUTOTUNE)


def pipeline(folder: Path) -> Round:
    return draining(_examples(folder, CROP).padded_batch(BATCH), PASSES * FRAMES)


def pipeline_in_memory(folder: Path) -> Round:
    return draining(_examples(folder, CROP, cached=True).padded_batch(BATCH), 8 * FRAMES)


def _batches(resolved: ResolvedPlan, folder: Path, cached: bool = False) -> "tf.data.Dataset":
    task = resolved.plan.task

    @tf.autograph.experimental.do_not_convert
    def with_targets(image, boxes, classes):
        return image, task.targets(Example(images={"image": image}, range=(-1, 1), boxes=boxes, classes=classes))

    examples = _examples(folder, resolved.size[0], zoom=True, cached=cached).map(with_targets, tf.data.AUTOTUNE)
    return examples.batch(resolved.plan.train.batch_size, drop_remainder=True)


def host_feed(folder: Path) -> Round:
    return handing_over(_batches(resolve(folder, BOSCH), folder, cached=True), 12)


def _model_and_optimizer(resolved: ResolvedPlan) -> tuple[keras.Model, keras.Optimizer]:
    """Our network in Keras's own layers, and our update: AdamW with clipping and a weight average."""
    layers.BatchNorm, layers.Pointwise = keras.layers.BatchNormalization, keras.layers.Conv2D
    model = resolved.plan.model.build(resolved.plan.task.problem)
    return model, keras.optimizers.AdamW(1e-3, 0.05, global_clipnorm=10, use_ema=True)


def small_step(folder: Path) -> Round:
    model, optimizer = _model_and_optimizer(resolve(folder, f"{SMALLEST} data.root={folder / 'small.npz'}"))
    model.compile(optimizer, keras.losses.CategoricalCrossentropy(from_logits=True))
    arrays = np.load(folder / "small.npz")
    x, y = arrays["x"] / np.float32(127.5) - 1, np.eye(10, dtype=np.float32)[arrays["y"]]
    return lambda: len(model.fit(x, y, batch_size=2, verbose=0).epoch) * SMALL_STEPS


def _training(resolved: ResolvedPlan, folder: Path):
    """Batches with targets, and a compiled step with our loss."""
    task, (model, optimizer) = resolved.plan.task, _model_and_optimizer(resolved)

    @tf.function
    def step(images, targets):
        with tf.GradientTape() as tape:
            terms = task.losses(model(images, training=True), targets, images)
            loss = tf.reduce_sum(sum(terms.values())) / tf.maximum(tf.reduce_sum(targets["count"]), 1)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return tf.shape(images)[0]

    return iter(_batches(resolved, folder).prefetch(2)), step


def train_step(folder: Path) -> Round:
    batches, step = _training(resolve(folder, STEP), folder)
    batch = next(batches)
    return lambda: sum(int(step(*batch)) for _ in range(5))


def end_to_end(folder: Path) -> Round:
    batches, step = _training(resolve(folder, SMALL), folder)
    return lambda: sum(int(step(*batch)) for batch in itertools.islice(batches, 20))


def hdf5_gzip(folder: Path) -> Round:
    file, rng = h5py.File(folder / "rows.h5"), np.random.RandomState(0)
    images, labels = file["X"], file["y"]
    return lambda: sum(
        len(np.stack([images[row] * 2 - 1 + 0 * labels[row] for row in rng.randint(ROWS, size=BATCH)]))
        for _ in range(8)
    )
