from pathlib import Path

import pytest

from framework.config.composer import Composer
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.workflows.od_import.augmentation import OPTIONS
from tests.support import DEMO, building, data, read
from tests.support.od import PIPELINE

SSD_CONFIGS = [
    "AndresGarciaEscalante/ssd_efficient_512.config",
    "IBM/ssd_mobilenet_v2_coco.config",
    "Meirbek-dev/pipeline.config",
    "alex-lechner/ssd_inception_v2_coco_udacity.config",
    "bosch-ros-pkg/ssd_mobilenet_v1.config",
    "datitran/ssd_mobilenet_v1_pets.config",
]
IMPORTED = "--config-dir my +recipe=x"


def test_a_focal_loss_without_alpha_is_unweighted(cli):
    cli(f"import {data.write('pipeline.config', PIPELINE.replace('alpha: 0.75', ''))} --out my/recipe/x.yaml")
    criterion = Plan.of(Composer("my").compose(["+recipe=x"])).model.criterion
    assert (criterion.class_loss, criterion.focal_alpha) == ("focal", None)


def test_settings_are_carried_over_and_the_rest_is_listed(cli):
    for split in ("train", "test"):
        data.shard(f"data/{split}.record", [data.od_record() for _ in range(3)])
    data.write("data/map.pbtxt", "item { id: 1 name: 'cat' }")
    text = cli(f"import {data.write('pipeline.config', PIPELINE)} --out my/recipe/x.yaml").out
    assert "train_config.sync_replicas" in text.partition("Left out")[2] and "num_steps" not in text
    plan = Plan.of(Composer("my").compose(["+recipe=x"]))
    assert plan.model.anchors == (
        (16, 6.4, 6.4),
        (16, 22.6, 11.3),
        (16, 11.3, 22.6),
        (32, 32, 32),
        (32, 64, 16),
        (32, 45.3, 45.3),
    )
    assert (plan.input.size, plan.model.criterion.class_loss, plan.model.criterion.focal_alpha, plan.train.steps) == (
        (64, 96),
        "focal",
        0.75,
        1000,
    )
    assert (plan.optimizer.name, plan.optimizer.learning_rate, plan.optimizer.warmup) == ("sgd", 0.08, 0.1)
    assert (plan.augment["brightness"].input_range, plan.augment["brightness"].max_delta) == ((0, 255), 0.3)
    cli(f"train {IMPORTED} train.steps=2 hydra.run.dir=run")
    assert read("run/metrics.json")["records"] == 3 and list(read("run/metrics.json")["per_class"]) == ["cat"]
    data.write("my/recipe/x.yaml", "# edited")
    assert "--force" in cli("import pipeline.config --out my/recipe/x.yaml", 2).err


def test_every_augmentation_option_runs(cli):
    options = " ".join(
        f"data_augmentation_options {{ {name} {{}} }}" for name in [*OPTIONS, "random_self_concat_image"]
    )
    text = cli(
        f"import {data.write('a.config', PIPELINE.replace('batch_size: 2', options))} --out my/recipe/x.yaml"
    ).out
    assert "random_self_concat_image has no counterpart" in text and len(OPTIONS) >= 17
    assert cli(f"check {IMPORTED} data=demo {DEMO} --json").json["splits"]["train"]["records"] == 16


@pytest.mark.parametrize("name", SSD_CONFIGS)
def test_real_configs_import_and_take_a_step(cli, shared, name):
    cli(f"import {shared}/od_configs/{name} --out my/recipe/x.yaml")
    small = ["data=demo", DEMO, "train.batch_size=2", "model.width=0.25", "model.channels=16", "input.size=[96,96]"]
    train_step, batch = building.step_and_batches(
        ResolvedPlan.of(Plan.of(Composer("my").compose(["+recipe=x", *small])))
    )
    assert train_step.step(batch, 1e-4).is_valid
    if "datitran" in name:
        assert "gs://${YOUR_GCS_BUCKET}/data" in Composer("my").compose(["+recipe=x"])["data"]["root"]  # never opened


def test_boschs_own_anchors_cannot_match_its_lights(cli, shared):
    assert (
        "faster_rcnn"
        in cli(f"import {shared}/od_configs/bosch-ros-pkg/faster_rcnn_nas.config --out my/recipe/x.yaml", 2).err
    )
    assert not Path("my").exists()
    cli(f"import {shared}/od_configs/bosch-ros-pkg/ssd_mobilenet_v1.config --out my/recipe/x.yaml")
    (finding,) = cli(f"check {IMPORTED} data=bosch data.root={shared}/bosch --json", 3).findings("anchor_coverage")
    assert float(finding["message"].partition("%")[0]) > 99
