"""Faults and healthy runs for `guard.fit`."""

import random
from collections.abc import Callable

import numpy as np

from benchmarks.drill import planted, scenes
from benchmarks.drill.in_our_loop import RECORDS, UNCOMPILED, verdict_on
from framework import guard
from framework.core.lazy import keras, tf
from framework.engine.devices.isolation import own_keras_session

L = keras.layers
Script = Callable[[], object]
_BLOW_UPS = ("divergence", "outlier")


class OwnStep(keras.Model):
    def train_step(self, data):
        x, y, weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            loss = self.compute_loss(x, y, self(x, training=True), weight)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def _arrays(**settings: object) -> tuple[np.ndarray, np.ndarray]:
    source = scenes.Scenes(task="classification", **settings)
    images, _, labels, _ = zip(*map(source.scene, range(source.count)), strict=True)
    return np.array(images, np.float32)[:, ::2, ::2], np.eye(3, dtype=np.float32)[list(labels)]


def _network() -> "keras.Model":
    image = keras.Input((16, 16, 3))
    x = L.ReLU()(L.BatchNormalization(momentum=0.9)(L.Conv2D(4, 3, 2)(L.Rescaling(1 / 255)(image))))
    x = L.Dropout(0.1)(L.GlobalAveragePooling2D()(L.Conv2D(8, 3, activation="relu")(x)))
    return keras.Model(image, L.Dense(3)(x))


def _linear() -> "keras.Model":
    """No ReLU can die in it, so once it starts to blow up it goes on to infinity."""
    return keras.Sequential(
        [keras.Input((16, 16, 3)), L.Rescaling(1 / 255), L.GlobalMaxPooling2D(), L.Dense(8), L.Dense(3)]
    )


def draw(rng: random.Random) -> tuple[str, Script, dict[str, object]]:
    """A description, the script, and what its incident must say."""
    victim, seed = rng.randrange(RECORDS), rng.randrange(1000)
    kind = rng.choices(["record", "stage", "layer", "loss", "divergence", "outlier"], [2, 3, 6, 2, 3, 1])[0]
    faults = {"layer": planted.LAYER_FAULTS, "loss": ["loss_log", "loss_assertion", "gradient_of_loss"]}
    fault = rng.choice(list((faults | {"stage": ["nan", "infinity", "overshoot"]}).get(kind, [kind])))
    precision = rng.choices(["float32", "mixed_float16", "mixed_bfloat16"], [4, 1, 1])[0]
    xla = rng.random() < 0.25 and fault not in (*UNCOMPILED, "loss_assertion")
    batch, own_step = rng.choice([2, 4, 8] if fault == "layer_after_norm" else [1, 2, 4, 5, 8]), rng.random() < 0.3
    depth, decoy, rate, weighted = rng.random(), rng.random() < 0.5, rng.uniform(1.05, 1.5), rng.random() < 0.3
    x, y = _arrays(victim=victim)
    deep = kind == "outlier" or (kind == "divergence" and rng.random() < 0.6)
    rate = 0.01 if kind == "outlier" else 10 ** rng.uniform(0.3, 4) if deep else rate
    expected: dict[str, object] = {"cause": fault.split("_")[0], "rows": [victim]}
    if kind == "record":
        rng.choice([x, y])[victim].flat[1] = rng.choice([np.nan, np.inf])
    elif kind == "stage":
        expected = {"cause": "stage", "stage": "mine", "element": victim, "records": [f"{victim}.png"]}
    elif kind == "outlier":
        y[victim, 0], expected["cause"], precision = 10 ** rng.uniform(5, 9), "record", "float32"
    elif fault in ("divergence", "unknown_flaky"):
        expected, precision = {"cause": expected["cause"], "examples": []}, precision if deep else "float32"
    elif kind == "layer":
        expected |= verdict_on(fault, [])

    def script() -> object:
        with own_keras_session(seed, precision):
            model = _linear() if deep else planted.bias_only((16, 16, 3), 3) if kind == "divergence" else _network()
            model = planted.with_fault(model, fault, depth, decoy) if kind == "layer" else model
            model = OwnStep(model.inputs[0], model.outputs[0]) if own_step else model
            loss = getattr(planted, fault if kind == "loss" else "squared")
            model.compile(keras.optimizers.SGD(rate) if kind in _BLOW_UPS else "adam", loss, jit_compile=xla)
        if kind == "stage":
            return guard.fit(model, _spoilt(x, y, fault).batch(batch), shuffle=False, verbose=0)
        weights = np.linspace(0.5, 1.5, RECORDS) if weighted else None
        return guard.fit(model, x, y, batch, 900 if kind in _BLOW_UPS else 2, sample_weight=weights, verbose=0)

    return f"guard.fit {fault} {precision} {xla=} {batch=} {own_step=} {depth=:.2f} {rate=:.3g}", script, expected


def _spoilt(x: np.ndarray, y: np.ndarray, fault: str) -> "tf.data.Dataset":
    ds = tf.data.Dataset.from_tensor_slices((x, y, [f"{row}.png" for row in range(len(x))]))
    ds = guard.dataset(ds, "decode", range=(0, 255))
    ds = ds.map(lambda x, y, name: (planted.PIXEL_FAULTS[fault](x, planted.is_victim(x)), y, name))
    return guard.dataset(ds, "mine", range=(0, 255)).map(lambda x, y, _: (tf.clip_by_value(x, 0, 255), y))


def healthy(rng: random.Random, steps: int) -> tuple[str, Script]:
    batch, light, seed = rng.choice([1, 4, 16]), rng.choice([0.5, 0.5, 0.1]), rng.randrange(1000)
    precision, own_step = rng.choice(["float32", "float32", "mixed_float16", "mixed_bfloat16"]), rng.random() < 0.3
    x, y = _arrays(count=160, light=light, seed=seed)

    def script() -> object:
        with own_keras_session(seed, precision):
            model = _network()
            model = OwnStep(model.inputs[0], model.outputs[0]) if own_step else model
            model.compile(keras.optimizers.Adam(0.01), keras.losses.CategoricalCrossentropy(from_logits=True))
        return guard.fit(model, x, y, batch, -(-steps * batch // 128), validation_split=0.2, verbose=0)

    return f"guard.fit {precision} {batch=} {light=} {own_step=} {steps=}", script
