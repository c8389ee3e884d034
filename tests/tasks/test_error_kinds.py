"""Errors by kind, against a plain reading of TIDE's definitions."""

import collections

import numpy as np
import pytest

from framework.core.boxes import pairwise_iou
from framework.tasks.detection.errors import Breakdown, Kind, judge, missed
from framework.tasks.detection.ranking import ImageResult, rankings
from framework.tasks.detection.scoring import coco_scores

NAMES = ("a", "b", "c")


def crowded_frames(seed, crowds=0.0):
    """Most objects have a few detections, more or less astray, and some of another class."""
    rng, frames = np.random.RandomState(seed), []
    for count in rng.randint(0, 9, 20):
        corners = rng.uniform(0, 150, (count + 3, 2))
        places, labels = (
            np.hstack([corners, corners + rng.uniform(25, 50, corners.shape)]),
            rng.randint(3, size=count + 3),
        )
        about = rng.randint(count + 3, size=rng.randint(0, 16))
        boxes = places[about] + np.tile(rng.normal(0, 6, (len(about), 2)), 2)
        classes = np.where(rng.rand(len(about)) < 0.3, rng.randint(3, size=len(about)), labels[about])
        is_crowd = rng.rand(count) < crowds
        frames.append(ImageResult(places[:count], labels[:count], is_crowd, boxes, classes, rng.rand(len(about))))
    return frames


def plain_verdicts(frame):
    """Each detection's score, class, kind and object, best first."""
    ious, order, found = pairwise_iou(frame.boxes, frame.truth), np.argsort(-frame.scores), set()
    for row in order:
        near = [(iou, label) for label, iou in enumerate(ious[row])]
        same = [pair for pair in near if frame.truth_classes[pair[1]] == frame.classes[row]]
        free, nearest = max((p for p in same if p[1] not in found), default=(0, 0)), max(same, default=(0, 0))
        other = max(set(near) - set(same), default=(0, 0))
        if free[0] >= 0.5:
            found.add(free[1])
            verdict = "right", free[1]
        elif 0.1 <= nearest[0] < 0.5:
            verdict = "loose_box", nearest[1]
        elif other[0] >= 0.5:
            verdict = "wrong_class", other[1]
        elif nearest[0] >= 0.5:
            verdict = "duplicate", None
        else:
            verdict = "background" if other[0] <= 0.1 else "wrong_class_and_loose", None
        yield frame.scores[row], frame.classes[row], *verdict


def plain_map50(frames, fixed=None):
    ranked, counts, kinds = collections.defaultdict(list), collections.Counter(), collections.Counter()
    for frame in frames:
        verdicts = list(plain_verdicts(frame))
        claimed = {label for _, _, kind, label in verdicts if kind == "right"}
        for score, number, kind, label in verdicts:
            kinds[kind] += 1
            if kind != fixed:
                ranked[number].append((score, kind == "right"))
            elif label is not None and label not in claimed:
                ranked[frame.truth_classes[label]].append((score, True))
            claimed.add(label)
        for label, number in enumerate(frame.truth_classes):
            kinds["missed"] += label not in claimed
            counts[number] += label in claimed or fixed != "missed"
    averages = []
    for number, count in counts.items():
        right = np.cumsum([hit for _, hit in sorted(ranked[number], reverse=True)])
        precision = right / np.arange(1, len(right) + 1)
        averages += [precision[right / count >= recall].max(initial=0) for recall in np.linspace(0, 1, 101)]
    return np.mean(averages), kinds


@pytest.mark.parametrize("seed", range(3))
def test_counts_and_gains_agree_with_a_plain_computation(seed):
    frames = crowded_frames(seed)
    errors, (score, kinds) = Breakdown.of(frames, np.zeros(3)).errors(), plain_map50(frames)
    assert score == pytest.approx(coco_scores(frames, NAMES)["map50"]) and len(errors) == 6
    for kind, found in errors.items():
        assert found["count"] == found["count_at_thresholds"] == kinds[kind] > 0
        assert found["gain"] == pytest.approx(plain_map50(frames, kind)[0] - score)


@pytest.mark.parametrize("seed", range(3))
def test_the_curves_hold_the_matches_that_map50_goes_by(seed):
    frames = crowded_frames(seed, crowds=0.2)
    for curve, ranking in zip(Breakdown.of(frames, np.zeros(3)).curves(), rankings(frames, 3), strict=True):
        assert curve.hits.tolist() == ranking.curve().hits.tolist() and curve.count == ranking.counts[0]


def test_each_kind_by_hand_and_what_a_threshold_hides():
    def at(*lefts):
        return np.float32([[left, 0, left + 10, 10] for left in lefts])

    truth, classes = at(0, 20, 40, 60, 80), np.array([0, 1, 1, 1, 0])
    said = at(0, 1, 20, 45, 65, 81, 200), np.array([0, 0, 0, 1, 0, 0, 0]), np.linspace(0.9, 0.3, 7)
    frame = ImageResult(truth, classes, np.arange(5) == 4, *said)
    verdicts = judge(frame)
    assert [Kind(kind).name for kind in verdicts.kinds] == [
        *("RIGHT", "DUPLICATE", "WRONG_CLASS", "LOOSE_BOX", "WRONG_CLASS_AND_LOOSE", "IGNORED", "BACKGROUND")
    ]
    assert missed(frame, verdicts).tolist() == [3]
    shown = {
        kind: found["count_at_thresholds"] for kind, found in Breakdown.of([frame], np.full(2, 0.65)).errors().items()
    }
    assert +collections.Counter(shown) == {"duplicate": 1, "wrong_class": 1, "missed": 2}


def test_a_model_that_finds_nothing_has_only_misses():
    frame = ImageResult(
        np.float32([[0, 0, 9, 9]]), np.array([0]), np.array([False]), np.zeros((0, 4)), np.zeros(0, int), np.zeros(0)
    )
    gains = {kind: found["gain"] for kind, found in Breakdown.of([frame], np.zeros(2)).errors().items()}
    assert gains.pop("missed") == 1 and not any(gains.values())
    assert not any(found["gain"] for found in Breakdown.of([], np.zeros(2)).errors().values())
