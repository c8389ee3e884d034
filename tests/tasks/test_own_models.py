"""A user's model may yield several outputs, be a detector, and state its stride."""

import numpy as np
import pytest
from PIL import Image

from tests.support import DEMO, building, data, read

QUICK = "train.steps=4 train.batch_size=4 eval.recalibrate=1 model=custom model.input_range=[-1,1]"
HEADS = f"+recipe=classifier {DEMO} augment=none {QUICK} model.fn=tests.support.models.two_heads"
GRID = (
    f"task=detection {DEMO} model._target_=tests.support.models.Grid "
    "input.fit=crop input.size=[32,32] train.steps=4 train.batch_size=4 augment=none"
)


def test_several_outputs_need_one_to_be_named(cli):
    assert "Set model.output to one of" in cli(f"train {HEADS}", 2).err
    assert "Did you mean main" in cli(f"train {HEADS} model.output=mian", 2).err


def test_a_loss_gets_every_output_and_one_is_scored(cli):
    overrides = f"{HEADS} model.output=main task.loss=tests.support.models.both_heads"
    cli(f"train {overrides} hydra.run.dir=run")
    step = building.train_step(overrides)
    first, last = step.network.arrays(step.state.model), np.load("run/checkpoints/best.npz")
    for head in ("main", "auxiliary"):
        assert np.abs(last[f"model/{head}/bias"] - first[f"model/{head}/bias"]).max() > 1e-5
    assert 0 <= read("run/metrics.json")["accuracy"] <= 1


@pytest.mark.slow
def test_frames_are_padded_to_a_models_stride(cli):
    for number in range(8):
        pixels = data.picture(f"data/images/{number}.png", 21, 35)
        data.write(f"data/masks/{number}.png", data.encoded(np.uint8(pixels[..., 0] > 100) * 255))
    overrides = f"+recipe=unet data=paired_folders data.root=data {QUICK} model.fn=tests.support.models.hourglass"
    assert "input.size=[16,24]" in cli(f"train {overrides} model.stride=8 input.size=[12,20]", 2).err
    cli(f"train {overrides} model.stride=8 hydra.run.dir=run")
    assert Image.open(cli("predict run data/images/0.png --trust --json").json[0]["mask"]).size == (35, 21)


@pytest.mark.slow
def test_a_detector_with_nested_outputs_trains_predicts_and_exports(cli):
    cli(f"train {GRID} hydra.run.dir=run")
    assert {"loss_class", "loss_box"} <= read("run/steps.jsonl")[0].keys() and "map50" in read("run/metrics.json")
    data.picture("odd.png", 45, 67)
    boxes = np.array(cli("predict run odd.png --scale fit --trust --json --min-score 0.01").json[0]["boxes"])
    assert len(boxes) and (boxes <= [67, 45, 67, 45]).all()
    assert max(cli("export run --trust --format saved_model --out model --json").json["difference"].values()) < 1e-3
