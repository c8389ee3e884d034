"""The families against NumPy, under every model, and a user's own by the same door."""

import shutil

import cv2
import numpy as np
import onnxruntime
import pytest
import tf2onnx
from PIL import Image
from scipy.special import erf, softmax

from framework.core.errors import ConfigError
from framework.core.lazy import keras, tf
from framework.core.schema import build_target, dump_target
from framework.engine.network.foreign_weights import from_hub
from framework.engine.predict.tiling import Tiling
from framework.models import Classifier, ConvNeXt, Model, Problem, ResNet, Unet, ViT
from framework.models.backbones import catalog
from framework.models.backbones.hub import IMAGENET, HubCheckpoint
from framework.plan.inheritance import kind_of_weights
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run
from tests.support import CLASSIFIER, DEMO, DETECTOR, building, checkpoints, data
from tests.support.checkpoints import CONVNEXT, DINOV2, VIT, saved

OWN_FAMILY = """import dataclasses
from framework.core.lazy import keras
from framework.models import Backbone

@dataclasses.dataclass(frozen=True, kw_only=True)
class Patches(Backbone):
    channels: int = 1

    @classmethod
    def from_checkpoint(cls, checkpoint):
        return cls(channels=checkpoint.config["channels"]) if checkpoint.model_type == "patches" else None

    def features(self, image, blocks, width):
        return {4: keras.layers.Conv2D(self.channels, 4, 4, "same", name="stem")(image)}

    def convert_weights(self, weights):
        weights.conv("stem", "embed")
"""


def pooled(folder, pixels):
    """Of pixels in [0, 1]."""
    model = Classifier(weights=folder).with_checkpoint(HubCheckpoint(folder))
    image = keras.Input(pixels.shape[1:])
    network = keras.Model(image, model.pooled(image))
    problem = Problem(kind="classification", size=pixels.shape[1:3], channels=3, class_names=())
    arrays = from_hub(model, problem, {weight.path: weight.numpy() for weight in network.weights}).arrays
    network.set_weights([arrays[weight.path] for weight in network.weights])
    return network(2 * pixels - 1).numpy()


class InNumpy:
    """PyTorch's layers, on arrays with their channels last."""

    def __init__(self, tensors):
        self.tensors = tensors

    def pair(self, name):
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def norm(self, x, name):
        weight, bias = self.pair(name)
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * weight + bias

    def linear(self, x, name):
        weight, bias = self.pair(name)
        return x @ weight.reshape(len(bias), -1).T + bias

    def patches(self, x, name):
        weight, bias = self.pair(name)
        side = weight.shape[-1]
        cut = x.reshape(len(x), x.shape[1] // side, side, x.shape[2] // side, side, -1)
        return np.einsum("nhiwjc,ocij->nhwo", cut, weight) + bias

    def depthwise(self, x, name):
        weight, bias = self.pair(name)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (3, 3), (3, 3), (0, 0)]), (7, 7), (1, 2))
        return np.einsum("nhwcij,cij->nhwc", windows, weight[:, 0]) + bias

    def mlp(self, x, name):
        x = self.linear(x, f"{name}.fc1")
        return self.linear(x * (1 + erf(x / 2**0.5)) / 2, f"{name}.fc2")


def test_convnext_is_what_numpy_computes():
    tensors, pixels = checkpoints.convnext(), data.floats(2, 64, 96, 3)
    layers = InNumpy(tensors)
    x = layers.norm(layers.patches((pixels - IMAGENET.mean) / IMAGENET.std, "stem.0"), "stem.1")
    for stage in (f"stages.{number}" for number in range(4)):
        if stage != "stages.0":
            x = layers.patches(layers.norm(x, f"{stage}.downsample.0"), f"{stage}.downsample.1")
        block = f"{stage}.blocks.0"
        y = layers.norm(layers.depthwise(x, f"{block}.conv_dw"), f"{block}.norm")
        x = x + tensors[f"{block}.gamma"] * layers.mlp(y, f"{block}.mlp")
    expected = layers.norm(x.mean((1, 2)), "head.norm")
    np.testing.assert_allclose(pooled(saved(tensors, CONVNEXT), pixels), expected, atol=1e-4)


