"""The same work as a competent user would write it: tf.data and Keras, on TensorFlow's defaults."""

import os
from pathlib import Path

import h5py
import numpy as np

from benchmarks.inputs import BATCH, CROP, FRAMES, PASSES, ROWS, read_frames
from benchmarks.ours import SMALL, STEP, Round, drained, setup_for
from framework.core.example import Example
from framework.core.lazy import keras, tf
from framework.plan.resolved import ResolvedPlan


def _defaults() -> None:
    for name in ("TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS"):
        os.environ.pop(name, None)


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
    _defaults()
    dataset = _examples(folder, CROP).padded_batch(BATCH)
    return lambda: drained(dataset, PASSES * FRAMES // BATCH)


def pipeline_in_memory(folder: Path) -> Round:
    _defaults()
    dataset = _examples(folder, CROP, cached=True).padded_batch(BATCH)
    return lambda: drained(dataset, 120)


def _training(resolved: ResolvedPlan, folder: Path):
    """Batches with targets, and a compiled step. The network and the loss are ours, on Keras's own batch norm."""
    _defaults()
    from framework.models import layers

    layers.BatchNorm = keras.layers.BatchNormalization
    task, (side, _) = resolved.plan.task, resolved.size
    model = resolved.plan.model.build(task.problem)
    optimizer = keras.optimizers.AdamW(1e-3, 0.05, global_clipnorm=10, use_ema=True)

    @tf.autograph.experimental.do_not_convert
    def with_targets(image, boxes, classes):
        return image, task.targets(Example(images={"image": image}, range=(-1, 1), boxes=boxes, classes=classes))

    @tf.function
    def step(images, targets):
        with tf.GradientTape() as tape:
            terms = task.losses(model(images, training=True), targets, images)
            loss = tf.reduce_sum(sum(terms.values())) / tf.maximum(tf.reduce_sum(targets["count"]), 1)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return tf.shape(images)[0]

    examples = _examples(folder, side, zoom=True).map(with_targets, tf.data.AUTOTUNE)
    return examples.batch(resolved.plan.train.batch_size, drop_remainder=True), step


def train_step(folder: Path) -> Round:
    batches, step = _training(setup_for(folder, STEP), folder)
    batch = next(iter(batches))
    return lambda: sum(int(step(*batch)) for _ in range(5))


def end_to_end(folder: Path) -> Round:
    batches, step = _training(setup_for(folder, SMALL), folder)
    return lambda: sum(int(step(*batch)) for batch in batches.take(FRAMES // BATCH).prefetch(2))


def hdf5_gzip(folder: Path) -> Round:
    file, rng = h5py.File(folder / "rows.h5"), np.random.RandomState(0)
    images, labels = file["X"], file["y"]
    return lambda: sum(
        len(np.stack([images[row] * 2 - 1 + 0 * labels[row] for row in rng.randint(ROWS, size=BATCH)]))
        for _ in range(8)
    )
