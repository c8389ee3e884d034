import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors.numpy import load_file

from framework.core.errors import ConfigError
from framework.core.lazy import keras, tf
from framework.engine.network.pretrained import with_pretrained
from framework.index.labels.classes import Classes
from framework.models import Classifier
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run
from framework.sources import Contents, Source
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building, data

TRAFFIC_LIGHT = 920  # among ImageNet's classes
TRUNK = """import keras
def build(input_shape, depth):
    x = image = keras.Input(input_shape)
    for level in range(depth):
        x = keras.layers.Conv2D(4, 3, 2, "same", name=f"level{level}")(x)
    return keras.Model(image, keras.layers.GlobalAveragePooling2D(name="flat")(x))
"""


def features_of(overrides, layer, images):
    """What one of our layers makes of pixels in [0, 255], once the weights are loaded."""
    side = images.shape[1]
    train_step = building.train_step(f"+recipe=classifier {DEMO} input.size=[{side},{side}] {overrides}")
    network = train_step.network
    arrays = with_pretrained(train_step.plan, network.arrays(network.initial_state()))
    for layout in (network.weights, network.statistics):
        for name, variable in zip(layout.names, layout.variables, strict=True):
            variable.assign(arrays[f"model/{name}"])
    assert train_step.plan.model.input_range == (-1, 1)
    return keras.Model(network.model.input, network.model.get_layer(layer).output)(images / 127.5 - 1).numpy()


