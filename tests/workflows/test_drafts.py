"""Predictions as data sets, the mark that they keep, and the order in which to label them."""

import csv
import io
import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from framework import api
from framework.core.errors import ConfigError
from framework.index.dataset import DatasetIndex
from framework.index.pixels.image_specs import ImageSpec
from framework.io import coco_masks
from framework.io.masks import mask_picture
from framework.models import Problem
from framework.sources import AutoDetect, LabelStudio
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.image_to_image.predictions import MaskPredictions
from framework.tasks.multilabel.predictions import TagPredictions
from framework.tasks.regressor.predictions import NumberPredictions
from framework.tasks.shapes.keypoints import Keypoints
from framework.workflows.prediction.drafts import Draft
from framework.workflows.prediction.inputs import InputItem
from framework.workflows.prediction.predict import open_inference
from framework.workflows.prediction.ranking import Ranking
from tests.support import data, read

NAMES = ("no", 'a/<b> & "ü"', "007")
BOXES = {"boxes": [[2, 3, 20, 18], [10.25, 4, 30, 24]], "classes": [NAMES[2], NAMES[1]]}


def model(predictions=BoxPredictions, task=None, shapes=()):
    """All that a draft asks of an `Inference`."""
    problem = Problem(kind="detection", size=(24, 32), channels=3, class_names=NAMES)
    settings = SimpleNamespace(mask_coding="stored", flip_idx=(1, 0, 2))
    return SimpleNamespace(
        problem=problem,
        predictions=predictions(problem),
        task=task or SimpleNamespace(shapes=shapes),
        inputs=[ImageSpec("image", "input", 3, "uint8")],
        class_ids=[3, 7, 9],
        plan=SimpleNamespace(data=settings, validate={}, config=dict),
    )


def read_back(root):
    return DatasetIndex(AutoDetect(root=root, val_fraction=0, group_copies="exact"))


def drafted(name, entries, inference):
    """The index of the draft, for an entry by file. A file that is not there gets noise."""
    draft, found = Draft(inference, name, Path(name), [Path("in")]), []
    for file, entry in entries.items():
        path = Path("in", file.partition("#")[0])
        if not path.exists():
            data.picture(path, 24, 32)
        found.append((InputItem([path], path.stem), entry))
    Path(name).mkdir()
    draft.write(found, range(len(found)))
    index = read_back(name)
    assert index.model_labelled.all() and len(index) == len(entries)
    return index


def turned_photo(path):
    exif, content = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(data.noise(32, 24)).save(content, "JPEG", exif=exif)
    return data.write(path, content.getvalue())


@pytest.mark.parametrize("name", ["yolo", "coco", "voc", "label_studio"])
def test_boxes_read_back_from_empty_turned_and_namesake_images_and_from_frames(cli, name):
    turned_photo("in/turned 50%.jpg")
    first, second = (Image.new("RGB", (32, 24), grey) for grey in ("black", "white"))
    first.save("in/clip.gif", save_all=True, append_images=[second])
    nothing = {"boxes": [], "classes": []}
    entries = {"a/x.png": nothing, "b/x.png": BOXES, "turned 50%.jpg": BOXES}
    entries |= {"clip.gif#0": nothing | {"frame": 0}, "clip.gif#1": BOXES | {"frame": 1}}
    index = drafted(name, entries, model())
    records = {Path(file).stem: record for record, file in enumerate(index.names)}
    for stem in ("x_1", "turned 50%", "clip_frame000001"):
        rows = index.boxes_of(records[stem])
        np.testing.assert_allclose(index.boxes[rows], BOXES["boxes"], atol=1e-3)
        assert [index.classes.names[number] for number in index.box_classes[rows]] == BOXES["classes"]
    assert len(index.boxes) == 6 and (index.sizes == (24, 32)).all()
    assert index.read(records["clip_frame000001"])[0].min() == 255
    assert name == "voc" or index.classes.names == NAMES
    assert "5 records are model-labelled" in cli(f"inspect {name}").out


def test_other_tools_find_what_they_need():
    for name in ("coco", "yolo", "label_studio"):
        drafted(name, {"a.png": BOXES}, model())
    document = COCO("coco/annotations/instances_train.json")
    assert [(one["category_id"], one["bbox"]) for one in document.anns.values()] == [
        (9, [2, 3, 18, 15]),
        (7, [10.25, 4, 19.75, 20]),
    ]
    described = yaml.safe_load(Path("yolo/data.yaml").read_text())
    assert described == {"train": "images/train", "val": "images/train", "names": dict(enumerate(NAMES))}
    (task,) = read("label_studio/tasks_train.json")
    value = {"rectanglelabels": ["007"], "x": 6.25, "y": 12.5, "width": 56.25, "height": 62.5, "rotation": 0}
    assert "annotations" not in task and task["predictions"][0]["result"][0]["value"] == value


