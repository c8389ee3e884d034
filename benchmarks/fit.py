"""`guard.fit` against `model.fit`. A round is a whole call, so the guard's closing checkup counts too."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from framework import guard
from framework.core.lazy import keras, tf

SIDE, BATCH, STEPS = 96, 32, 80


def _round(fit: Callable, guarded: bool) -> Callable[[], int]:
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNet((SIDE, SIDE, 3), alpha=0.5, weights=None, classes=10)
    model.compile("adam", "sparse_categorical_crossentropy")
    images = np.random.RandomState(0).randint(0, 256, (256, SIDE, SIDE, 3), np.uint8)
    ds = tf.data.Dataset.from_tensor_slices((images, np.arange(len(images)) % 10)).repeat().take(BATCH * STEPS)
    ds = ds.map(lambda image, label: (tf.cast(image, tf.float32) / 127.5 - 1, label))
    ds = (guard.dataset(ds, "rescale", range=(-1, 1)) if guarded else ds).batch(BATCH).prefetch(2)

    def one_round() -> int:
        fit(model, ds, shuffle=False, verbose=0)
        return BATCH * STEPS

    return one_round


def guarded(folder: Path) -> Callable[[], int]:
    return _round(guard.fit, guarded=True)


def plain(folder: Path) -> Callable[[], int]:
    return _round(keras.Model.fit, guarded=False)