@pytest.mark.parametrize("grid", [(3, 3), (2, 5)])
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_transformer_is_what_numpy_computes_on_any_grid(library, grid):
    """timm resizes the positions as Pillow does, and transformers as OpenCV does."""
    tensors, pixels = checkpoints.vit(), data.floats(2, 14 * grid[0], 14 * grid[1], 3)
    layers, table = InNumpy(tensors), tensors["pos_embed"].reshape(3, 3, 8).transpose(2, 0, 1).copy()
    if library == "timm":
        folder = saved(tensors, VIT)
        planes = [Image.fromarray(plane).resize(grid[::-1], Image.Resampling.BICUBIC) for plane in table]
        leading = np.concatenate([tensors["cls_token"], tensors["reg_token"]], 1)
    else:
        folder = saved(checkpoints.dinov2(), DINOV2)
        planes = [cv2.resize(plane, grid[::-1], interpolation=cv2.INTER_CUBIC) for plane in table]
        leading = tensors["cls_token"] + tensors["reg_token"][:, :1]
    x = layers.patches((pixels - IMAGENET.mean) / IMAGENET.std, "patch_embed.proj") + np.stack(planes, -1)
    x = np.concatenate([leading.repeat(2, 0), x.reshape(2, -1, 8)], 1)
    packed = layers.linear(layers.norm(x, "blocks.0.norm1"), "blocks.0.attn.qkv")
    query, key, value = packed.reshape(2, -1, 3, 2, 4).transpose(2, 0, 3, 1, 4)
    attended = (softmax(query @ key.swapaxes(2, 3) / 2, -1) @ value).swapaxes(1, 2).reshape(x.shape)
    x += tensors["blocks.0.ls1.gamma"] * layers.linear(attended, "blocks.0.attn.proj")
    x += tensors["blocks.0.ls2.gamma"] * layers.mlp(layers.norm(x, "blocks.0.norm2"), "blocks.0.mlp")
    x = layers.norm(x, "norm")
    expected = np.concatenate([x[:, 0], x[:, leading.shape[1] :].mean(1)], 1)
    np.testing.assert_allclose(4 * pooled(folder, pixels), expected, atol=1e-4)


def test_transformers_resnet_is_timms_under_other_names():
    timms, pixels, theirs = checkpoints.resnet18(), data.floats(2, 40, 33, 3), {}
    for name, values in timms.items():
        *place, role = name.split(".")
        unit = "embedder.embedder"
        if place[0].startswith("layer"):
            part = "shortcut" if place[2] == "downsample" else f"layer.{int(place[2][-1]) - 1}"
            unit = f"encoder.stages.{int(place[0][-1]) - 1}.layers.{place[1]}.{part}"
        kind = "convolution" if values.ndim == 4 else "normalization"
        theirs[f"classifier.1.{role}" if place == ["fc"] else f"resnet.{unit}.{kind}.{role}"] = values
    config = {"model_type": "resnet", "layer_type": "basic", "embedding_size": 4}
    config |= {"depths": [2] * 4, "hidden_sizes": [4] * 4}
    found = pooled(saved(theirs, config), pixels)
    assert found.any() and np.array_equal(found, pooled(saved(timms, config, "timm"), pixels))


@pytest.mark.parametrize(
    "backbone",
    [
        ViT(patch=14, channels=8, depth=1, heads=2, hidden=8),
        ViT(patch=32, channels=8, depth=1, heads=2, hidden=8, gated=True),
        ConvNeXt(depths=(1,) * 4, channels=(4,) * 4, response_norm=True),
        ResNet(depths=(1,) * 4, channels=(8,) * 4, bottleneck=2, stem=(4, 4, 4), pooled_shortcut=True),
    ],
    ids=["patch14", "patch32", "convnext", "resnet_d"],
)
def test_every_map_has_a_cell_for_each_stride_at_any_size(backbone):
    image = keras.Input((None, None, 2))
    features = Unet(backbone=backbone).features(image)
    network = tf.function(keras.Model(image, list(features.values())), [tf.TensorSpec(image.shape)], autograph=False)
    assert sorted(features) == [4, 8, 16, 32]
    for height, width in ((1, 1), (33, 95), (64, 47)):
        for stride, values in zip(features, network(data.floats(2, height, width, 2)), strict=True):
            assert values.shape[1:3] == (-(-height // stride), -(-width // stride)) and np.isfinite(values).all()


def test_a_transformer_converts_to_onnx_with_its_size_left_free():
    image, pixels = keras.Input((None, None, 3)), data.floats(2, 33, 50, 3)
    model = Classifier(backbone=ViT(patch=14, channels=8, depth=1, heads=2, hidden=8, qkv_bias=False))
    network, specs = keras.Model(image, model.pooled(image)), [tf.TensorSpec(image.shape, name="image")]
    converted, _ = tf2onnx.convert.from_function(tf.function(lambda x: network(x), specs, autograph=False), specs, 18)
    (found,) = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"image": pixels})
    np.testing.assert_allclose(found, network(pixels), atol=1e-4)