@pytest.mark.parametrize("name", ["yolo", "coco", "label_studio"])
def test_masks_keypoints_and_corners_read_back(name):
    ring = np.zeros((24, 32), bool)
    ring[3:18, 2:20], ring[6:12, 8:14] = True, False
    masks = [coco_masks.of_patch(mask, 0, 0, 24, 32) for mask in (ring, ring & False)]
    index = drafted(name, {"a.png": BOXES | {"masks": masks}}, model(shapes=("outlines",)))
    assert index.objects.mask(0, 24, 32) == masks[0] and "mask_empty" in Path(name, "changelog.csv").read_text()
    shutil.rmtree(name)

    points = [[[4, 5, 0.9], [6, 7, 0.1], [8, 9, 0.8]], [[12, 6, 0.9], [14, 8, 0.9], [33, 9, 0.9]]]
    task = Keypoints(point_names=("z", "y", "x"), sigmas=(0.1, 0.2, 0.3))
    index = drafted(name, {"a.png": BOXES | {"keypoints": points}}, model(task=task))
    expected = [[4, 5, 2], [0, 0, 0], [8, 9, 2], [12, 6, 2], [14, 8, 2], [0, 0, 0]]
    np.testing.assert_allclose(index.objects.keypoints.values, expected, atol=1e-3)
    assert index.keypoints.names == ("z", "y", "x")
    shutil.rmtree(name)

    corners = [[[10, 2], [18, 8], [15, 12], [7, 6]], [[20, 10], [28, 10], [28, 20], [20, 20]]]
    entry = {"boxes": [[7, 2, 18, 12], [20, 10, 28, 20]], "classes": ["no", "no"], "corners": corners}
    index = drafted(name, {"a.png": entry}, model(shapes=("corners",)))
    np.testing.assert_allclose(index.objects.corners[0], corners[0], atol=1e-3)
    np.testing.assert_allclose(index.boxes, entry["boxes"], atol=1e-3)


@pytest.mark.parametrize("name", ["paired_folders", "label_studio"])
def test_a_mask_of_classes_reads_back(name):
    numbers, inference = np.kron([[0, 1], [2, 0]], np.ones((12, 16), int)), model(MaskPredictions)
    mask_picture(numbers, inference.class_ids).save("mask.png")
    index = drafted(name, {"a.png": {"mask": "mask.png", "shares": dict.fromkeys(NAMES, 0.3)}}, inference)
    if name == "label_studio":
        index = DatasetIndex(LabelStudio(root=name, task="segmentation", classes=NAMES))
    assert np.array_equal(index.classes_in(index.read(0)[1][..., 0]), numbers) and index.classes.names == NAMES
    assert index.model_labelled.all()


@pytest.mark.parametrize("name", ["yolo", "coco", "voc", "label_studio"])
def test_a_draft_in_which_nothing_was_found_is_still_written(name):
    data.picture("a.png")
    draft = Draft(model(), name, Path("out"), [])
    Path("out").mkdir()
    written = draft.write([(InputItem(["a.png"], "a"), {"boxes": [], "classes": []})], [0])
    assert written["splits"] == {"train": {"records": 1, "boxes": 0}}


def test_tags_stay_tags_where_no_image_has_two():
    entries = {"a.png": {"labels": []}, "b.png": {"labels": ["007"]}}
    index = drafted("label_studio", entries, model(TagPredictions))
    assert (index.contents.task, index.class_uses().tolist()) == ("multilabel", [[1, 2]])


def test_what_a_format_cannot_hold_is_refused_ahead():
    data.picture("in/a.png")
    for inference, name, out, words in (
        (model(ClassPredictions), "yolo", "out", "Use --format image_folder or label_studio"),
        (model(shapes=("keypoints",)), "voc", "out", "Use --format coco or yolo or label_studio"),
        (model(NumberPredictions), "coco", "out", "predicts none"),
        (model(), "coco", "in", "not an empty folder"),
        (model(), "coco", "in/out", "within the data"),
    ):
        with pytest.raises(ConfigError, match=words):
            Draft(inference, name, Path(out), [Path("in")])


