"""Instance masks, keypoints and rotated boxes through the commands."""

import dataclasses
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from framework import api
from framework.core.lazy import tf
from framework.engine.predict.tiling import Tiling
from framework.io import coco_masks
from framework.testing import assert_task_contract
from framework.transforms import Transform
from tests.support import SHAPES, assert_same_run, building, data, read, shared_run
from tests.support.layouts import coco as coco_file
from tests.support.layouts import each, lay_out
from tests.support.models import Grid

each_recipe = pytest.mark.parametrize("recipe", SHAPES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Astray(Transform):
    def apply(self, example, params):
        return example.replace(corners=example.corners + 500.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UprightCorners(Grid):
    def decode(self, outputs, image, task):
        boxes, scores, classes = super().decode(outputs, image, task)
        corners = tf.gather(boxes, [[0, 1], [2, 1], [2, 3], [0, 3]], axis=1)
        return {"boxes": boxes, "scores": scores, "classes": classes, "corners": corners}


def posed(more="", flip_idx="[0, 1]", line="0 .5 .5 .9 .9 .1 .1 2 .9 .9 2"):
    lay_out(
        each("{}.png") | each("{}.txt", line) | {"data.yaml": f"names: [a]\nkpt_shape: [2, 3]\nflip_idx: {flip_idx}"}
    )
    return f"{SHAPES['keypoints']} data=yolo data.root=data {more}"


@each_recipe
def test_targets_losses_predictions_and_scores_agree(recipe):
    overrides = f"{SHAPES[recipe]} data.count=20 input.size=[64,128]"
    assert_task_contract(api.compose(*overrides.split()), reaches=0.85, examples=3)


@pytest.mark.parametrize(
    ("flip_idx", "more", "chance", "words"),
    [
        ("[0, 1]", "", 0, "is turned off, since it is not known which keypoints"),
        ("[1, 0]", "", 0.5, ""),
        ("[0, 1]", "data.flip_idx=[1,0]", 0.5, ""),
        ("[0, 1]", "augment.flip.swap=[]", 0.5, "mirrors keypoints, and swaps none"),
    ],
)
def test_keypoints_flip_only_where_the_swap_is_known(flip_idx, more, chance, words, capsys):
    assert building.resolved(posed(more, flip_idx)).plan.augment["flip"].probability == chance
    said = capsys.readouterr().err
    assert words in said and bool(words) == ("augment.flip" in said)


def test_points_that_leave_the_frame_become_invisible_and_are_counted():
    pipeline = building.pipeline(posed("augment=none +augment.zoom={_target_:framework.transforms.Zoom,scale:[1,2]}"))
    batch = pipeline.batch(1)
    points = np.concatenate([pipeline.example(batch, slot).keypoints for slot in range(len(batch))])
    is_inside = ((points[..., :2] >= 0) & (points[..., :2] <= [64, 32])).all(-1)
    assert (is_inside == (points[..., 2] > 0)).all()
    assert batch.lost_points[:, 0].sum() == batch.lost_points.sum() == 2 * len(batch) - is_inside.sum() > 0


@pytest.mark.parametrize(
    ("more", "words"), [("+task.sigmas=[0.1]", "has 1 values"), ("+task.point_names=[a,b,c]", "the data has 2")]
)
def test_settings_must_fit_the_keypoints(more, words, cli):
    assert words in cli(f"check {posed(more)}", 2).err


@pytest.mark.parametrize(
    "labels",
    [{"segmentation": {"size": [3, 3], "counts": [4, 5]}}, {"segmentation": {"size": [24, 32], "counts": [4, 5]}}],
)
def test_run_lengths_that_do_not_fit_are_reported_by_the_field(labels):
    lay_out(each("{}.png") | {"a.json": coco_file(**labels)})
    resolved = building.resolved(f"{SHAPES['instance_masks']} data=coco data.root=data validate=none")
    (field,) = resolved.plan.task.fields(resolved.index)
    assert set(dict(field.audit(resolved.index)).values()) == {"an object's run lengths do not fit its image"}


@each_recipe
def test_tiles_move_the_shapes_as_the_graph_does(recipe):
    task = building.resolved(f"{SHAPES[recipe]} data.count=20").plan.task
    predictions, tiling = task.predictions, Tiling(64, 32, 128)
    ((name, axes),) = predictions.places.items()
    shape = (1, 4) if name == "mask_boxes" else (1, 4, len(axes))
    rows, tiles = tiling.rows(150, 200), []
    for tile in (tile for row in rows for tile in row):
        box = np.tile((tile.low + tile.high) / 2 - tile.start, 2) + np.array([-2, -2, 2, 2])
        found = {
            "boxes": [box],
            "scores": [1 - len(tiles) / 99],
            "classes": [0],
            name: box[: len(axes)] * np.ones(shape),
        }
        tile.prediction.update({key: np.array(values, np.float32) for key, values in found.items()})
        tiles.append(tile.prediction)
    stitched = predictions.stitch(rows)
    stacked = {key: tf.stack([tile[key] for tile in tiles]) for key in tiles[0]}
    np.testing.assert_allclose(predictions.join(stacked, tiling.axis(150), tiling.axis(200))[name], stitched[name])
    np.testing.assert_allclose(stitched[name].reshape(len(tiles), -1)[:, :2], stitched["boxes"][:, :2])


def test_a_users_detector_yields_the_column_or_is_refused(cli):
    overrides = "task._target_=framework.tasks.RotatedBoxes task=detection data.count=10 train.steps=1 model._target_="
    assert "predicts no corners" in cli(f"train {overrides}tests.support.models.Grid hydra.run.dir=run", 2).err
    task = building.resolved(f"{overrides}{__name__}.UprightCorners").plan.task
    image = tf.zeros([*task.problem.size, 3])
    outputs = task.model.build(task.problem)(image[None])
    assert task.predict(tf.nest.map_structure(lambda batch: batch[0], outputs), image)["corners"].shape == (100, 4, 2)


@pytest.mark.slow
def test_a_run_reports_lost_points_and_draws_its_predictions(trained, cli):
    """The generated sequences hold each task's `predict` against its scores and its exports."""
    run = trained("keypoints")
    assert read(run / "manifest.json")["lost_points"] and "left the frame" in (run / "report.html").read_text()
    Image.fromarray(data.noise(70, 131)).save("a.png")
    (entry,) = cli(f"predict {run} a.png --min-score 0 --out out --json").json
    assert np.shape(entry["keypoints"]) == (len(entry["boxes"]), 4, 3) and Path("out/drawn/a.png").is_file()
    assert read("out/coco.json")[0]["keypoints"] == np.ravel(entry["keypoints"][0]).tolist()


@pytest.mark.slow
def test_a_stopped_run_resumes_exactly(trained, cli):
    building.stopped(shared_run("keypoints"))
    cli("resume run")
    assert_same_run("run", trained("keypoints"))
    assert read("run/manifest.json")["lost_points"] == read(trained("keypoints") / "manifest.json")["lost_points"]


@pytest.mark.slow
def test_a_stage_that_leaves_shapes_astray_makes_an_incident_that_replays(cli):
    stage = f"+augment.astray={{_target_:{__name__}.Astray,probability:0.2}}"
    cli(f"train {SHAPES['rotated_boxes']} data.count=20 augment=none validate=none {stage} hydra.run.dir=run", 4)
    (incident,) = map(read, Path("run").glob("incidents/*/incident.json"))
    assert incident["stage"] == "astray" and "far from its object's box" in incident["summary"]
    assert "far from its object's box" in "".join(dataclasses.astuple(cli("replay run --trust", None))[1:])


@pytest.mark.slow
def test_300_masks_on_a_4000_pixel_image_take_little_memory():
    """As whole frames they would take 4.8 GB."""
    disc = np.hypot(*(np.indices((180, 180)) - 89.5)) < 90
    corners = [(20 + 198 * (n % 20), 30 + 260 * (n // 20)) for n in range(300)]
    annotations = [
        {
            "image_id": 0,
            "category_id": 1,
            "bbox": [x, y, 180, 180],
            "segmentation": coco_masks.of_patch(disc, x, y, 4000, 4000),
        }
        for x, y in corners
    ]
    images, categories = [{"id": 0, "file_name": "0.png"}], [{"id": 1, "name": "a"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    lay_out({"0.png": np.zeros((4000, 4000), np.uint8), "a.json": document})
    resolved = building.resolved(
        "+recipe=instance_masks data=coco data.root=data data.val_fraction=0 validate=none train.batch_size=1"
    )
    task, boxes = resolved.plan.task, resolved.index.boxes
    found = {"boxes": boxes, "mask_boxes": boxes, "scores": np.linspace(1, 0.5, 300), "classes": np.zeros(300, int)}
    found |= {"masks": np.tile(np.float32(disc[1::3, 1::3]), (300, 1, 1)), "frames": np.full((300, 2), 4000)}
    tracemalloc.start()
    batch = building.pipeline(resolved).batch(1, task.targets)
    scorer = task.scorer(resolved.index, np.ones((1, 2)))
    scorer.add(0, found, None)
    entry = task.predictions.entry(found, [1], 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scorer.result()["mask_map"] > 0.99 and len(json.dumps(entry)) < 1e6 and peak < 150e6
    assert sum(np.asarray(part).nbytes for part in batch.tensors["targets"].values()) < 2e6
    assert batch.tensors["targets"]["labelled"].numpy().any()


@pytest.mark.parametrize(("side", "size"), [(150, 192), (20, 288)])
def test_frames_of_large_rotated_boxes_are_shrunk_further(side, size):
    low, high = 0.1, 0.1 + side / 320
    data.write("data/data.yaml", "train: images\nnames: [car]\ntask: obb\n")
    for number in range(4):
        data.picture(f"data/images/{number}.png", 320, 320)
        data.write(f"data/labels/{number}.txt", f"0 {low} {low} {high} {low} {high} {high} {low} {high}\n")
    overrides = "+recipe=rotated_boxes data=yolo data.root=data data.val_fraction=0 input.max_side=288"
    assert building.resolved(overrides).size == (size, size)
