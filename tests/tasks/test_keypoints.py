"""examples/keypoints.py: a source, a field and a task from outside the package."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from framework import api
from framework.core.lazy import tf
from framework.testing import assert_source_contract, assert_task_contract
from framework.transforms import Transform
from tests.support import data, read

CONF = Path(__file__).parents[2] / "examples/conf"
SMALL = "+recipe=keypoints data.root=pose model.channels=8 model.depth=2 train.batch_size=8 eval.recalibrate=2"
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 255, 0)]  # a nose, and two eyes that only their sides tell apart


@dataclasses.dataclass(frozen=True, kw_only=True)
class Astray(Transform):
    def apply(self, example, params):
        return example.replace(keypoints=example.keypoints + tf.constant([500.0, 0, 0]))


@pytest.fixture(autouse=True)
def faces():
    rng = np.random.RandomState(0)
    data.write("pose/data.yaml", "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nnames: [face]")
    for split, number in [("train", n) for n in range(32)] + [("val", n) for n in range(6)]:
        picture, lines = Image.fromarray(data.noise(32, 48) // 4), []
        for left in (0, 24)[: 1 + number % 2]:
            points = np.array([[0, 5], [-6, -4], [6, -4]]) + rng.randint([left + 9, 8], [left + 15, 24])
            for point, colour in zip(points.tolist(), COLOURS, strict=True):
                ImageDraw.Draw(picture).circle(point, 2, colour)
            lines.append("0 .5 .5 .4 .4 " + " ".join(f"{(x + 0.5) / 48} {(y + 0.5) / 32} 2" for x, y in points))
        data.write(f"pose/images/{split}/{number}.png", data.encoded(np.asarray(picture)))
        data.write(f"pose/labels/{split}/{number}.txt", "\n".join(lines))


def config(more=""):
    return api.compose(*shlex.split(f"{SMALL} {more}"), config_dir=str(CONF))


def test_it_keeps_the_contracts():
    from examples.keypoints import YoloPose

    assert_source_contract(YoloPose(root="pose"), samples=2)
    assert_task_contract(config(), reaches=1)


@pytest.mark.parametrize(
    "stages",
    [
        "input.fit=crop input.size=[24,24] +augment.flip={_target_:framework.transforms.Flip}",
        pytest.param(
            "+augment.flip={_target_:keras.layers.RandomFlip,mode:horizontal,input_range:[0,255]} "
            "+augment.turn={_target_:albumentations.Affine,rotate:[-20,20],input_range:[0,255]}",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["ours", "theirs"],
)
def test_points_stay_on_their_dots_and_the_left_eye_stays_left(stages):
    checked = 0
    for batch in api.dataset(config(f"augment=none {stages}")).take(3):
        for image, objects in zip(batch["image"].numpy(), batch["keypoints"].to_list(), strict=True):
            for points in np.array(objects):
                for (x, y, seen), colour in zip(points, COLOURS, strict=True):
                    assert not seen or image[int(y), int(x), np.argmax(colour)] > 0.5
                    checked += seen
                assert points[1, 0] < points[2, 0]
    assert checked > 50


@pytest.mark.slow
def test_it_learns_previews_predicts_exports_and_audits(cli):
    cli(f"preview --config-dir {CONF} {SMALL} --out pictures")
    cli(f"train --config-dir {CONF} {SMALL} augment=none train.steps=120 hydra.run.dir=run")
    assert read("run/metrics.json")["pck"] > 0.8
    Image.open("pose/images/val/0.png").resize((96, 64)).save("large.png")
    found = cli("predict run large.png --trust --json").json[0]
    truth = np.loadtxt("pose/labels/val/0.txt")[5:].reshape(3, 3)[:, :2] * [96, 64]
    np.testing.assert_allclose(found["keypoints"][0], truth, atol=5)
    assert max(cli("export run --trust --format tflite --out model --json").json["difference"].values()) < 1e-2
    data.write("pose/labels/train/4.txt", "0 .5 .5 .4 .4 .8 .1 2 .9 .9 2 .7 .5 2")
    first = cli("audit run --trust --pictures 2 --json").json["records"][0]
    assert (first["record"], first["kind"]) == ("images/train/4.png", "high_loss")


@pytest.mark.slow
def test_its_own_rule_makes_an_incident_that_replays(cli):
    stage = "+augment.astray={_target_:tests.tasks.test_keypoints.Astray,probability:0.05}"
    cli(f"train --config-dir {CONF} {SMALL} augment=none validate=none {stage} hydra.run.dir=run", 4)
    (incident,) = map(read, Path("run").glob("incidents/*/incident.json"))
    assert incident["stage"] == "astray" and "lies outside the image" in incident["summary"]
    assert "lies outside the image" in "".join(dataclasses.astuple(cli("replay run --trust", None))[1:])
