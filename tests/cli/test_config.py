import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from framework.config.overrides import normalised
from framework.core.lazy import tf
from tests.support import CLASSIFIER, DEMO, building, data, start

SSD = "+recipe=ssd_mobilenet"
REFUSED = {
    "+recipe=ssd_mobilnet": "+recipe=ssd_mobilenet?",
    "+recipes=ssd_mobilenet": "Did you mean recipe?",
    f"{SSD} data=bosh": "data=bosch?",
    f"{SSD} dta=bosch": "Did you mean data?",
    f"{SSD} train.batchsize=4": "train.batch_size?",
    f"{SSD} +train.batchsize=4": "train.batch_size?",
    f"{SSD} train.batch_size=many": "train.batch_size cannot be 'many'",
    f"{SSD} train.epochs=1e308": "train.epochs cannot be 1e+308",
    f"{SSD} train.steps={10**30}": "train.steps cannot be",
    f"{SSD} train.steps=true": "train.steps cannot be True",
    f"{SSD} guard.on_fault=skp": "Did you mean skip?",
    f"{SSD} augment.brightnes.max_delta=0.1": "augment.brightness?",
    f"{SSD} validate.box_empty.action=fix": "error, warn, drop, ignore",
    f"{SSD} +augment.x={{_target_:framework.transforms.Gama}}": "framework.transforms.Gamma?",
    f"{SSD} +augment.x={{_target_:framework.transforms.Gamma}}": "must state input_range",
    f"{SSD} +augment.x={{_target_:framework.transforms.Flip,before:flp}}": "Did you mean flip?",
    f"{SSD} data.range=[0,255": "cannot read the override",
    f"{SSD} seed=${{nothing}}": "nothing",
    f"{SSD} seed=1,2": "--multirun",
    f"{SSD} search.ranges.optimizer.keras.beta_1={{low:0,high:1}}": "optimizer.keras has no _target_",
    f"{SSD} model.weights=timm/resnet18.a1_in1k model.backbone=mobilenet_v1": "model.backbone=auto",
    f"{SSD} hydra/launcher=joblb -m": "joblib",
    f"{SSD} data=bosch augment.brightness.input_range=[0,1]": (
        "augment.brightness expects pixels in [0, 1], but data.bosch yields [0, 255].\n"
        "  Set augment.brightness.input_range=[0,255]"
    ),
    f"{SSD} augment.rescale.output_range=[0,1]": "expects pixels in [0, 255], but augment.rescale yields [0, 1]",
}


@pytest.mark.parametrize("overrides", REFUSED)
def test_bad_config_is_refused_with_the_fix(cli, overrides):
    assert REFUSED[overrides] in cli(f"train {overrides}", 2).err
    assert not Path("outputs").exists()


def test_refusing_config_or_data_needs_no_tensorflow():
    overrides = data.folders()
    data.write("data/a/0.png", b"")
    commands = [
        f"train {SSD} train.stps=1",
        f"train {SSD} data=bosch",
        f"train {overrides}",
        "train --help",
        "inspect data",
    ]
    program = "import sys; from framework.cli.main import main\n"
    program += f"print([main(c.split()) for c in {commands}], 'tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.endswith(
        "[2, 3, 3, 0, 0] False\n"
    )


def test_it_is_a_hydra_app(cli, monkeypatch):
    assert "recipe: classifier, detr, instance_masks" in cli("train --help").out
    assert yaml.safe_load(cli("train recipe=classifier seed=4 --cfg job").out)["seed"] == 4
    assert building.plan(f"{SSD} data=voc data.root=${{hydra:runtime.cwd}}/a").data.root == f"{Path.cwd()}/a"
    monkeypatch.setenv("COMP_LINE", "train +recipe=ssd_m")
    assert cli("train -sc query=bash").out.split() == ["+recipe=ssd_mobilenet", "+recipe=ssd_mobilenet_small"]


