"""A user's own stages, models, losses, checks and sources, most of them faulty."""

import dataclasses
import time

import numpy as np

from framework.checks import Check, Fault
from framework.core.lazy import keras, tf
from framework.sources import Contents, Record, Source


def darken(image, key):
    return image * tf.random.stateless_uniform([], key, 0.5, 1.0)


def clip_to_one(image, key):
    return tf.clip_by_value(image, 0, 1)


def whiten(image, key):
    return tf.minimum(image * 255, 255)


def stateful(image, key):
    return image * tf.random.uniform([], 0.5, 1.0, seed=1)


def nan_if_marked(image, key):
    """As a fractional power of a bicubic overshoot does, but only for the record that `marked` picks."""
    return tf.where(tf.reduce_min(image) > 240, (-image) ** 0.5, image)


def overshoot_if_marked(image, key):
    return tf.where(tf.reduce_min(image) > 240, image * 2, image)


def slow(image, key):
    return tf.numpy_function(lambda pixels: time.sleep(0.1) or pixels, [image], tf.float32, stateful=False)


def fail(image, key):
    raise ValueError("my own mistake")


def _model(shape, outputs, middle):
    image = keras.Input(shape)
    x = keras.layers.Conv2D(4, 3, name="first")(middle(image))
    x = keras.layers.Dropout(0.2)(keras.layers.BatchNormalization(momentum=0.999)(x))
    return keras.Model(image, keras.layers.Dense(outputs, name="last")(keras.layers.GlobalAveragePooling2D()(x)))


def plain_model(shape, outputs):
    return _model(shape, outputs, lambda image: image)


def root_model(shape, outputs):
    return _model(shape, outputs, keras.layers.Lambda(lambda x: tf.sqrt(0.9 - x), name="root"))


def rescaling_model(shape, outputs):
    return _model(shape, outputs, keras.layers.Rescaling(1 / 255))


def huge_model(shape, outputs):
    return _model(shape, outputs, keras.layers.Lambda(lambda x: (x + 2) * 1e3 * 1e3 / 1e3 / 1e3, name="huge"))


def softmax_model(shape, outputs):
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(outputs, "softmax")])


def squared_loss(truth, logits):
    return tf.reduce_sum(tf.square(truth - logits), -1)


def log_loss_of_last_class(truth, logits):
    return squared_loss(truth, logits) - tf.math.log(1 - tf.round(truth[:, -1]))


def root_loss_of_last_class(truth, logits):
    return tf.sqrt(squared_loss(truth, logits) * (1 - truth[:, -1]))


def steep_loss(truth, logits):
    return 50 * squared_loss(truth, logits)


def spiky_loss(truth, logits):
    return squared_loss(truth, logits) + 1000 * truth[:, -1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TooBright(Check):
    level: float = 200

    def find(self, index, view):
        for record in np.flatnonzero(
            [index.read(record)[0].min() > self.level for record in range(len(index))]
        ).tolist():
            yield Fault("it is too bright", record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ramps(Source):
    def contents(self):
        return Contents("classification")

    def records(self):
        return (Record(f"ramp-{row}", row=row, label=("up", "down")[row % 2]) for row in range(12))

    def load(self, record):
        return [np.linspace(record.row, 255, 64).reshape(8, 8)[:: 1 - record.row % 2 * 2].astype(np.uint8)]