def downloaded(name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")


def resnet18_in_numpy(weights, images):
    """Straight from the PyTorch names and conventions, with channels first."""

    def windows(x, size, stride, fill=0.0):
        padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2], constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = np.einsum("nchwij,ocij->nohw", windows(x, kernel.shape[-1], stride), kernel, optimize=True)
        scale, shift, mean, variance = (
            weights[f"{norm}.{role}"][:, None, None] for role in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = ((images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max((-1, -2))
    for block in (f"layer{stage}.{repeat}" for stage in range(1, 5) for repeat in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = unit(unit(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0), f"{block}.conv2", f"{block}.bn2")
        x = (y + (unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x)).clip(0)
    return x.transpose(0, 2, 3, 1)


@pytest.mark.slow
def test_timms_resnet_gives_the_outputs_of_an_independent_computation(capsys):
    weights = load_file(downloaded("timm/resnet18.a1_in1k"))
    images = np.float32([data.noise(96, 96), data.noise(12, 12).repeat(8, 0).repeat(8, 1)])
    ours = features_of("model.backbone=resnet18 model.weights=timm/resnet18.a1_in1k", "layer4_1_relu", images)
    np.testing.assert_allclose(ours, resnet18_in_numpy(weights, images), atol=1e-3)
    assert ours.max() > 1 and "the backbone starts from timm/resnet18.a1_in1k" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("backbone", "application", "theirs", "ours"),
    [
        ("mobilenet_v1", "MobileNet", "conv_pw_13_relu", "block13_pw_relu6"),
        ("mobilenet_v2", "MobileNetV2", "block_16_project_BN", "block16_project_bn"),
    ],
)
@pytest.mark.slow
def test_kerass_mobilenets_give_kerass_outputs(backbone, application, theirs, ours):
    donor = getattr(keras.applications, application)((96, 96, 3), alpha=0.5, include_top=False, weights=None)
    images = np.float32([data.noise(96, 96) for _ in range(4)])
    for layer in donor.layers:
        layer.momentum = 0.0  # one pass then gives statistics under which nothing fades away
    donor(images / 127.5 - 1, training=True)
    donor.save_weights("donor.weights.h5")
    expected = keras.Model(donor.input, donor.get_layer(theirs).output)(images / 127.5 - 1).numpy()
    found = features_of(f"model.backbone={backbone} model.width=0.5 model.weights=donor.weights.h5", ours, images)
    assert expected.std() > 0.1
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize(
    ("backbone", "application"),
    [
        ("mobilenetv2_100", "MobileNetV2"),
        ("mobilenetv3_small_100", "MobileNetV3Small"),
        ("mobilenetv3_large_100", "MobileNetV3Large"),
        ("efficientnet_b0", "EfficientNetB0"),
    ],
)
@pytest.mark.slow
def test_timms_mobile_architectures_are_also_kerass(backbone, application):
    """Keras pads as PyTorch does wherever a map's side is odd."""
    whole = getattr(keras.applications, application)(input_shape=(97, 97, 3), include_top=False, weights=None)
    kinds = keras.layers.Conv2D | keras.layers.DepthwiseConv2D | keras.layers.BatchNormalization
    stem = next(layer for layer in whole.layers if isinstance(layer, kinds) or "pad" in layer.name)
    theirs, image = keras.Model(stem.input, whole.output), keras.Input((97, 97, 3))
    pooled = keras.Model(image, Classifier(backbone=backbone).pooled(image))
    ours = keras.Model(image, pooled.get_layer("average").input)
    pixels = data.floats(4, 97, 97, 3) * 4 - 2
    for layer in theirs.layers:
        layer.momentum, layer.epsilon = 0.0, 1e-5  # one pass then gives statistics under which nothing fades away
    theirs(pixels, training=True)
    ours.set_weights(theirs.get_weights())
    expected = theirs(pixels).numpy()
    assert expected.std() > 0.1
    np.testing.assert_allclose(ours(pixels), expected, atol=0.02)


def test_a_pointwise_layer_trains_as_the_convolution_that_it_is():
    from framework.models.layers import Pointwise

    layer, pixels, found = Pointwise(6, 1, use_bias=False), tf.constant(data.floats(2, 5, 3, 4)), []
    for training in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(pixels)
            outputs = layer(pixels, training=training)
            loss = tf.reduce_sum(outputs**3)
        found.append([outputs, *tape.gradient(loss, [pixels, layer.kernel.value])])
    for convolved, multiplied in zip(*found, strict=True):
        np.testing.assert_allclose(multiplied, convolved, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "mobilenetv2_100.ra_in1k",
        "mobilenetv3_small_100.lamb_in1k",
        "mobilenetv3_large_100.ra_in1k",
        "efficientnet_b0.ra_in1k",
    ],
)
@pytest.mark.slow
def test_timms_weights_see_a_traffic_light_and_are_known_as_a_file(name):
    path = downloaded(f"timm/{name}")
    weights = load_file(path)
    features = features_of(f"model.weights=timm/{name}", "average", np.float32([traffic_light(224)]))[0]
    if "conv_head.bias" in weights:
        features = weights["conv_head.weight"][..., 0, 0] @ features + weights["conv_head.bias"]
        features *= (features + 3).clip(0, 6) / 6
    head = "fc" if "fc.bias" in weights else "classifier"
    assert TRAFFIC_LIGHT in (weights[f"{head}.weight"] @ features + weights[f"{head}.bias"]).argsort()[-5:]
    copy = shutil.copy(path, "mine.safetensors")
    assert building.resolved(f"+recipe=unet {DEMO} model.weights={copy}").plan.model.backbone == name.split(".")[0]


def traffic_light(side):
    image = Image.new("RGB", (240, 240), (140, 185, 235))
    pen = ImageDraw.Draw(image)
    pen.rectangle((112, 200, 128, 240), (70, 70, 70))
    pen.rounded_rectangle((82, 15, 158, 205), 12, (25, 25, 25))
    for top, colour in ((24, (240, 30, 20)), (84, (250, 190, 20)), (144, (20, 210, 90))):
        pen.ellipse((94, top, 146, top + 52), colour)
    return np.asarray(image.resize((side, side), Image.Resampling.LANCZOS))


@pytest.mark.parametrize("recipe", ["ssd_mobilenet", "ssd_mobilenet_small", "ssd_classic", "classifier", "unet"])
def test_the_weights_alone_settle_every_recipe_and_the_users_word_wins(recipe):
    overrides = f"+recipe={recipe} {DEMO} validate=none"
    scratch = building.resolved(overrides).plan
    tuned = building.resolved(f"{overrides} model.weights=timm/efficientnet_b0.ra_in1k").plan
    assert (tuned.model.backbone, tuned.model.width, tuned.model.normalize) == ("efficientnet_b0", 1, True)
    assert tuned.model.freeze and not scratch.model.freeze
    if recipe == "ssd_mobilenet_small":  # Muon's steps must keep up with timm's large kernels
        assert tuned.optimizer.learning_rate > scratch.optimizer.learning_rate
    else:
        assert tuned.optimizer.learning_rate < scratch.optimizer.learning_rate
    assert (tuned.input.size == (224, 224)) == (recipe == "classifier")
    own = building.plan(f"{overrides} model.weights=timm/resnet18.a1_in1k optimizer.learning_rate=0.005")
    assert own.optimizer.learning_rate == 0.005


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("model.weights=timm/swin_tiny.ms_in1k", "is for swin_tiny, which is not a backbone"),
        ("model.backbone=resnet81", "Did you mean resnet"),
        ("model.weights=timm/resnet18.a1_in1k model.backbone=convnet", "is for the backbone resnet18"),
        ("model.backbone=null", "only a U-Net"),
    ],
)
def test_weights_and_backbones_that_do_not_fit_are_refused(cli, overrides, words):
    assert words in cli(f"train +recipe=classifier {overrides}", 2).err


@pytest.mark.slow
def test_a_unet_fine_tunes_over_timms_encoder(cli):
    downloaded("timm/resnet18.a1_in1k")
    overrides = f"{UNET} {DEMO} model.weights=timm/resnet18.a1_in1k input.size=[40,40] train.steps=2"
    assert "The new layers after it learn" in cli(f"train {overrides} hydra.run.dir=run").err
    origin, best = Checkpoint.load(Run("run").checkpoints.origin).arrays, Run("run").best().arrays
    changed = {name for name in origin if name in best and not np.array_equal(origin[name], best[name])}
    assert "model/layer2_0_conv1/kernel" in changed and "model/stem/kernel" not in changed