def test_every_named_backbone_is_saved_and_rebuilt():
    for backbone in catalog.NAMED.values():
        if isinstance(backbone, catalog.FAMILIES):
            model = Classifier(backbone=backbone)
            assert build_target(Model, dump_target(model), "model") == model


@pytest.mark.parametrize("recipe", ["classifier", "regressor", "unet", "ssd_mobilenet_small", "keypoints"])
def test_a_transformers_weights_alone_give_every_recipe_a_gentle_rate(recipe):
    plan = building.resolved(f"+recipe={recipe} {DEMO} validate=none model.weights={saved({}, DINOV2)}").plan
    model, rate = plan.model, plan.optimizer.learning_rate
    assert 0 < rate * model.rate_of("block0_query/kernel") < 5e-5 and not model.takes_muon("block0_query/kernel")
    assert model.rate_of("predict/kernel") == 1 and "tokens" in model.freeze
    if recipe not in ("classifier", "regressor"):
        assert model.rate_of("head_neck8/kernel") == 1 and model.takes_muon("head_neck8/kernel")


def test_a_transformer_that_trains_on_crops_sees_large_frames_in_tiles_of_about_that_size():
    overrides = f"+recipe=unet {DEMO} validate=none input.fit=crop input.size=[64,64]"
    plain, transformer = (
        Tiling.of(building.resolved(f"{overrides} model.backbone={backbone}").plan.task, "crop")
        for backbone in ("resnet18", "vit_tiny_patch16_224")
    )
    assert plain.axis(1000).window == 1000 and transformer.axis(1000).window == 128


def test_a_rate_group_must_name_a_layer():
    with pytest.raises(ConfigError, match=r"(?s)starts with stme.*Did you mean stem"):
        building.train_step(f"{CLASSIFIER} {DEMO} model.rate_groups={{stme:0.1}}")


@pytest.mark.slow
def test_a_detector_fine_tunes_a_transformer_gently_and_exports_without_the_checkpoint(cli):
    weights = f"model.backbone=auto model.width=auto model.weights={saved(checkpoints.dinov2(), DINOV2)}"
    cli(f"train {DETECTOR} {DEMO} augment=none {weights} train.steps=3 hydra.run.dir=run")
    shutil.rmtree("w")
    before, after = Checkpoint.load(Run("run").checkpoints.origin).arrays, Run("run").best().arrays
    frozen, slow, fast = (
        np.abs(after[f"model/{layer}/kernel"] - before[f"model/{layer}/kernel"]).max()
        for layer in ("stem", "block0_expand", "head_neck8")
    )
    assert frozen == 0 < slow < fast / 50
    assert max(cli("export run --format onnx --out model.onnx --json").json["difference"].values()) < 2e-3
    again = building.resolved(f"+recipe=classifier {DEMO} model.weights=run").plan.model
    assert (again.backbone.patch, again.rate_groups) == (14, {"backbone": 0.005})


def test_a_users_family_reads_its_own_checkpoints():
    data.write("own_family.py", OWN_FAMILY)
    tensors = checkpoints.randomised(checkpoints.layer("embed", 5, 3, 4, 4))
    folder = saved(tensors, {"model_type": "patches", "channels": 5})
    overrides = f"+recipe=classifier {DEMO} model.backbone={{_target_:own_family.Patches}} model.weights={folder}"
    plan = building.resolved(overrides).plan
    assert plan.config()["model"]["backbone"] == {"_target_": "own_family.Patches", "channels": 5}
    assert np.array_equal(from_hub(plan.model, plan.task.problem, {}).arrays["stem/bias"], tensors["embed.bias"])


def test_a_path_below_the_working_folder_is_not_sent_to_the_hub():
    data.write("outputs/first/config.yaml", "")
    kinds = {"outputs/frist": "run", "frist": "run", "./a/b": "run", "a/b/c": "run", "facebook/dinov2-small": "hub"}
    assert {weights: kind_of_weights(weights) for weights in kinds} == kinds


def test_the_usual_checkpoint_is_planned_offline(monkeypatch):
    monkeypatch.delattr("framework.models.backbones.hub._downloaded")
    plan = building.resolved(f"+recipe=classifier {DEMO} model.weights=timm/mobilenetv2_100.ra_in1k").plan
    assert (plan.model.backbone, plan.model.normalize, plan.input.size) == ("mobilenetv2_100", True, (224, 224))
