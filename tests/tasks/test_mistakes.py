"""Confusions, misses and false alarms, and how an export is held against its checkpoint."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.boxes import half_inside
from framework.core.example import Example
from framework.core.lazy import tf
from framework.fields import Shapes
from framework.models import Problem
from framework.tasks import ImageToImage
from framework.tasks.detection.mistakes import errors_in, pictured
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.detection.scoring import ImageResult, confusion_scores
from framework.tasks.shapes.rotated import RotatedPredictions

PROBLEM = Problem(kind="detection", size=(99, 99), channels=3, class_names=("cat", "dog"))
BOXES = BoxPredictions(PROBLEM, 0.01, 0.5)


def at(*lefts):
    return np.float32([[left, 0, left + 10, 10] for left in lefts])


# A cat found twice, a dog taken for a cat, one that is only suspected, one in a crowd, and one from nowhere.
TRUTH, CLASSES = at(0, 20, 40, 60), np.array([0, 1, 1, -1])
SAID = {
    "boxes": at(80, 0, 1, 20, 61, 40),
    "classes": np.array([1, 0, 0, 0, 1, 1]),
    "scores": np.float32([0.95, 0.9, 0.8, 0.7, 0.6, 0.25]),
}


def test_the_matrix_tells_a_wrong_class_from_a_miss_and_a_false_alarm():
    frame = ImageResult(TRUTH, np.abs(CLASSES), CLASSES < 0, **SAID)
    assert confusion_scores([frame], np.array([0.5, 0.5]))["confusion_matrix"] == [[1, 0, 0], [1, 0, 1], [1, 1, 0]]
    assert confusion_scores([frame], np.array([0.85, 0.2]))["confusion_matrix"] == [[1, 0, 0], [0, 1, 1], [0, 1, 0]]


def galleries(example, scale, found=SAID, predictions=BOXES):
    """The example shows the file of TRUTH, magnified."""
    frame, scale = ImageResult(TRUTH, np.abs(CLASSES), CLASSES < 0, **SAID), np.full(2, scale)
    found = found | {"boxes": found["boxes"] * scale[0]}
    return {
        errors.kind.name: pictured(errors, TRUTH, scale, example, found, predictions)
        for errors in errors_in(frame, np.full(2, 0.3))
    }


def test_each_gallery_shows_the_errors_of_its_kind_alone():
    example = Example(images={"image": np.zeros((99, 99, 3))}, range=(0, 1), boxes=TRUTH[::-1], classes=CLASSES[::-1])
    shown = galleries(example, 1)
    lefts = {kind: [side.boxes[:, 0].tolist() for side in (one.truth, one.predicted)] for kind, one in shown.items()}
    assert lefts == {
        "WRONG_CLASS": [[20], [20]],
        "DUPLICATE": [[0], [1, 0]],
        "BACKGROUND": [[60, 40, 20, 0], [80]],
        "MISSED": [[40], [80, 0, 1, 20, 61]],
    }
    assert shown["MISSED"].severity == 0.75 and shown["BACKGROUND"].severity == pytest.approx(0.95)


def test_in_a_huge_frame_a_gallery_closes_in_on_the_error():
    def corners(boxes):
        return 30 * boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]

    image = np.zeros((300, 3000, 1), np.uint8)
    image[:, 1200:1500] = 1
    labels = {"boxes": 30 * TRUTH, "classes": CLASSES, "corners": corners(TRUTH)}
    example = Example(images={"image": image}, range=(0, 1), fields=(Shapes((("corners", 4),)),), **labels)
    shown = galleries(example, 30, SAID | {"corners": corners(SAID["boxes"])}, RotatedPredictions(PROBLEM))["MISSED"]
    assert shown.truth.image.shape == (300, 720, 1) and shown.truth.image.base is None
    assert shown.truth.boxes.tolist() == [[210, 0, 510, 300]] and shown.truth.corners[0, 0].tolist() == [210, 0]
    assert np.flatnonzero(shown.truth.image[0])[[0, -1]].tolist() == [210, 509] and not len(shown.predicted.scores)


def test_a_box_is_ignored_from_exactly_half_inside_a_region():
    assert half_inside(at(4, 5, 6), at(0, 50)).tolist() == [True, True, False]
    assert half_inside(at(4), np.zeros((0, 4))).tolist() == [False]


def suppressed(boxes, scores):
    kept = tf.image.non_max_suppression(boxes, scores, 20, 0.5).numpy()
    return {"boxes": boxes[kept], "scores": scores[kept], "classes": np.zeros(len(kept), int)}


@given(st.integers(0, 10**6))
def test_rounding_that_tips_a_suppression_is_no_difference(seed):
    """As in a barely trained model: rows of boxes that overlap their neighbours by just about the limit."""
    rng = np.random.RandomState(seed)
    boxes, scores = at(*np.arange(90) * 10 / 3), np.linspace(0.29, 0.05, 90, dtype=np.float32)
    found, expected = (suppressed(boxes + np.float32(rng.normal(0, 1e-4, (90, 4))), scores) for _ in range(2))
    assert max(BOXES.differences(found, expected).values()) < 0.01


@pytest.mark.parametrize(
    "spoil",
    [
        {"scores": SAID["scores"] * 0.95},
        {"scores": SAID["scores"] + 0.02},
        {"scores": SAID["scores"] * np.nan},
        {"classes": 1 - SAID["classes"]},
        {"boxes": SAID["boxes"] + 0.5},
        {"boxes": SAID["boxes"][:, [1, 0, 3, 2]]},
        {name: np.roll(values, -1, 0) * (name != "scores" or np.arange(6) < 5) for name, values in SAID.items()},
    ],
)
def test_a_wrong_export_differs(spoil):
    assert max(BOXES.differences(SAID | spoil, SAID).values()) > 0.01


@pytest.mark.parametrize(("names", "wanted"), [(("0", "255"), 1 / 4), (("sky", "road"), (1 / 4 + 6 / 9) / 2)])
def test_segmentation_is_scored_without_its_background_too(names, wanted):
    task = ImageToImage(problem=Problem(kind="segmentation", size=(1, 10), channels=1, class_names=names))
    scorer, truth, said = task.scorer(None, None), np.array([1] * 3 + [0] * 7), np.array([1, 0, 0, 1] + [0] * 6)
    scorer.add(0, {"mask": said}, Example(images={}, range=(0, 1), mask=truth))
    scores = scorer.result()
    assert scores["foreground_iou"] == pytest.approx(wanted) and scores["iou"] == pytest.approx((1 / 4 + 6 / 9) / 2)
    own = scores["per_class"][names[1]]
    assert (own["precision"], own["recall"], own["f1"]) == pytest.approx((1 / 2, 1 / 3, 2 / 5))
