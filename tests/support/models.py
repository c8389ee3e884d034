"""A user's own models and tasks: with several outputs, with a stride, a detector, and tasks that break the contract."""

import dataclasses

from framework.core.lazy import keras, tf
from framework.models import Model
from framework.tasks import Classification


def two_heads(shape, outputs):
    image = keras.Input(shape)
    x = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 3)(image))
    return keras.Model(image, {name: keras.layers.Dense(outputs, name=name)(x) for name in ("main", "auxiliary")})


def both_heads(truth, outputs):
    return sum(tf.nn.softmax_cross_entropy_with_logits(truth, logits) for logits in outputs.values())


def hourglass(shape, outputs):
    """Its skip connection fits only sizes that 8 divides."""
    image = keras.Input(shape)
    coarse = keras.layers.UpSampling2D(8)(keras.layers.Conv2D(4, 8, 8)(image))
    return keras.Model(image, keras.layers.Conv2D(outputs, 1)(keras.layers.Concatenate()([image, coarse])))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid(Model):
    """A detector without anchors: each cell scores the classes, and gives a box."""

    stride = 8

    def build(self, problem):
        image = keras.Input((None, None, problem.channels))
        x = keras.layers.Conv2D(8, 8, 8, activation="relu")(image)
        return keras.Model(
            image, {"logits": keras.layers.Conv2D(problem.outputs, 1)(x), "box": [keras.layers.Conv2D(4, 1)(x)]}
        )

    def targets(self, example, task):
        boxes = tf.pad(example.boxes, [[0, 1], [0, 0]], constant_values=-1e3)
        cells = self._centres(example.image)
        gaps = tf.reduce_max(tf.abs(cells[:, :, None, :2] - (boxes[:, :2] + boxes[:, 2:]) / 2), -1)
        nearest, holds = tf.argmin(gaps, -1), tf.cast(tf.reduce_min(gaps, -1, keepdims=True) <= 4, tf.float32)
        classes = tf.one_hot(tf.gather(tf.pad(example.classes, [[0, 1]]), nearest), task.problem.outputs)
        return {"classes": classes * holds, "box": (tf.gather(boxes, nearest) - cells) / 8 * holds, "holds": holds}

    def losses(self, outputs, targets, image, task):
        return {
            "class": tf.reduce_sum(
                tf.nn.sigmoid_cross_entropy_with_logits(targets["classes"], outputs["logits"]), [1, 2, 3]
            ),
            "box": tf.reduce_sum(tf.abs(outputs["box"][0] - targets["box"]) * targets["holds"], [1, 2, 3]),
        }

    def decode(self, outputs, image, task):
        scores = tf.reshape(tf.sigmoid(outputs["logits"]), [-1, task.problem.outputs])
        boxes = tf.reshape(self._centres(image) + 8 * outputs["box"][0], [-1, 4])
        return boxes, tf.reduce_max(scores, 1), tf.argmax(scores, 1, tf.int32)

    def _centres(self, image):
        x, y = tf.meshgrid(tf.range(4, tf.shape(image)[1], 8), tf.range(4, tf.shape(image)[0], 8))
        return tf.cast(tf.stack([x, y, x, y], -1), tf.float32)


class MeanLoss(Classification):
    def losses(self, outputs, targets, image):
        return {name: tf.reduce_mean(term) for name, term in super().losses(outputs, targets, image).items()}


class LeakyLoss(Classification):
    def losses(self, outputs, targets, image):
        return {name: term / tf.reduce_sum(term) for name, term in super().losses(outputs, targets, image).items()}


class UpsideDown(Classification):
    def predict(self, outputs, image):
        return super().predict(-outputs, image)