def test_own_recipes_are_found_and_a_clash_is_warned_of(cli):
    data.write("my/recipe/mine.yaml", "# @package _global_\ndefaults:\n  - classifier\nseed: 9\n")
    data.write("my/data/voc.yaml", "{}")
    result = cli("train --config-dir my +recipe=mine --cfg job")
    assert (
        yaml.safe_load(result.out)["seed"] == 9 and "Classifier" in result.out and "voc.yaml is not used" in result.err
    )
    data.write("my/recipe/keypoints.yaml", "# @package _global_\ndefaults:\n  - classifier\nseed: 7\n")
    result = cli("train --config-dir my +recipe=keypoints --cfg job")
    assert yaml.safe_load(result.out)["seed"] == 7 and "takes the place of the built-in keypoints" in result.err
    data.write("my/recipe/mine.yaml", "a: [")
    assert "mine.yaml" in cli("train --config-dir my +recipe=mine", 2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_alike_however_it_was_saved(cli, encoding):
    data.write("my/data/mine.yaml", "_target_: framework.sources.Voc\r\nclasses: [café]\r\n".encode(encoding))
    assert "café" in cli(f"train --config-dir my {SSD} data=mine --cfg job").out


def test_a_config_of_endless_aliases_is_refused(cli):
    data.write(
        "my/data/mine.yaml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    )
    assert "aliases" in cli(f"train --config-dir my {SSD} data=mine", 2).err


def test_stages_take_their_place_and_the_recipe_follows_the_data():
    added = "+augment.gamma={_target_:framework.transforms.Gamma,input_range:[0,255],after:flip}"
    assert list(building.plan(f"{SSD} {added} ~augment.zoom").augment)[:4] == ["rescale", "flip", "gamma", "scenery"]
    assert type(building.plan(data.folders()).model).__name__ == "Classifier"


@pytest.mark.parametrize("name", ["données (2024)", "Smith, John", "a,b", "essai [1]", "2024"])
def test_awkward_paths_need_no_quoting_for_hydra(name):
    data.folders(name)
    assert building.plan(f"{CLASSIFIER} data=image_folder 'data.root={name}'").data.root == name


def test_commas_between_paths_still_sweep():
    assert normalised(["data.root=a,b", "hydra.run.dir=a,b"], ()) == ["++data.root=a,b", "hydra.run.dir='a,b'"]


@pytest.mark.parametrize(
    "header",
    ["---\n# @package _global_", "# mine\n# @package _global_\n---", "%YAML 1.1\n--- # @package _global_", "", "---"],
)
def test_a_recipe_applies_however_its_file_begins(cli, header):
    data.write("my/recipe/mine.yaml", f"{header}\ndefaults:\n  - classifier\nseed: 9\n")
    assert yaml.safe_load(cli("train --config-dir my +recipe=mine --cfg job").out)["seed"] == 9


def test_the_exit_status_is_true_when_nobody_reads_the_output():
    overrides = data.folders()
    data.write("data/a/0.png", "junk")
    for command, status in ((f"train {CLASSIFIER} {overrides}", 3), ("check seed=x --json", 2), ("cache", 0)):
        process = start(command)
        process.stdout.close()
        process.stderr.close()
        assert process.wait() == status


def test_asking_for_a_gpu_that_is_not_there_is_refused(cli, monkeypatch):
    devices = tf.config.list_logical_devices("CPU")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: devices if kind == "CPU" else [])
    assert "sees no GPU" in cli(f"train {CLASSIFIER} {DEMO} runtime.device=gpu", 2).err


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("chek", "interlock check?"),
        ("replay", "usage: interlock replay"),
        ("resume nowhere", "is not a run"),
        ("check --config-dir ~no-such-user/conf", "is not a folder"),
    ],
)
def test_bad_usage_is_refused_with_advice(cli, command, advice):
    assert advice in cli(command, 2).err
