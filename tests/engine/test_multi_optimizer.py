import numpy as np
import pytest

from framework.core.lazy import keras, tf
from framework.engine.network.network import FlatLayout
from framework.engine.train.optimizer import update_rule
from framework.plan.settings import OptimizerSettings


def choose(share=1.0):
    optimizers = keras.optimizers
    return optimizers.OptimizerMap(optimizers.Adam(0.2 * share), {"bias": optimizers.SGD(0.01 * share, momentum=0.9)})


def variables():
    return [keras.Variable(np.ones(3, np.float32), name=name) for name in ("kernel", "bias")]


def test_each_optimizer_keeps_its_own_rate_and_the_schedule_scales_them(monkeypatch):
    monkeypatch.setattr("tests.support.keras_code.choose", choose, raising=False)
    target = {"_target_": "keras.optimizers.MultiOptimizer"}
    settings = OptimizerSettings(
        learning_rate=0.5, keras=target | {"optimizer_map": {"_target_": "tests.support.keras_code.choose"}}
    )
    ours, theirs, reference = variables(), variables(), keras.optimizers.MultiOptimizer(choose(0.5))
    layout = FlatLayout(ours, {id(variable): variable.name for variable in ours})
    rule, weights = update_rule(settings, layout), layout.read()
    slots, half = rule.first_slots(weights), tf.constant(0.25)
    for gradient in np.random.RandomState(0).randn(3, 6).astype(np.float32):
        rule.update(weights, tf.fill([6], np.nan), slots, tf.constant(9.0), 1.0)  # thrown away
        weights, slots, rate = rule.update(weights, tf.constant(gradient), slots, half, 1.0)
        reference.apply(layout.split(gradient), theirs)
    np.testing.assert_allclose(weights, np.concatenate([variable.numpy() for variable in theirs]), rtol=1e-6)
    assert float(rate) == pytest.approx(0.005)  # of the first that it lists
