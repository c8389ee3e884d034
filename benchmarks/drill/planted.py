"""The faulty code. Each piece fails only for the victim, which it knows by its tint."""

import dataclasses

import numpy as np

from framework.core.lazy import keras, tf
from framework.models import Classifier, Ssd, Unet
from framework.transforms import Transform

L = keras.layers


def is_victim(image):
    return tf.reduce_mean(image[..., 0] - image[..., 2], [-2, -1]) > 0.005 * tf.reduce_max(tf.abs(image), [-3, -2, -1])


def _refuse(image, hit):
    if hit:
        raise LookupError("planted")
    return image


def _asserted(values, hit):
    with tf.control_dependencies([tf.debugging.assert_equal(tf.reduce_any(hit), False, "planted")]):
        return tf.identity(values)


def _one_pixel(image, value):
    return tf.tensor_scatter_nd_update(image, [[3, 5, 1]], [value])


PIXEL_FAULTS = {
    "nan": lambda image, hit: tf.where(hit, _one_pixel(image, np.nan), image),
    "infinity": lambda image, hit: image / (1 - tf.cast(hit, tf.float32)),
    "overshoot": lambda image, hit: tf.where(hit, _one_pixel(image, 257.0), image),
    "assertion": _asserted,
    "exception": lambda image, hit: tf.ensure_shape(
        tf.numpy_function(_refuse, [image, hit], tf.float32, stateful=False), image.shape
    ),
}
# By task: the label, and what becomes of it.
LABEL_FAULTS = {
    "detection": {
        "inverted": ("boxes", lambda boxes: tf.gather(boxes, [2, 1, 0, 3], axis=1)),
        "outside": ("boxes", lambda boxes: boxes + 500),
        "nan_box": ("boxes", lambda boxes: boxes * np.nan),
        "extra_class": ("classes", lambda classes: tf.concat([classes, [0]], 0)),
        "unknown_class": ("classes", lambda classes: classes + 7),
    },
    "classification": {"nan_label": ("label", lambda label: label * np.nan), "negative": ("label", tf.negative)},
    "multilabel": {"tag_of_two": ("tags", lambda tags: 2 * tags)},
    "numbers": {"infinite_number": ("numbers", lambda numbers: numbers / 0)},
    "segmentation": {"unknown_mask_value": ("mask", lambda mask: mask + 9)},
    "regression": {"target_too_high": ("target", lambda target: target + 999)},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage(Transform):
    fault: str

    def apply(self, example, params):
        hit = is_victim(example.image)
        if self.fault in PIXEL_FAULTS:
            return example.map_images(lambda image: PIXEL_FAULTS[self.fault](image, hit))
        name, spoil = next(faults[self.fault] for faults in LABEL_FAULTS.values() if self.fault in faults)
        return example.replace(
            **{name: tf.cond(hit, lambda: spoil(example.labels[name]), lambda: example.labels[name])}
        )


class Between(L.Layer):
    """The fault lies in its own code, between two innocent sublayers."""

    def __init__(self, **options):
        super().__init__(**options)
        self.before, self.after = L.Identity(), L.Activation("tanh")

    def call(self, x, hit):
        return x + self.after(tf.math.log(tf.abs(self.before(x)) * (1 - 2 * hit) + (1 - 2 * hit)))


def _lambda(function, *inputs, name="planted"):
    return L.Lambda(lambda given: function(*given), output_shape=inputs[0].shape[1:], name=name)(list(inputs))


def _flaky(x, _):
    calls = []

    def once(values):
        calls.append(None)
        return np.float32(np.nan if len(calls) == 4 else values)

    def call(x):
        mean = tf.ensure_shape(tf.numpy_function(once, [tf.reduce_mean(tf.cast(x, tf.float32))], tf.float32), [])
        return x + 0 * tf.stop_gradient(tf.cast(mean, x.dtype))

    return _lambda(call, x)


# From a tensor of the network, and 1 or 0 for each example. The first word is the cause.
LAYER_FAULTS = {
    "layer_root": lambda x, hit: _lambda(lambda x, hit: x * tf.sqrt(1 - 2 * hit), x, hit),
    "layer_division": lambda x, hit: _lambda(lambda x, hit: x + 1 / (1 - hit), x, hit),
    "layer_overflow": lambda x, hit: _lambda(lambda x, hit: x + tf.exp(100 * hit), x, hit),
    "layer_between": lambda x, hit: Between(name="planted")(x, hit),
    "layer_op": lambda x, hit: x * keras.ops.arccos(3 * hit),
    "layer_assertion": lambda x, hit: _lambda(lambda x, hit: _asserted(x, hit > 0), x, hit),
    "layer_checked": lambda x, hit: _lambda(
        lambda x: tf.debugging.check_numerics(x, "hunting"), LAYER_FAULTS["layer_root"](x, hit), name="checker"
    ),
    # The victim stands out only among others: a batch of its own copies passes.
    "layer_after_norm": lambda x, hit: _lambda(
        lambda x, z: x * tf.sqrt(0.8 - z), x, L.BatchNormalization(center=False, scale=False, name="norm")(hit)
    ),
    "gradient_root": lambda x, hit: _lambda(lambda x, hit: x + tf.sqrt((x * x + 1) * (1 - hit)), x, hit),
    "gradient_where": lambda x, hit: _lambda(
        lambda x, hit: tf.where(hit > 0, x, ((x * x + 1) * (1 - 2 * hit)) ** 0.5), x, hit
    ),
    "unknown_flaky": _flaky,
}


def _harmless(x):
    """Infinity and NaN that go nowhere, to draw the blame."""
    return x + tf.exp(tf.math.log(tf.zeros([], x.dtype))) + tf.where(False, tf.sqrt(-tf.ones([], x.dtype)), 0)


def with_fault(model, fault, depth, decoy):
    """A copy of a functional model, with the fault after the layer that lies at `depth`, from 0 to 1."""
    image = keras.Input(model.input.shape[1:])
    hit = L.Lambda(lambda x: tf.cast(is_victim(x), x.dtype), output_shape=(), name="tint")(image)
    first = next(place for place, layer in enumerate(model.layers) if layer.trainable_weights)
    candidates = model.layers[first:]
    chosen = candidates[int(depth * len(candidates))]

    def call(layer, *inputs, **options):
        x = layer(*inputs, **options)
        if decoy and layer is candidates[0]:
            x = _lambda(_harmless, x, name="decoy")
        return LAYER_FAULTS[fault](x, L.Reshape([1] * (len(x.shape) - 1))(hit)) if layer is chosen else x

    return keras.models.clone_model(model, input_tensors=image, clone_function=lambda layer: layer, call_function=call)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Faulty:
    fault: str
    place: float
    decoy: bool

    def build(self, problem):
        return with_fault(super().build(problem), self.fault, self.place, self.decoy)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FaultySsd(_Faulty, Ssd): ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class FaultyClassifier(_Faulty, Classifier): ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class FaultyUnet(_Faulty, Unet): ...


def squared(truth, logits):
    return tf.reduce_sum(tf.square(truth - logits), -1)


def loss_log(truth, logits):
    return squared(truth, logits) - tf.math.log(1 - truth[..., -1])


def loss_assertion(truth, logits):
    return _asserted(squared(truth, logits), truth[..., -1] == 1)


def gradient_of_loss(truth, logits):
    return tf.sqrt((squared(truth, logits) + 1) * (1 - truth[..., -1]))


def bias_only(shape, outputs):
    """Under `squared` its curvature is 2, so plain SGD diverges at any rate above 1, and at none below."""
    return keras.Sequential([keras.Input(shape), L.GlobalAveragePooling2D(), L.Rescaling(0.0), L.Dense(outputs)])
