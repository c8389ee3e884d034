"""A file of weights is matched whole, or refused."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub.errors import RemoteEntryNotFoundError

from framework.core.errors import ConfigError
from framework.core.lazy import keras
from framework.core.schema import build_target, dump_target
from framework.engine.network.foreign_weights import from_hub, from_keras
from framework.engine.network.pretrained import with_pretrained
from framework.models import Classifier, Model, Problem
from framework.models.backbones.hub import HubCheckpoint, Normalization
from framework.runs.checkpoints import Checkpoint
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building, checkpoints, data
from tests.support.checkpoints import CONVNEXT, DINOV2, HALVES, VIT, saved

SMALL = "mobilenetv3_small_100"
PROBLEM = Problem(kind="classification", size=(32, 32), channels=3, class_names=("cat",))


def changed(tensors, changes):
    """A change of None takes that tensor out."""
    tensors |= {name: shape and np.ones(shape, np.float32) for name, shape in changes.items()}
    return {name: values for name, values in tensors.items() if values is not None}


def planned(weights, **settings):
    return Classifier(weights=weights, **settings).with_checkpoint(HubCheckpoint(weights))


def arrays_of(overrides):
    train_step = building.train_step(f"{overrides} {DEMO}")
    return train_step.plan, train_step.network.arrays(train_step.network.initial_state())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stages.3.blocks.1.gamma": (10,)}, "1 tensor left over"),
        ({"stages.3.blocks.0.conv_dw.weight": (10, 1, 3, 3)}, "1 tensor of another shape"),
        ({"stages.3.blocks.0.mlp.fc1.weight": (40, 10, 3, 3)}, "1 tensor of another shape"),
        ({"stages.3.blocks.0.norm.bias": None}, "1 tensor missing"),
    ],
)
def test_one_other_tensor_is_refused_even_in_a_stage_that_goes_unused(changes, words):
    folder = saved(changed(checkpoints.convnext(), changes), CONVNEXT)
    with pytest.raises(ConfigError, match=words):
        from_hub(planned(folder, allow_missing="missing" not in words), PROBLEM, {})


def test_a_file_without_a_config_is_known_by_its_tensors_or_refused():
    assert planned(saved(checkpoints.resnet18()) + "/model.safetensors").backbone == "resnet18"
    deeper = saved(changed(checkpoints.resnet18(), {"layer4.2.conv1.weight": (4, 4, 3, 3)}), folder="deeper")
    with pytest.raises(ConfigError, match="is not timm's resnet18: it has 1 tensor left over"):
        building.plan(f"+recipe=ssd_mobilenet model.weights={deeper}")
    with pytest.raises(ConfigError, match="of another shape"):
        from_hub(planned("w"), PROBLEM, {})
    with pytest.raises(ConfigError, match="named like a variant"):
        planned(saved(checkpoints.resnet18(), folder=f"tf_{SMALL}"))


@pytest.mark.parametrize("source", ["w", "w/model.safetensors", "somebody/other"])
def test_the_config_decides_wherever_the_weights_come_from(monkeypatch, source):
    saved({}, {"architecture": f"tf_{SMALL}", "pretrained_cfg": HALVES | {"input_size": [3, 240, 200]}})
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name: f"w/{name}")
    model = planned(source)
    assert (model.backbone, model.normalize) == (f"tf_{SMALL}", Normalization((0.5,) * 3, (0.5,) * 3))
    assert model.extractor.same_padding and model.input_size(HubCheckpoint(source)) == (240, 200)


@pytest.mark.parametrize(
    ("config", "settings", "words"),
    [
        ({"architecture": "swin_tiny_patch4_window7_224"}, {}, "is for swin_tiny_patch4_window7_224, which is not a"),
        ({"model_type": "beit"}, {}, "is for beit, which is not a backbone"),
        ({"architecture": "resnet50", "model_args": {"cardinality": 32}}, {}, "resnet50 with another cardinality"),
        ({"architecture": SMALL, "model_args": {"pad_type": "valid"}}, {}, "another pad_type"),
        (DINOV2 | {"hidden_act": "relu"}, {}, "dinov2 with hidden_act=relu"),
        (DINOV2 | {"num_attention_heads": 3}, {}, "cannot be divided over 3 heads"),
        (DINOV2 | {"num_hidden_layers": -1}, {}, "depth cannot be -1"),
        ({"model_type": "resnet"}, {}, "does not describe a ResNet"),
        ({"architecture": SMALL, "mean": [0.5], "std": [0]}, {}, "std cannot be"),
        ({"architecture": f"tf_{SMALL}"}, {"backbone": SMALL}, f"is for the backbone tf_{SMALL}"),
        (VIT, {"width": 0.5}, "at width 1"),
        ({"architecture": SMALL, **HALVES}, {"normalize": True}, "not ImageNet's"),
    ],
)
def test_what_a_config_rules_out_is_refused_by_name(config, settings, words):
    with pytest.raises(ConfigError, match=words):
        planned(saved({}, config), **settings)


def test_a_checkpoint_without_a_preprocessor_gets_its_familys_mean_which_the_config_keeps(monkeypatch):
    def download(_, name):
        if not Path("w", name).exists():
            raise RemoteEntryNotFoundError("404", response=Mock(headers={}))
        return f"w/{name}"

    saved({}, DINOV2 | {"model_type": "vit", "intermediate_size": 8})
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    model = planned("somebody/vit")
    assert model.normalize.mean == (0.5,) * 3 and build_target(Model, dump_target(model), "model") == model


def test_a_folder_with_only_pickled_weights_is_refused():
    data.write("w/config.json", '{"architecture": "resnet18"}')
    data.write("w/pytorch_model.bin", "")
    with pytest.raises(ConfigError, match="never from a pickle"):
        from_hub(planned("w"), PROBLEM, {})


def test_a_config_with_nothing_left_to_decide_is_held_to_the_checkpoint_as_it_loads():
    model = Classifier(weights=saved(checkpoints.convnext(), CONVNEXT), backbone="convnext_atto", width=1)
    with pytest.raises(ConfigError, match="is for the backbone ConvNeXt"):
        from_hub(model, PROBLEM, {})


def test_a_detector_takes_the_first_stages_of_a_snapshot():
    tensors = checkpoints.convnext()
    plan, fresh = arrays_of(f"+recipe=ssd_mobilenet_small model.strides=[8] model.weights={saved(tensors, CONVNEXT)}")
    assert "model/stage3_0_dw/kernel" not in fresh
    loaded = with_pretrained(plan, fresh)["model/stage2_0_scale/gamma"]
    assert np.array_equal(loaded, tensors["stages.2.blocks.0.gamma"])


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
    assert any(layer.startswith("dense") for layer in from_keras(plan.model).spare)


def test_a_frozen_layer_is_not_taken_for_the_head():
    donor = {name: values + 1 for name, values in arrays_of(CLASSIFIER)[1].items() if "seed" not in name}
    Checkpoint(donor, {"problem": {"class_names": ["other"]}}).save(Path("donor.npz"))
    loaded = with_pretrained(*arrays_of(f"{CLASSIFIER} model.weights=donor.npz model.freeze=[backbone]"))
    assert {name for name in donor if not np.array_equal(donor[name], loaded[name])} == {
        "model/predict/kernel",
        "model/predict/bias",
    }
