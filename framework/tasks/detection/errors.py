"""A detector's errors by kind, and what fixing each kind would add to mAP50.

The kinds and their fixes are those of TIDE: Bolya, Foley, Hays and Hoffman, ECCV 2020.
"""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from framework.tasks.curves import Curve
from framework.tasks.detection.pairs import NOTHING
from framework.tasks.detection.ranking import IOUS, LEAST_IOU, ImageResult, matches, precision_at_recalls


class Kind(enum.IntEnum):
    """What a detection is. A labelled object that none of them accounts for is `MISSED`."""

    WRONG_CLASS = 0
    LOOSE_BOX = 1
    WRONG_CLASS_AND_LOOSE = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5
    RIGHT = 6
    IGNORED = 7


ERRORS = tuple(kind for kind in Kind if kind < Kind.RIGHT)
_FIXABLE = Kind.WRONG_CLASS, Kind.LOOSE_BOX  # one change would make these right. The others can only be dropped


class Verdicts(NamedTuple):
    """On each detection of one image."""

    kinds: np.ndarray
    objects: np.ndarray  # the label that it is about, or NOTHING

    def accounted_for(self, chosen: np.ndarray | bool = True) -> np.ndarray:
        """The labels that the chosen detections find, or would find after one fix."""
        return np.unique(self.objects[np.isin(self.kinds, (Kind.RIGHT, *_FIXABLE)) & chosen])


def judge(frame: ImageResult) -> Verdicts:
    kinds, objects = np.full(len(frame.scores), Kind.BACKGROUND, np.int8), np.full(len(frame.scores), NOTHING)
    if not len(frame.truth):
        return Verdicts(kinds, objects)
    for detections in frame.in_parts(np.arange(len(frame.scores))):
        ious = frame.ious(detections) * ~frame.ignored
        in_class = ious * (frame.classes[detections, None] == frame.truth_classes)
        in_others = ious - in_class
        same, other = in_class.max(1), in_others.max(1)
        tests = {  # the first that holds decides
            Kind.LOOSE_BOX: ((same >= LEAST_IOU) & (same < IOUS[0]), in_class),
            Kind.WRONG_CLASS: (other >= IOUS[0], in_others),
            Kind.DUPLICATE: (same >= IOUS[0], in_class),
            Kind.WRONG_CLASS_AND_LOOSE: (other > LEAST_IOU, in_others),
        }
        holds = [test for test, _ in tests.values()]
        kinds[detections] = np.select(holds, list(tests), Kind.BACKGROUND)
        objects[detections] = np.select(holds, [overlaps.argmax(1) for _, overlaps in tests.values()], NOTHING)
    for detection, label in matches(frame):
        kinds[detection], objects[detection] = Kind.IGNORED if frame.ignored[label] else Kind.RIGHT, label
    return Verdicts(kinds, objects)


def missed(frame: ImageResult, verdicts: Verdicts, chosen: np.ndarray | bool = True) -> np.ndarray:
    """The labels that none of the chosen detections accounts for."""
    return np.setdiff1d(np.flatnonzero(~frame.ignored), verdicts.accounted_for(chosen))


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """The detections of a whole split, best first, without those that are ignored."""

    scores: np.ndarray
    classes: np.ndarray
    kinds: np.ndarray
    would_find: np.ndarray  # the class of the object that it would find once fixed, or NOTHING
    counts: np.ndarray  # of each class's objects
    missed: np.ndarray  # and of those that are missed, however low the threshold
    at_thresholds: np.ndarray  # how many there are of each kind

    @classmethod
    def of(cls, frames: Sequence[ImageResult], thresholds: np.ndarray) -> Self:
        """`thresholds` has one for each class. They bear on `at_thresholds` alone."""
        counts, misses = np.zeros((2, len(thresholds)), np.int64)
        at_thresholds = np.zeros(len(Kind), np.int64)
        parts = [(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(0, np.int8), np.zeros(0, np.int32))]
        for frame in frames:
            verdicts, is_kept = judge(frame), frame.scores >= thresholds[frame.classes]
            np.add.at(counts, frame.truth_classes[~frame.ignored], 1)
            np.add.at(misses, frame.truth_classes[missed(frame, verdicts)], 1)
            np.add.at(at_thresholds, verdicts.kinds[is_kept], 1)
            at_thresholds[Kind.MISSED] += len(missed(frame, verdicts, is_kept))
            parts.append((frame.scores, frame.classes, verdicts.kinds, _would_find(frame, verdicts)))
        scores, classes, kinds, would_find = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-scores, kind="stable")
        order = order[kinds[order] != Kind.IGNORED]
        return cls(scores[order], classes[order], kinds[order], would_find[order], counts, misses, at_thresholds)

    def curves(self, fixed: Kind | None = None) -> list[Curve]:
        """For each class, as it is, or with one kind of error fixed."""
        is_fixed = self.kinds == fixed
        becomes_right = is_fixed & (self.would_find != NOTHING)
        classes, hits = (
            np.where(becomes_right, self.would_find, self.classes),
            becomes_right | (self.kinds == Kind.RIGHT),
        )
        counts = self.counts - self.missed if fixed == Kind.MISSED else self.counts
        rows = np.flatnonzero(becomes_right | ~is_fixed)
        rows = rows[np.argsort(classes[rows], kind="stable")]
        by_class = np.split(rows, np.searchsorted(classes[rows], np.arange(1, len(counts))))
        return [Curve(self.scores[part], hits[part], int(count)) for part, count in zip(by_class, counts, strict=True)]

    def errors(self) -> dict[str, dict[str, Any]]:
        totals = np.bincount(self.kinds, minlength=len(Kind))
        totals[Kind.MISSED] = self.missed.sum()
        score = self._map50()
        return {
            kind.name.lower(): {
                "gain": max(self._map50(kind) - score, 0.0) if totals[kind] else 0.0,
                "count": int(totals[kind]),
                "count_at_thresholds": int(self.at_thresholds[kind]),
            }
            for kind in ERRORS
        }

    def _map50(self, fixed: Kind | None = None) -> float:
        """A class that a fix leaves with neither objects nor detections has nothing left to get wrong."""
        curves = [curve for curve, count in zip(self.curves(fixed), self.counts, strict=True) if count]
        left = [curve for curve in curves if curve.count or len(curve.hits)]
        averages = [precision_at_recalls(curve.hits, max(curve.count, 1)).mean() for curve in left]
        return float(np.mean(averages)) if averages else 1.0


def _would_find(frame: ImageResult, verdicts: Verdicts) -> np.ndarray:
    """An object that is not found yet goes to the best of the detections that could be fixed to find it."""
    kinds, objects = verdicts
    rivals = np.flatnonzero(np.isin(kinds, _FIXABLE) & ~np.isin(objects, objects[kinds == Kind.RIGHT]))
    rivals = rivals[np.argsort(-frame.scores[rivals], kind="stable")]
    labels, firsts = np.unique(objects[rivals], return_index=True)
    classes = np.full(len(kinds), NOTHING, np.int32)
    classes[rivals[firsts]] = frame.truth_classes[labels]
    return classes
