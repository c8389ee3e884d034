"""What a GPU would make of every recipe's step, from its traced graph and the kernel registry. No step is run."""

from pathlib import Path

import numpy as np
import pytest

from framework.core.lazy import keras, tf
from framework.engine.network.dropout import draw_on_the_device
from framework.models import layers
from framework.testing import assert_no_host_copies
from framework.testing.placement import gpu_graphs, host_copies
from tests.support import building, slow, tiny

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")

RECIPES = sorted(path.stem for path in (Path(__file__).parents[2] / "recipes").glob("*.yaml"))
_THIN = "model.width=0.25 input.size=[8,8]"
_DETECTOR = "model.backbone=mobilenet_fused model.width=0.25 model.channels=8 model.strides=[4,8] input.size=[32,32]"
_TRANSFORMER = "model.width=0.25 model.channels=8 model.encoder_layers=1 model.decoder_layers=1 model.feedforward=8"
SMALLEST = {
    "classifier": f"{_THIN} model.backbone=resnet18 model.width=1",
    "multilabel": f"{_THIN} model.backbone=mobilenet_v2 model.freeze=[stem]",
    "regressor": _THIN,
    "detr": f"model.weights=null model.backbone=mobilenet_fused {_TRANSFORMER} input.size=[64,64]",
    "unet": "model.channels=4 model.depth=1",
    "ssd_mobilenet_small": f"{_DETECTOR} model.refine_boxes=true model.bottom_up=true",
    "ssd_mobilenet": f"{_DETECTOR} input.fit=crop ~augment.scenery",  # so that the GPU makes the zoom
}
# These have no deterministic GPU kernel, or none under XLA.
NOT_DETERMINISTIC = {
    "ResizeNearestNeighborGrad",
    "CropAndResizeGradImage",
    "AdjustContrastv2",
    "Bincount",
    "DenseBincount",
    "MaxPoolGrad",
}


@pytest.mark.parametrize("recipe", [name if name == "unet" else slow(name) for name in RECIPES])
def test_no_recipe_copies_to_the_host_or_needs_an_op_without_a_deterministic_kernel(recipe):
    overrides = f"+recipe={recipe} {SMALLEST.get(recipe, _DETECTOR)} data.count=8 train.batch_size=2 validate=none"
    delivery, step = gpu_graphs(building.plan(overrides))
    # DETR's matcher runs on the host on purpose.
    copies = [copy for graph in (delivery, step) for copy in host_copies(graph) if "hungarian" not in copy]
    assert not copies, "\n".join(copies)
    types = {op.type for op in step.get_operations()}
    assert any(kind.endswith("BackpropFilter") for kind in types) and not NOT_DETERMINISTIC & types
    assert all(op.get_attr("is_training") for op in step.get_operations() if op.type.startswith("FusedBatchNormGrad"))


def loss_of_a_rank(truth, logits):
    return tf.reduce_sum(logits, -1) * tf.cast(tf.argmax(truth, -1, tf.int32) + 1, tf.float32)


def test_int32_arithmetic_in_a_users_loss_is_found():
    with pytest.raises(AssertionError, match=r"int32 \(4,\) to the host for add.*int32 \(4,\) to the device"):
        assert_no_host_copies(building.plan(f"{tiny('linear')} task.loss={__name__}.loss_of_a_rank"))


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: tf.where(x > 0), "the size of"),
        (lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x), "bool () to the host"),
        (lambda x: tf.while_loop(lambda y: y[0] < 9, lambda y: [y + 1], [x]), "bool () to the host"),
        (lambda x: tf.gather(x, [1, 0]), "int32 (2,) to the device"),
        (lambda x: tf.strings.as_string(x), "float32 (2,) to the host"),
    ],
)
def test_each_kind_of_copy_is_found(function, words):
    graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([2])).graph
    assert words in next(host_copies(graph))


def test_dropout_on_the_device_drops_its_share_anew_each_time_and_repeats_from_its_seed():
    layer, ones = keras.layers.Dropout(0.25, seed=3), tf.ones([100, 100])
    draw_on_the_device([layer])
    start = layer.seed_generator.state.numpy()
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    assert np.unique(first) == pytest.approx([0, 4 / 3]) and first.mean() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03
    layer.seed_generator.state.assign(start)
    assert np.array_equal(layer(ones, training=True), first) and np.array_equal(layer(ones), ones)


@pytest.mark.parametrize("batch_size, is_fused", [(1, False), (2, True)])
def test_batch_norm_over_one_value_avoids_the_fused_kernel(batch_size, is_fused):
    norm, ones = layers.BatchNorm(), tf.ones([batch_size, 1, 1, 3])
    norm.build(ones.shape)
    traced = tf.function(lambda x: norm(x, training=True), autograph=False).get_concrete_function(ones)
    assert any(op.type.startswith("FusedBatchNorm") for op in traced.graph.get_operations()) is is_fused
    assert np.allclose(traced(ones), 0, atol=1e-4) and np.isfinite(norm.moving_variance.numpy()).all()
