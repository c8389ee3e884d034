"""Each format's ignored regions are scored by its own rule, and thresholds can be given."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from framework.checks.labels import class_counts
from framework.tasks.detection.scoring import DetectionScorer
from tests.support import building, data
from tests.support.layouts import best, coco, each, lay_out, voc

_DETECTOR = "+recipe=ssd_mobilenet_small data.root=data data.val_fraction=0"


def scores(overrides, detections, per_class=None):
    """When every record gets these rows of box, class and score."""
    index = building.index(f"{_DETECTOR} {overrides}")
    scorer, (boxes, names, sure) = DetectionScorer(index, np.ones((len(index), 2))), zip(*detections, strict=True)
    classes = np.int32([index.classes.names.index(name) for name in names])
    if per_class:
        scorer.use_thresholds(per_class)
    for record in range(len(index)):
        scorer.add(record, {"boxes": np.float32(boxes), "classes": classes, "scores": np.float32(sure)}, None)
    return scorer.result()


def kitti():
    objects = {"Truck": "0 0 8 8", "Car": "10 0 18 8", "DontCare": "0 10 32 24"}
    text = "".join(f"{name} 0 0 0 {box} 0 0 0 0 0 0 0\n" for name, box in objects.items())
    return each("image_2/{}.png") | each("label_2/{}.txt", text)


@pytest.mark.parametrize("more", ["", "data.rename={Truck:null}"])
def test_dont_care_excuses_every_class(more):
    lay_out(kitti())
    result = scores(f"data=kitti {more}", [([10, 0, 18, 8], "Car", 0.8), ([2, 12, 8, 18], "Car", 0.9)])
    assert result["per_class"]["Car"]["ap50"] == result["per_class"]["Car"]["precision"] == 1
    assert not any(result["confusion_matrix"][-1])


def test_dont_care_is_no_object():
    assert best(kitti()).labels == {"Truck": 6, "Car": 6}
    assert class_counts(building.index(f"{_DETECTOR} data=kitti"), "train", crowds=False).tolist() == [6, 6]


@pytest.mark.parametrize(("box", "expected"), [([16, 2, 20, 6], 0.5), ([15, 1, 31, 22], 1)])
def test_a_difficult_object_excuses_only_a_match(box, expected):
    corners = "<bndbox><xmin>14</xmin><ymin>0</ymin><xmax>32</xmax><ymax>24</ymax></bndbox>"
    hard = f"</object><object><name>cat</name><difficult>1</difficult>{corners}"
    lay_out(each("{}.png") | each("{}.xml", voc(more=hard)))
    result = scores("data=voc", [([2, 3, 12, 20], "cat", 0.8), (box, "cat", 0.9)])
    assert result["map50"] == result["per_class"]["cat"]["precision"] == pytest.approx(expected)
    assert result["confusion_matrix"][-1][0] == (0 if expected == 1 else 6)


def test_sizes_go_by_cocos_area():
    document = coco(bbox=[5, 5, 50, 50], iscrowd=0) | {"info": {}}
    for number, annotation in enumerate(document["annotations"]):
        annotation |= {"id": number + 1, "area": [475, 2000][number % 2], "bbox": [5 + 5 * (number > 3), 5, 50, 50]}
    lay_out(each("{}.png", lambda _: data.noise(64, 64)) | {"labels.json": document})
    truth = COCO("data/labels.json")
    said = [{"image_id": n, "category_id": 1, "bbox": [5, 5, 50, 50], "score": 0.9} for n in range(6)]
    reference = COCOeval(truth, truth.loadRes(said), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    sizes = scores("data=coco", [([5, 5, 55, 55], "cat", 0.9)])["per_size"]
    assert [sizes["small"], sizes["medium"]] == pytest.approx(reference.stats[3:5])


def labelme():
    shapes = [
        {"label": label, "shape_type": "polygon", "points": [[x, 2], [x + 12, 2], [x + 12, 20], [x, 20]]}
        for label, x in (("cat", 2), ("__ignore__", 18))
    ]
    lay_out(each("{}.png") | each("{}.json", lambda n: {"shapes": shapes, "imagePath": f"{n}.png"}))


def test_labelmes_ignore_is_no_class_unless_the_config_says_so():
    labelme()
    result = scores("data=labelme", [([2, 2, 14, 20], "cat", 0.8), ([20, 4, 26, 10], "cat", 0.9)])
    assert list(result["per_class"]) == ["cat"] and result["map50"] == 1
    assert not building.resolved(f"{_DETECTOR} data=labelme").findings.errors()
    overrides = "+recipe=unet data=labelme data.root=data"
    for stated in ("", "", "data.classes=[background,cat] data.mask_values=[0,1]"):  # the second is a warm start
        resolved = building.resolved(f"{overrides} {stated}")
        index = resolved.index
        assert index.classes.names == ("background", "cat") and not resolved.findings.errors()
        assert index.classes_in(index.read(0)[1])[10, [0, 8, 24], 0].tolist() == [0, 1, -1]
    index = building.index(f"{overrides} data.classes=[background,__ignore__,cat]")
    assert index.classes_in(index.read(0)[1])[10, [0, 8, 24], 0].tolist() == [0, 2, 1]


def test_crowds_that_are_most_of_a_class_are_reported_and_can_be_taught():
    overrides = data.coco([(1, [8, 8, 30, 30], int(n > 1)) for n in range(8)], {1: "cat"})
    found, messages = building.found(overrides)
    assert ("mostly_crowds", "warn", None) in found and "cat (6 of 8)" in messages
    assert not building.index(f"{overrides} data.ignore_crowds=false").objects.crowds.any()


@pytest.mark.parametrize(("threshold", "precision", "recall"), [(0.85, 0, 0), (0.2, 1 / 3, 1), (None, 1 / 2, 1)])
def test_given_thresholds_are_not_fitted_again(threshold, precision, recall):
    lay_out(each("{}.png") | {"labels.json": coco()})
    said = [([20, 0, 30, 9], "cat", 0.9), ([2, 3, 12, 19], "cat", 0.8), ([20, 12, 30, 20], "cat", 0.25)]
    result = scores("data=coco", said, {"cat": {"threshold": threshold}, "dog": {"threshold": 0.4}})
    cat, dog = result["per_class"].values()
    assert (cat["threshold"], cat["precision"], cat["recall"]) == (threshold, precision, recall)
    assert dog["threshold"] == 0.4 and result["confusion_matrix"][0][0] == 6 * recall
