"""The auditors, on made-up predictions whose truth is known."""

import dataclasses

import numpy as np
import pytest

from framework.core.example import Example
from framework.models import Problem
from framework.tasks import Predictions
from framework.tasks.auditing.base import Auditor
from framework.tasks.auditing.box_evidence import box_doubts
from framework.tasks.auditing.masks import MaskAuditor
from framework.tasks.auditing.vectors import ClassAuditor, NumberAuditor, TagAuditor
from framework.tasks.detection.ranking import ImageResult

NAMES = ("cat", "dog", "owl")
PREDICTIONS = Predictions(Problem(kind="classification", size=(8, 8), channels=3, class_names=NAMES))
_BOXES = np.array([[10, 10, 50, 50], [100, 20, 160, 70], [30, 120, 90, 160]], float)


def suspects(auditor, cases, training=None):
    """`cases` holds each record's labels and prediction."""
    for record, (labels, prediction) in enumerate(cases):
        auditor.add(record, prediction, Example(images={}, range=(0, 1), **labels), 0.1)
    doubts = auditor.doubts(training or {})
    assert list(doubts) == list(range(len(cases)))
    return {record: (one.kind, one.suggestion) for record, (one, *_) in doubts.items() if one.score >= 0.5}


def scenes(rng, top_score):
    """A good detector's view of 60 images, with a weak false alarm in each."""
    for _ in range(60):
        boxes = np.vstack([_BOXES + rng.normal(0, 1.5, (3, 4)), [200, 200, 230, 230]])
        scores = top_score * np.append(rng.uniform(0.7, 1, 3), rng.uniform(0.05, 0.3))
        yield ImageResult(_BOXES, np.arange(3), np.zeros(3, bool), boxes, np.array([0, 1, 2, 0]), scores)


def relabelled(frame, boxes, classes, crowds=()):
    crowds = np.isin(range(len(classes)), crowds)
    return dataclasses.replace(frame, truth=np.array(boxes), truth_classes=np.array(classes), crowds=crowds)


@pytest.mark.parametrize("top_score", [0.4, 1.0])
def test_each_fault_of_a_box_is_told_apart_and_corrected_whatever_the_scale_of_the_scores(top_score):
    frames, stray = list(scenes(np.random.default_rng(0), top_score)), [170, 100, 200, 140]
    frames[0] = relabelled(frames[0], _BOXES[1:], [1, 2])
    frames[1] = relabelled(frames[1], [*_BOXES, stray], [0, 1, 2, 1])
    frames[2] = relabelled(frames[2], _BOXES, [0, 2, 2])
    frames[3] = relabelled(frames[3], [*_BOXES[:2], [50, 125, 110, 165]], [0, 1, 2])
    frames[4] = relabelled(frames[4], [[0, 0, 95, 100], *_BOXES[1:]], [0, 1, 2], crowds=[0])
    first = [doubts[0] for doubts in box_doubts(frames, NAMES)]
    assert [n for n, doubt in enumerate(first) if doubt.score >= 0.5] == [0, 1, 2, 3]
    assert [(doubt.kind, *doubt.suggestion.values()) for doubt in first[:4]] == [
        ("missed_object", "add", "cat", pytest.approx(_BOXES[0], abs=5)),
        ("spurious_box", "remove", "dog", stray),
        ("wrong_class", "rename", "dog", _BOXES[1].tolist()),
        ("loose_box", "move", "owl", pytest.approx(_BOXES[2], abs=5)),
    ]


def test_a_box_is_never_moved_onto_an_object_of_another_class():
    frames = list(scenes(np.random.default_rng(0), 1.0))
    frames[0] = relabelled(frames[0], [*_BOXES[:2], [60, 130, 120, 170]], [0, 1, 1])
    assert box_doubts(frames, NAMES)[0][0].kind == "spurious_box"


def test_a_detector_that_finds_nothing_of_a_class_accuses_none_of_its_labels():
    blind = {"boxes": slice(1, 3), "classes": slice(1, 3), "scores": slice(1, 3)}
    frames = [
        dataclasses.replace(frame, **{name: getattr(frame, name)[rows] for name, rows in blind.items()})
        for frame in scenes(np.random.default_rng(0), 1.0)
    ]
    empty = ImageResult(
        *(
            np.zeros(shape, kind)
            for shape, kind in [((0, 4), float), (0, int), (0, bool), ((0, 4), float), (0, int), (0, float)]
        )
    )
    *doubts, about_nothing = box_doubts([*frames, empty], NAMES)
    assert max(own[0].score for own in doubts) < 0.5 and about_nothing == [] and box_doubts([empty], NAMES) == [[]]


def test_a_class_is_doubted_for_the_final_prediction_or_for_its_history():
    right = {"label": np.eye(3)[0]}, {"probabilities": np.array([0.9, 0.07, 0.03])}
    cases = [(right[0], {"probabilities": np.array([0.02, 0.03, 0.95])}), *[right] * 59]
    training = dict.fromkeys(range(30, 60), 0.0) | {31: 3.0, 32: 0.4, 33: np.nan}
    assert suspects(ClassAuditor(PREDICTIONS), cases, training) == {
        0: ("wrong_class", "owl"),
        31: ("wrong_class", "dog"),
    }


def test_a_missed_tag_is_told_from_a_spurious_one():
    said = {"probabilities": np.array([0.98, 0.9, 0.02])}
    cases = [({"tags": np.array(tags)}, said) for tags in [[0, 1, 0], [1, 1, 1], *[[1, 1, 0]] * 30]]
    assert suspects(TagAuditor(PREDICTIONS), cases) == {
        0: ("missed_tag", {"action": "add", "class": "cat"}),
        1: ("spurious_tag", {"action": "remove", "class": "owl"}),
    }


def test_a_number_is_held_against_its_own_usual_error_and_a_memorised_one_gets_no_suggestion():
    errors = np.random.default_rng(0).uniform(-1, 1, (60, 3)) * [100, 1, 1]
    errors[7, 1] = 20
    cases = [({"numbers": own}, {"numbers": np.zeros(3)}) for own in errors]
    training = dict(enumerate(np.linspace(0, 0.1, 60))) | {9: 2.0}
    found = suspects(NumberAuditor(PREDICTIONS, (200, 2, 2)), cases, training)
    assert found == {7: ("wrong_number", {"dog": 0}), 9: ("wrong_number", None)}


def test_an_object_that_a_mask_lacks_outranks_more_pixels_along_an_edge():
    said = np.zeros((64, 64, 1), int)
    said[:, :20], said[40:50, 40:50] = 1, 2
    lacking, shifted, unknown = said.copy(), said.copy(), said.copy()
    lacking[40:50, 40:50], shifted[:, 20:22], unknown[30:] = 0, 1, -1
    cases = [({"mask": mask}, {"mask": said}) for mask in [lacking, shifted, unknown, *[said] * 20]]
    assert suspects(MaskAuditor(PREDICTIONS), cases) == {0: ("wrong_mask", {"class": "owl", "share": 0.0244})}


def test_any_task_is_judged_by_its_loss_among_records_that_were_trained_on_or_were_not():
    losses, auditor = np.append(np.linspace(-9, -8, 30), np.linspace(4, 5, 30)), Auditor(PREDICTIONS)
    losses[[3, 40]] = 0, 12
    for record, loss in enumerate(losses):
        auditor.add(record, {}, Example(images={}, range=(0, 1)), loss)
    doubts = auditor.doubts(dict.fromkeys(range(30), np.nan))
    assert [record for record, (doubt,) in doubts.items() if doubt.score >= 0.5] == [3, 40]
