"""Each record's influence on a score, against what the scorer itself gives when that record weighs more."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest

from framework.tasks.classification import task as classification
from framework.tasks.detection import scoring
from framework.tasks.detection.influence import influence_on
from framework.tasks.detection.ranking import ImageResult
from framework.tasks.image_to_image import task as image_to_image
from framework.tasks.multilabel import task as multilabel
from framework.tasks.regressor import task as regressor
from tests.support import read

NAMES = ("background", "b", "c", "never")
RECORDS, COPIES = 12, 40


def classified(rng):
    label = np.eye(4)[rng.integers(3)] * (rng.random() > 0.1)
    return {"probabilities": label + 1.5 * rng.random(4)}, SimpleNamespace(label=label)


def tagged(rng):
    tags = (rng.random(4) < [0.5, 0.5, 0.3, 0]).astype(float)
    return {"probabilities": 0.3 * tags + 0.7 * rng.random(4)}, SimpleNamespace(tags=tags)


def measured(rng):
    numbers = rng.normal(size=4) * [1, 5, 2, 0]
    return {"numbers": numbers + rng.normal(size=4)}, SimpleNamespace(numbers=numbers)


def segmented(rng):
    mask = rng.integers(-1, rng.integers(1, 4), (6, 6, 1))
    said = np.where(rng.random(mask.shape) < rng.random(), mask.clip(0), rng.integers(0, 4, mask.shape))
    return {"mask": said}, SimpleNamespace(mask=mask)


def painted(rng):
    return {"target": rng.random((4, 4, 1))}, SimpleNamespace(target=rng.random((4, 4, 1)), mask=np.zeros((4, 4, 1)))


def scored(make, items):
    scorer = make()
    for record, item in enumerate(items):
        scorer.add(record, *item)
    return scorer


@pytest.mark.parametrize(
    "make, draw, metrics",
    [
        (lambda: classification.ClassScorer(NAMES), classified, ["accuracy"]),
        (lambda: multilabel.TagScorer(NAMES, 0.5), tagged, ["f1", "micro_f1"]),
        (lambda: regressor.NumberScorer(NAMES, (0,) * 4), measured, ["mae", "rmse", "r2"]),
        (lambda: image_to_image.PictureScorer(1.0), painted, ["psnr", "mae"]),
        (
            lambda: image_to_image.MaskScorer(NAMES),
            segmented,
            ["iou", "foreground_iou", "precision", "recall", "f1", "pixel_accuracy"],
        ),
    ],
    ids=["classes", "tags", "numbers", "images", "masks"],
)
def test_influence_is_the_derivative_of_the_score_by_a_records_weight(make, draw, metrics):
    rng = np.random.default_rng(0)
    items = [draw(rng) for _ in range(RECORDS)]
    scorer = scored(make, items)
    heavier = [scored(make, [*items * COPIES, item]).result() for item in items[:4]]
    for metric in metrics:
        slopes = [COPIES * (scores[metric] - scorer.result()[metric]) for scores in heavier]
        assert scorer.influence(metric)[:4] == pytest.approx(slopes, rel=0.05, abs=1e-4), metric
    assert scorer.influence("mine") is None


def test_influence_on_the_average_precision_of_tags_is_the_jackknifes():
    rng = np.random.default_rng(0)
    items, make = [tagged(rng) for _ in range(80)], lambda: multilabel.TagScorer(NAMES, 0.5)
    left_out = [scored(make, items[:n] + items[n + 1 :]).result()["map"] for n in range(len(items))]
    assert_like_the_jackknife(scored(make, items).influence("map"), left_out)


def frame(rng):
    corners = rng.uniform(0, 200, (rng.integers(0, 5), 2))
    truth, classes = np.hstack([corners, corners + 20]), rng.integers(0, 2, len(corners))
    boxes = np.vstack([truth + rng.normal(0, 2.5, truth.shape), [[0, 0, 9, 9]]])
    scores = np.append(rng.uniform(0.3, 1, len(truth)), rng.uniform(0, 0.8))
    return ImageResult(truth, classes, rng.random(len(truth)) < 0.1, boxes, np.append(classes, rng.integers(3)), scores)


def test_influence_on_a_detectors_scores_is_the_jackknifes():
    rng, names = np.random.default_rng(0), NAMES[:3]
    frames = [frame(rng) for _ in range(40)]
    parts = [frames[:n] + frames[n + 1 :] for n in range(len(frames))]
    left_out = [scoring.coco_scores(part, names) | scoring.bosch_scores(part, names) for part in parts]
    for metric in ("map50", "map", "map75", "bosch_map", "bosch_weighted_map"):
        assert_like_the_jackknife(influence_on(metric, frames, 3), [scores[metric] for scores in left_out])


def assert_like_the_jackknife(influence, left_out):
    expected = np.mean(left_out) - np.array(left_out)
    assert abs(influence.sum()) < 1e-12 and np.corrcoef(influence, expected)[0, 1] > 0.9
    assert influence.std() == pytest.approx(expected.std(), rel=0.15)


@pytest.mark.parametrize("task", ["classification", "detection", "segmentation"])
def test_a_run_keeps_each_validation_records_result_for_its_best_weights(trained, task):
    run = trained(task)
    rows = list(csv.DictReader((run / "validation.csv").read_text().splitlines()))
    metrics, metric = read(run / "metrics.json"), read(run / "manifest.json")["metric"]
    assert [row["record"] for row in rows] == [
        line["name"] for line in read(run / "records.jsonl") if line["split"] == "val"
    ]
    for name in ("loss", metric):
        assert np.mean([float(row[name]) for row in rows]) == pytest.approx(metrics[name], rel=1e-6, abs=1e-9)
    assert task != "classification" or {row[metric] for row in rows} <= {"0", "1"}
