import shutil

import numpy as np
import pytest

from framework.core.lazy import keras
from framework.engine.pretrained import with_pretrained
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run
from tests.support import CLASSIFIER, DEMO, DETECTOR, building, data


def features_of(overrides, layer, images):
    """What one of our layers makes of pixels in [0, 255], once the weights are loaded."""
    train_step = building.train_step(f"+recipe=classifier {DEMO} input.size=[96,96] {overrides}")
    network = train_step.network
    arrays = with_pretrained(train_step.plan, network.arrays(network.initial_state()))
    for layout in (network.weights, network.statistics):
        for name, variable in zip(layout.names, layout.variables, strict=True):
            variable.assign(arrays[f"model/{name}"])
    assert train_step.plan.model.input_range == (-1, 1)
    return keras.Model(network.model.input, network.model.get_layer(layer).output)(images / 127.5 - 1).numpy()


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
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    images = np.float32([data.noise(96, 96), data.noise(12, 12).repeat(8, 0).repeat(8, 1)])
    ours = features_of("model.backbone=resnet18 model.weights=timm/resnet18.a1_in1k", "layer4_1_relu", images)
    np.testing.assert_allclose(ours, resnet18_in_numpy(weights, images), atol=1e-3)
    assert ours.max() > 1 and "loaded 100 arrays; 2 start afresh (predict); skipped 2 (fc)" in capsys.readouterr().err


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


@pytest.mark.slow
def test_an_earlier_run_gets_a_new_head_and_frozen_layers_stay(cli):
    cli(f"train {DETECTOR} {DEMO} augment=none hydra.run.dir=first")
    cats, first = data.voc([[("cat", 10, 10, 40, 60)]] * 4), Run("first").best().arrays
    message = cli(
        f"train {DETECTOR} {cats} augment=none model.weights=first model.freeze=[backbone] hydra.run.dir=second"
    ).err
    assert "2 start afresh (predict4)" in message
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
    Checkpoint(arrays, {}).save(data.write("renamed.npz", b""))
    message = cli(f"train {CLASSIFIER} {DEMO} model.weights=renamed.npz", 2).err
    assert "1 array of this model: down2/kernel" in message and "shrink/kernel" in message
    assert "3 start afresh" in cli(f"train {CLASSIFIER} {DEMO} model.weights=renamed.npz model.allow_missing=true").err


def test_a_failed_download_names_the_way_out(cli, monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    message = cli(f"train {CLASSIFIER} {DEMO} model.backbone=resnet18 model.width=1 model.weights=timm/x", 2).err
    assert "cannot download" in message and "model.weights=null" in message
