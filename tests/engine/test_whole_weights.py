"""A file of weights is matched whole, or refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from framework.core.errors import ConfigError
from framework.core.lazy import keras
from framework.engine.network.foreign_weights import from_keras, from_timm
from framework.engine.network.pretrained import with_pretrained
from framework.models import Classifier
from framework.plan.timm_files import timm_shapes
from framework.runs.checkpoints import Checkpoint
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building

SMALL = "mobilenetv3_small_100"
HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}


def snapshot(config=None, changes=None, folder="w"):
    """A change of None takes that tensor out."""
    shapes = timm_shapes(SMALL) | {"classifier.bias": (7,)} | (changes or {})
    Path(folder).mkdir()
    arrays = {name: np.ones(shape, np.float32) for name, shape in shapes.items() if shape}
    save_file(arrays, f"{folder}/model.safetensors")
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def offer(weights, **settings):
    settings = {"backbone": SMALL, "normalize": True, "input_range": (-1, 1)} | settings
    return from_timm(Classifier(weights=weights, **settings), weights)


def arrays_of(overrides):
    train_step = building.train_step(f"{overrides} {DEMO}")
    return train_step.plan, train_step.network.arrays(train_step.network.initial_state())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"blocks.4.3.conv_pw.weight": (576, 96, 1, 1)}, "1 tensor left over"),
        ({"blocks.4.2.conv_dw.weight": (576, 1, 3, 3)}, "1 tensor of another shape"),
        ({"blocks.4.2.bn1.bias": None}, "1 tensor missing"),
    ],
)
def test_one_other_tensor_is_refused_whether_or_not_the_backbone_is_stated(changes, words):
    folder = snapshot(changes=changes)
    with pytest.raises(ConfigError, match=words):
        building.plan(f"+recipe=ssd_mobilenet model.weights={folder}/model.safetensors")
    with pytest.raises(ConfigError, match=words):
        offer(folder)


@pytest.mark.parametrize("source", ["w", "w/model.safetensors", "timm/other"])
@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"architecture": f"tf_{SMALL}"}, f"is for tf_{SMALL}"),
        ({"architecture": SMALL, "model_args": {"pad_type": "same"}}, "another pad_type"),
        ({"architecture": SMALL, "pretrained_cfg": HALVES}, "not ImageNet's"),
        ({"architecture": SMALL, **HALVES}, "not ImageNet's"),
    ],
)
def test_the_config_is_read_wherever_the_weights_come_from(monkeypatch, source, config, words):
    snapshot(config)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name: f"w/{name}")
    with pytest.raises(ConfigError, match=words):
        offer(source)


def test_another_mean_is_taken_with_the_range_that_it_gives():
    folder = snapshot({"architecture": SMALL, "pretrained_cfg": {"mean": [0] * 3, "std": [1] * 3}})
    with pytest.raises(ConfigError, match=r"'model.input_range=\[0.0,1.0\]'"):
        offer(folder, normalize=False)
    assert "stem/kernel" in offer(folder, normalize=False, input_range=(0, 1)).arrays


def test_a_file_that_is_named_like_a_variant_needs_its_config():
    with pytest.raises(ConfigError, match="named like a variant"):
        offer(snapshot(folder=f"tf_{SMALL}"))


def test_a_detector_takes_the_first_stages_of_a_snapshot():
    folder = snapshot({"architecture": SMALL})
    plan, fresh = arrays_of(f"+recipe=ssd_mobilenet_small model.strides=[8] model.weights={folder}")
    assert plan.model.backbone == SMALL and "model/stage4_0_dw/kernel" not in fresh
    assert (with_pretrained(plan, fresh)["model/stage3_0_dw/kernel"] == 1).all()


def test_a_checkpoint_may_lose_its_head_and_last_stages_but_no_other_layer():
    Checkpoint(arrays_of(f"{CLASSIFIER} input.size=[96,96]")[1], {}).save(Path("classifier.npz"))
    plan, fresh = arrays_of(f"{DETECTOR} model.backbone=convnet model.width=0.25 model.weights=classifier.npz")
    assert "model/conv32/kernel" not in fresh and with_pretrained(plan, fresh).keys() == fresh.keys()
    Checkpoint(arrays_of(f"{UNET} model.depth=2")[1], {}).save(Path("unet.npz"))
    shallow = f"{UNET} model.depth=1 model.weights=unet.npz"
    with pytest.raises(ConfigError, match=r"no place for .*down2/kernel"):
        with_pretrained(*arrays_of(shallow))
    assert with_pretrained(*arrays_of(f"{shallow} model.allow_missing=true"))


def test_a_checkpoint_outside_its_run_must_be_told_its_normalization():
    with pytest.raises(ConfigError, match="how its pixels were normalised"):
        building.resolved(f"{CLASSIFIER} {DEMO} model.backbone=resnet18 model.weights=alone.npz")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["donor.keras", "donor.weights.h5"])
def test_a_keras_file_may_have_a_head_but_no_further_stage(path):
    trunk = keras.applications.MobileNet((32, 32, 3), alpha=0.25, include_top=False, weights=None)
    further = keras.layers.Conv2D(4, 3, padding="same")(trunk.output)
    donor = keras.Model(trunk.input, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling2D()(further)))
    (donor.save if path.endswith(".keras") else donor.save_weights)(path)
    plan, fresh = arrays_of(f"{CLASSIFIER} model.backbone=mobilenet_v1 model.width=0.25 model.weights={path}")
    with pytest.raises(ConfigError, match="no place for 2 arrays of it: conv2d"):
        with_pretrained(plan, fresh)
    assert any(layer.startswith("dense") for layer in from_keras(plan.model, path).spare)


def test_a_frozen_layer_is_not_taken_for_the_head():
    donor = {name: values + 1 for name, values in arrays_of(CLASSIFIER)[1].items() if "seed" not in name}
    Checkpoint(donor, {"problem": {"class_names": ["other"]}}).save(Path("donor.npz"))
    loaded = with_pretrained(*arrays_of(f"{CLASSIFIER} model.weights=donor.npz model.freeze=[backbone]"))
    assert {name for name in donor if not np.array_equal(donor[name], loaded[name])} == {
        "model/predict/kernel",
        "model/predict/bias",
    }
