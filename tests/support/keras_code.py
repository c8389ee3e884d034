"""A user's own models, callbacks and metrics."""

import os
import random
import signal
from pathlib import Path

import numpy as np
from hydra.experimental.callback import Callback as HydraCallback

from framework.core.lazy import keras, tf

SEEN = []


def _dense(shape, outputs, *middle, **options):
    last = keras.layers.Dense(outputs, name="last", **options)
    return keras.Sequential([keras.Input(shape), *middle, keras.layers.Flatten(), last], name="net")


def linear(shape, outputs, constraint=None):
    return _dense(shape, outputs, kernel_constraint=constraint)


def noisy(shape, outputs):
    return _dense(shape, outputs, keras.layers.BatchNormalization(), keras.layers.Dropout(0.3))


def rooted(shape, outputs):
    """Not finite for a pixel above 0.9."""
    return _dense(shape, outputs, keras.layers.Lambda(lambda x: tf.sqrt(0.9 - x)), keras.layers.Dropout(0.3))


def two_headed(shape, outputs):
    image = keras.Input(shape)
    flat = keras.layers.Flatten()(image)
    return keras.Model(image, {"logits": keras.layers.Dense(outputs)(flat), "more": [keras.layers.Dense(2)(flat)]})


class Draws(keras.layers.Layer):
    def __init__(self, how):
        super().__init__()
        self.how, self.own = how, keras.random.SeedGenerator(1)
        self.generator, self.calls = tf.random.Generator.from_seed(1), tf.Variable(0.0)
        self.host, loose = np.random.RandomState(0), keras.random.SeedGenerator(1)
        self.loose = lambda: loose

    def call(self, x, training=False):
        ways = {
            "op": lambda: tf.nn.dropout(x, 0.5),
            "seeded_op": lambda: x + tf.random.normal([], seed=1),
            "generator": lambda: x + self.generator.normal([]),
            "unseeded_keras": lambda: keras.random.dropout(x, 0.5),
            "numpy": lambda: x + np.random.rand(),
            "python": lambda: x + random.random(),
            "branch": lambda: tf.cond(tf.reduce_sum(x) > 0, lambda: tf.nn.dropout(x, 0.5), lambda: x),
            "loose_generator": lambda: keras.random.dropout(x, 0.5, seed=self.loose()),
            "on_the_host": lambda: x + self.from_host(self.host.rand),
            "constant_on_the_host": lambda: x + self.from_host(lambda: 1),
            "counter": lambda: x + self.calls.assign_add(1),
            "own_generator": lambda: keras.random.dropout(x, 0.5, seed=self.own),
        }
        return ways[self.how]() if training else x

    def from_host(self, function):
        return tf.reshape(tf.numpy_function(lambda: np.float32(function()), [], tf.float32), [])


class NoisySgd(keras.optimizers.Optimizer):
    def __init__(self, learning_rate, seeded):
        super().__init__(learning_rate)
        self.seed = keras.random.SeedGenerator(1) if seeded else None

    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * (gradient + keras.random.normal(variable.shape, seed=self.seed)))


def in_float64(shape, outputs):
    return _dense(shape, outputs, dtype="float64")


def drawing(shape, outputs, how):
    return _dense(shape, outputs, Draws(how))


def drawing_loss(truth, logits):
    return tf.reduce_sum(tf.square(truth - logits), -1) * tf.random.uniform([], seed=1)


class Recorder(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        SEEN.append(("batch", batch, logs, self.model.get_weights()))

    def on_epoch_end(self, epoch, logs):
        SEEN.append(("epoch", epoch, logs, self.model.get_weights()))

    def on_train_end(self, logs):
        SEEN.append(("end", None, logs, None))


def note_epoch(epoch, logs, tag="epoch"):
    SEEN.append((tag, epoch))


class Steers(keras.callbacks.Callback):
    def __init__(self, how):
        self.how = how

    def on_epoch_end(self, epoch, logs):
        match self.how:
            case "stop":
                self.model.stop_training = True
            case "rate":
                self.model.optimizer.learning_rate = 0.5
            case "weights":
                self.model.set_weights([values * 0.5 for values in self.model.get_weights()])
            case "freeze":
                self.model.layers[-1].trainable = False
            case "dropout":
                self.model.layers[1].rate = 0
            case "fail":
                raise KeyError("my own mistake")


class Interrupts(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        if epoch == 1:
            os.kill(os.getpid(), signal.SIGTERM)


def confidence(truth, probabilities):
    return tf.reduce_max(probabilities, -1)


class Counts:
    """A scorer that suits any task."""

    def __init__(self):
        self.records = []

    def add(self, record, prediction, example):
        self.records.append(record)

    def result(self):
        return len(self.records)


def _note(event):
    trained = Path("manifest.json").exists()
    SEEN.append((event, os.environ.get("MINE"), Path.cwd().name, trained))


class NotesSurroundings(keras.callbacks.Callback):
    def on_train_begin(self, logs):
        _note("training")


class HydraHooks(HydraCallback):
    def on_job_start(self, config, **_):
        _note("start")

    def on_job_end(self, config, job_return, **_):
        _note(job_return.status.name)