@pytest.mark.parametrize("name", ["yolo", "od_tfrecord"])
def test_the_mark_goes_only_as_a_person_takes_it_off_and_checked_records_are_the_ones_scored(cli, name):
    drafted("voc", {f"{number}.png": BOXES for number in range(12)}, model())
    listing = Path("voc/model-labelled.txt")
    listing.write_text("".join(listing.read_text().splitlines(keepends=True)[:7]))
    cli(f"convert data=voc data.root=voc data.val_fraction=0.3 --format {name} --out copy")
    index = read_back("copy")
    assert index.model_labelled.sum() == 6 and not index.model_labelled[index.indices("val")].any()
    assert len(index.scorable("train")) == len(index.indices("train")) - 6 > 0
    listing.unlink()  # as when the files are copied elsewhere
    assert read_back("voc").model_labelled.all()


def test_predict_takes_overrides_and_its_draft_gives_no_true_score(cli, copy_of):
    copy_of("classification")
    for name in ("a=b", "c", "d", "e"):
        data.picture(f"new/{name}.png", 8, 8)
    done = cli("predict run new runtime.device=cpu data=csv data.root=absent --format image_folder --out draft")
    with Path("draft/ranking.csv").open() as file:
        ranked = [row["image"] for row in csv.DictReader(file)]
    assert len(ranked) == 4 and f"ranking.csv ranks them all):\n  {ranked[0]}\n" in done.out
    result = cli("evaluate run data=image_folder data.root=draft --out scores")
    assert "all model-labelled" in result.out and read("scores/scores.json")["model_labelled"] == 4
    assert (
        len(cli("check +recipe=classifier data=image_folder data.root=draft --json", None).findings("model_labelled"))
        == 4
    )
    listing = Path("draft/model-labelled.txt")
    listing.write_text("".join(listing.read_text().splitlines(keepends=True)[:-1]))
    assert "1 record, leaving out 3 model-labelled" in cli("evaluate run data=image_folder data.root=draft").out
    assert "runtime.devise" in cli("predict run new runtime.devise=cpu", 2).err
    assert "no image is named" in cli("predict run runtime.device=cpu", 2).err


def test_a_comparison_says_that_a_val_is_model_labelled(cli, copy_of):
    metrics = copy_of("classification") / "metrics.json"
    assert "model-labelled" not in cli("compare run").out
    metrics.write_text(json.dumps(read(metrics) | {"model_labelled": 2}))
    assert "Val is all model-labelled in run" in cli("compare run").out


def test_a_run_that_was_kept_to_the_cpu_stays_there(copy_of):
    config = copy_of("classification") / "config.yaml"
    config.write_text(config.read_text().replace("device: auto", "device: cpu"))
    assert open_inference(api.open_run("run")).plan.runtime.device == "cpu"


def test_python_takes_one_image_or_many_and_a_result_draws_itself(copy_of):
    run, path = api.open_run(copy_of("classification")), turned_photo("new/a.jpg")
    one = run.predict(path)
    assert run.predict("new") == [one] and run.predict(Image.open(path)) == one | {"image": "0"}
    (listed,) = run.predict(iter([Image.open(path).convert("RGBA")]), out="out")
    assert listed["probabilities"] == one["probabilities"] and pickle.loads(pickle.dumps(one)) == one
    assert np.array_equal(one.draw(), Image.open("out/drawn/0.png")) and one.draw().size == (256, 192)

    first, *rest = (Image.new("L", (8, 8), grey) for grey in (0, 99, 199))
    first.save("a.gif", save_all=True, append_images=rest)
    frames = run.predict("a.gif")
    assert [frames[frame].draw().getpixel((255, 255))[0] for frame in (1, 2, 0)] == [99, 199, 0]
    Path(path).unlink()
    with pytest.raises(api.InterlockError, match="cannot be read again"):
        one.draw()
    with pytest.raises(api.InterlockError, match="devise"):
        run.predict("a.gif", overrides=["runtime.devise=cpu"])


def test_unsure_images_rank_first_and_their_copies_last():
    ranking, (dark, light, other) = Ranking(), (np.full((9, 9, 3), grey, np.uint8) for grey in (0, 250, 120))
    for pixels, scores in ((other, [0.95]), (dark, [0.5, 0.4, 0.01]), (dark, [0.5, 0.3]), (light, [0.6])):
        ranking.add(pixels, {"scores": np.array(scores)})
    assert [one[:2] for one in ranking.ranked()] == [(1, 0.9), (3, 0.4), (0, 0.05), (2, 0.8)]


def test_every_image_is_ranked_once_beyond_the_picks_and_without_scores():
    ranking = Ranking()
    for grey in range(600):
        ranking.add(np.full((2, 2, 1), grey % 300), {"mask": np.zeros((2, 2, 1))})
    places = [one.place for one in ranking.ranked()]
    assert sorted(places) == list(range(600)) and len({place % 300 for place in places[:300]}) == 300