@pytest.mark.parametrize("recipe", [DETECTOR, CLASSIFIER, UNET], ids=["detector", "classifier", "unet"])
def test_any_keras_model_is_a_backbone(recipe):
    data.write("trunk.py", TRUNK)
    overrides = f"{recipe} {DEMO} validate=none model.backbone={{fn:trunk.build,layers:[%s],arguments:{{depth:3}}}}"
    task = building.resolved(overrides % "level1,level2").plan.task
    model = task.model.build(task.problem)
    assert "level2/kernel" in [weight.path for weight in model.trainable_weights]
    assert np.isfinite(model(np.zeros((2, *task.problem.size, task.problem.channels)))).all()
    for layers, words in (("levle1", "Did you mean level1"), ("flat", "feature maps of different strides")):
        with pytest.raises(ConfigError, match=words):
            building.resolved(overrides % layers).plan.model.build(task.problem)


@pytest.mark.slow
def test_a_new_class_is_appended_and_the_known_keep_their_rows(cli):
    frames = [[("dog", 10, 10, 40, 60), ("fox", 50, 50, 90, 80)]] * 4
    cli(f"train {DETECTOR} {data.voc(frames)} augment=none train.steps=2 hydra.run.dir=first")
    pets = data.voc([*frames, *[[("cat", 5, 5, 95, 30)]] * 4])
    command = cli("resume first --new-data", 3).err.splitlines()[-1]
    cli(f"{command} hydra.run.dir=second")
    first, origin = Run("first").best().arrays, Checkpoint.load(Run("second").checkpoints.origin).arrays
    assert Run("second").config["data"]["classes"] == ["dog", "fox", "cat"]
    old, new = first["model/predict4/kernel"].reshape(-1, 4 + 2), origin["model/predict4/kernel"].reshape(-1, 4 + 3)
    assert np.array_equal(old, new[:, :6])
    before, again = Run("first").config, building.resolved(f"+recipe=ssd_mobilenet_small {pets} model.weights=first")
    after = again.plan.config()
    criterion = before["model"]["criterion"] | {"softmax_weight": 0.5, "box_weight": 2}  # the new recipe's
    assert after["model"] == before["model"] | {"weights": "first", "criterion": criterion}
    assert after["input"]["size"] == [32, 64]
    assert after["optimizer"]["learning_rate"] == 0.002


def test_ids_that_are_places_in_a_list_keep_their_meaning():
    contents, seen = Contents("classification", classes=("cat", "dog")), {0: 1, 1: 1}
    grown = Classes.after(("dog", "fox"), Source(), contents, seen)
    assert [grown.names[grown.number_of(label)] for label in seen] == ["cat", "dog"] and grown.names[0] == "dog"
    assert Classes.after(("dog", "fox"), Source(), contents, {"cat": 1, "dog": 1}).names == ("dog", "fox", "cat")


@pytest.mark.slow
def test_an_earlier_run_gets_a_new_head_and_frozen_layers_stay(cli):
    cli(f"train {DETECTOR} {DEMO} augment=none hydra.run.dir=first")
    cats, first = data.voc([[("cat", 10, 10, 40, 60)]] * 4), Run("first").best().arrays
    message = cli(
        f"train {DETECTOR} {cats} augment=none model.weights=first model.freeze=[backbone] hydra.run.dir=second"
    ).err
    assert "the run knew 0 of 1 classes; new: cat" in message
    second = Run("second").best().arrays
    assert all(
        np.array_equal(first[f"model/{name}"], second[f"model/{name}"])
        for name in ("stem/kernel", "stem_bn/moving_mean")
    )
    assert not np.array_equal(first["model/lateral4/kernel"], second["model/lateral4/kernel"])
    shutil.rmtree("first")
    assert cli("reproduce second --json").json["identical"]
    assert "Did you mean stem?" in cli(f"train {DETECTOR} {cats} model.freeze=[stme]", 2).err


def test_renamed_layers_are_counted_and_refused(cli):
    network = building.train_step(f"{CLASSIFIER} {DEMO}").network
    arrays = {
        name.replace("down2/", "shrink/"): values for name, values in network.arrays(network.initial_state()).items()
    }
    Checkpoint(arrays, {}).save(Path("renamed.npz"))
    message = cli(f"train {CLASSIFIER} {DEMO} model.weights=renamed.npz", 2).err
    assert "1 array of this model: down2/kernel" in message and "shrink/kernel" in message
    assert (
        "It lacks 1 layer, left at random values: down2."
        in cli(f"train {CLASSIFIER} {DEMO} model.weights=renamed.npz model.allow_missing=true").err
    )


def test_a_failed_download_names_the_way_out(cli, monkeypatch):
    def offline(*_):
        raise OSError("check your connection") from OSError("404 Not Found")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    message = cli(f"train {CLASSIFIER} {DEMO} model.backbone=resnet18 model.width=1 model.weights=timm/x", 2).err
    assert "cannot download" in message and "404" in message and "model.weights=null" in message
