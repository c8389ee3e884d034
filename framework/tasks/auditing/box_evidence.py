"""How much each difference between detections and labels says against the label.

A detector's scores mean little by themselves, and every set is labelled with its own care. So each difference is held
against how often this model and these labels differ as much: its odds are those of a fault against such an accident.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.core.boxes import half_inside, pairwise_iou
from framework.tasks.auditing.base import Doubt
from framework.tasks.auditing.calibration import beyond_trend, fitted_chances, tail_chances
from framework.tasks.detection.ranking import ImageResult

_SAME_OBJECT, _RELATED = 0.5, 0.15  # IoUs
_FLOOR = 0.01  # for scores that the detector held back
_MOST = 20  # doubts about one image

# A row for each label, with the object that suits it best, and for each object without a label.
_PAIR = np.dtype(
    [
        ("frame", int),
        ("label", int),  # its class, or -1
        ("truth", float, 4),
        ("found", int),  # the object's class, or -1
        ("box", float, 4),
        ("score", float),
        ("iou", float),
        ("nearby", float),  # the greatest score times squared IoU of any detection, even another label's
        ("own_score", float),  # of the label's class, on that object
        ("rival", int),  # the best other class there, or -1
        ("rival_score", float),
    ]
)


def box_doubts(frames: Sequence[ImageResult], names: Sequence[str]) -> list[list[Doubt]]:
    """For each image, the gravest first."""
    pairs = np.concatenate([_paired(number, frame) for number, frame in enumerate(frames)])
    if not len(pairs):
        return [[] for _ in frames]
    odds = _odds(pairs)
    kinds, table = list(odds), np.stack(list(odds.values()), 1)
    total = table.sum(1)
    doubts: list[list[Doubt]] = [[] for _ in frames]
    for row in np.argsort(-total, kind="stable").tolist():
        if len(own := doubts[pairs["frame"][row]]) < (_MOST if total[row] >= 1 else 1):
            own.append(_doubt(float(total[row] / (1 + total[row])), kinds[table[row].argmax()], pairs[row], names))
    return doubts


def _paired(number: int, frame: ImageResult) -> np.ndarray:
    truth, labels = frame.truth[~frame.crowds], frame.truth_classes[~frame.crowds]
    order = np.argsort(-frame.scores, kind="stable")
    boxes, classes, scores = frame.boxes[order], frame.classes[order], frame.scores[order]
    same = pairwise_iou(boxes, boxes) >= _SAME_OBJECT
    objects: list[int] = []  # each is one detection, which speaks for those of any class that lie on it
    for one in range(len(boxes)):
        objects += [] if same[one, objects].any() else [one]
    ious = pairwise_iou(truth, boxes[objects])
    partners = _partners(ious * scores[objects] * (ious >= _RELATED))
    explained = half_inside(boxes[objects], frame.truth[frame.crowds]) | np.isin(range(len(objects)), partners)
    spare = np.flatnonzero(~explained & (ious.max(0, initial=0) < _SAME_OBJECT))

    pairs = np.zeros(len(truth) + len(spare), _PAIR)
    pairs["frame"], pairs["label"], pairs["found"], pairs["rival"] = number, -1, -1, -1
    pairs["label"][: len(truth)], pairs["truth"][: len(truth)] = labels, truth
    pairs["nearby"][: len(truth)] = (pairwise_iou(truth, boxes) ** 2 * scores).max(1, initial=0)
    for row, place in enumerate([*partners, *spare]):
        if place < 0:
            continue
        pair, one = pairs[row], objects[place]
        pair["found"], pair["box"], pair["score"] = classes[one], boxes[one], scores[one]
        if row < len(truth):
            own = classes == labels[row]
            pair["iou"], pair["own_score"] = ious[row, place], scores[same[one] & own].max(initial=0)
            if len(rivals := np.flatnonzero(same[one] & ~own)):
                pair["rival"], pair["rival_score"] = classes[rivals[0]], scores[rivals[0]]
    return pairs


def _partners(fits: np.ndarray) -> np.ndarray:
    """Each row's column, or -1. The best fits choose first."""
    partners, (rows, columns) = np.full(len(fits), -1), np.nonzero(fits)
    for place in np.argsort(-fits[rows, columns], kind="stable"):
        if partners[rows[place]] < 0 and columns[place] not in partners:
            partners[rows[place]] = columns[place]
    return partners


def _odds(pairs: np.ndarray) -> dict[str, np.ndarray]:
    """Of each kind of fault in each row, against there being none."""
    labels, scores, ious = pairs["label"], pairs["score"], pairs["iou"]
    labelled, found = labels >= 0, pairs["found"] >= 0
    paired, on_it = labelled & found, ious >= _SAME_OBJECT

    logits = np.log(scores.clip(_FLOOR) / (1 - scores).clip(1e-4))
    real = fitted_chances(logits, paired, found, pairs["found"])  # that an object of this score has a label
    support = np.maximum(scores * ious, pairs["nearby"])
    unsupported = tail_chances(-np.log(support + _FLOOR), labelled, labels, least_spread=0.3)
    misfit = beyond_trend(np.log(-np.log(ious.clip(1e-3, 0.99))), scores, paired)  # a sure object fits more tightly
    ill_fitting = tail_chances(misfit, paired, labels, least_spread=0.15)
    margin = np.log(pairs["rival_score"] + _FLOOR) - np.log(pairs["own_score"] + _FLOOR)
    agreed = fitted_chances(np.abs(margin), margin <= 0, on_it, np.zeros_like(labels))  # that the leader is the label

    # The factors were set on faults planted in BCCD's train and val splits, so that the kinds rank fairly together.
    return {
        "missed_object": 0.03 * ~labelled * real / (1 - real),
        "spurious_box": 0.006 * labelled * (1 - real * ious) ** 4 / unsupported,
        "wrong_class": 0.03 * (on_it & (margin > 0)) * real * agreed / (1 - agreed),
        "loose_box": 0.12 * (paired & (pairs["found"] == labels)) * (real * (1 - ious)) ** 2 / ill_fitting,
    }


def _doubt(score: float, kind: str, pair: np.void, names: Sequence[str]) -> Doubt:
    def described(number: int, box: np.ndarray) -> dict[str, Any]:
        return {"class": names[number], "box": box.round(1).tolist()}

    if kind == "missed_object":
        return Doubt(score, kind, None, {"action": "add", **described(pair["found"], pair["box"])})
    action, number, box = {
        "spurious_box": ("remove", pair["label"], pair["truth"]),
        "wrong_class": ("rename", pair["rival"], pair["truth"]),
        "loose_box": ("move", pair["label"], pair["box"]),
    }[kind]
    return Doubt(score, kind, described(pair["label"], pair["truth"]), {"action": action, **described(number, box)})
