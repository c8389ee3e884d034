"""Batch norm that is folded into its convolution, against the layers as Keras runs them."""

import numpy as np

from framework.core.lazy import tf
from framework.engine.devices.devices import Devices
from framework.engine.network.network import Network
from tests.support import CLASSIFIER, DEMO, building, data

MOBILENET = f"{CLASSIFIER} {DEMO} input.size=[16,16] model.backbone=mobilenet_v2 model.dropout=0"


def network_and_state(more):
    plan = building.resolved(f"{MOBILENET} model.freeze=[stem,block0_dw,block1_dw_bn,block2_expand] {more}").plan
    network = Network(plan.task, 0, Devices.start(plan.runtime))
    state = network.initial_state()
    changes = np.float32(np.random.RandomState(0).rand(len(state.statistics)))
    return network, state._replace(statistics=state.statistics + changes / 4)


def test_outputs_gradients_and_statistics_are_those_of_the_separate_layers():
    (network, state), image = network_and_state(""), tf.constant(data.floats(4, 16, 16, 3))

    def one_pass(state):
        with tf.GradientTape() as tape:
            tape.watch(state.weights)
            outputs, after, _ = network(state, image, training=True)
            loss = tf.reduce_sum(tf.sin(outputs))
        return outputs, after.statistics, tape.gradient(loss, state.weights)

    traced = tf.function(one_pass, autograph=False).get_concrete_function(state)
    assert not any(op.name.startswith("stem_bn") for op in traced.graph.get_operations())
    for folded, separate in zip(traced(state), one_pass(state), strict=True):
        np.testing.assert_allclose(folded, separate, atol=1e-3 * np.abs(separate).max())


def test_without_fusing_the_layers_stay_apart():
    network, state = network_and_state("model.fuse_layers=false")
    traced = tf.function(lambda: network(state, tf.zeros([2, 16, 16, 3]), True)[0], autograph=False)
    assert any(op.name.startswith("stem_bn") for op in traced.get_concrete_function().graph.get_operations())
