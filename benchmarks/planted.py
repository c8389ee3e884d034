"""The faulty code of the fault drill. Each piece fails only for the marked record, which is nearly white."""

import dataclasses

from framework.core.lazy import keras, tf
from framework.models import Classifier, Ssd, Unet


def _marked(image):
    return tf.reduce_max(image) > 205


def nan(image, key):
    return tf.where(_marked(image), (-image) ** 0.5, image)


def infinity(image, key):
    return tf.where(_marked(image), image / 0, image)


def overshoot(image, key):
    return tf.where(_marked(image), image * 1.5, image)


class _Rooted:
    def build(self, problem):
        inner = super().build(problem)
        image = keras.Input(inner.input.shape[1:])
        return keras.Model(image, inner(keras.layers.Lambda(lambda x: tf.sqrt(0.6 - x), name="root")(image)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RootedSsd(_Rooted, Ssd): ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class RootedClassifier(_Rooted, Classifier): ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class RootedUnet(_Rooted, Unet): ...


def _squared(truth, logits):
    return tf.reduce_sum(tf.square(truth - logits), -1) + 1


def log_of_zero(truth, logits):
    """The marked record alone shows the last class."""
    return _squared(truth, logits) - tf.math.log(1 - truth[..., -1])


def root_of_zero(truth, logits):
    return tf.sqrt(_squared(truth, logits) * (1 - truth[..., -1]))
