"""An op that XLA or determinism refuses is a config error that names it, and never a numeric incident."""

import numpy as np
import pytest

from framework import guard
from framework.core.errors import ConfigError
from framework.core.lazy import keras, tf
from framework.core.refused_ops import raise_if_refused
from framework.engine.devices.isolation import op_settings_restored, set_op_determinism
from framework.runs.run import Run
from tests.support import tiny


def pooling(shape, outputs):
    layers = keras.layers.Conv2D(2, 1), keras.layers.MaxPooling2D(), keras.layers.Flatten(), keras.layers.Dense(outputs)
    return keras.Sequential([keras.Input(shape), *layers])


def loss_through_text(truth, said):
    return tf.reduce_sum(said * tf.strings.to_number(tf.strings.as_string(truth)), -1)


def test_max_pooling_under_xla_and_determinism_names_the_op_and_both_settings(cli):
    message = cli(f"train {tiny()} model.fn={__name__}.pooling runtime.xla=true hydra.run.dir=run", 2).err
    assert "MaxPoolGrad" in message and "runtime.xla=false" in message and "runtime.deterministic=false" in message
    assert not Run("run").incidents


@op_settings_restored()
def test_a_guarded_fit_names_the_op_that_xla_lacks():
    set_op_determinism(False)  # or Keras would not compile it
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)])
    model.compile("sgd", loss_through_text, jit_compile=True)
    with pytest.raises(ConfigError, match=r"the op (AsString|StringToNumber)[\s\S]*jit_compile=False"):
        guard.fit(model, np.ones((4, 2), np.float32), np.ones((4, 2), np.float32), verbose=0)


@pytest.mark.parametrize(
    "said",
    [
        "A deterministic GPU implementation of ResizeNearestNeighborGrad is not currently available.",
        "Deterministic GPU implementation of CropAndResizeBackpropImage not available.",
        "Determinism is not yet supported in GPU implementation of Bincount.",
    ],
)
def test_the_refusals_of_gpu_kernels_are_known_by_their_words(said):
    text = f"Graph execution error:\n\n{said}\n\t [[{{{{node head/Thing}}}}]] [Op:__inference__compute_7]"
    with pytest.raises(ConfigError, match=r"op head/Thing[\s\S]*runtime\.deterministic=false") as raised:
        raise_if_refused(tf.errors.UnimplementedError(None, None, text))
    assert said in str(raised.value) and "runtime.xla" not in str(raised.value)
    raise_if_refused(tf.errors.InvalidArgumentError(None, None, "assertion failed: [my deterministic stage]"))
