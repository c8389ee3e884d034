"""Which detections found a box, by COCO's rules and by PASCAL's.

COCO's own tools hold a dict for every box and a table for every pair of an image and a class. This holds a few dozen
bytes for each detection.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse

from framework.core.boxes import areas, pairwise_intersection, pairwise_iou
from framework.tasks.curves import Curve

MISS, HIT, IGNORED = 0, 1, 2
ANY_CLASS = -1  # of a crowd that excuses detections of every class
IOUS = np.linspace(0.5, 0.95, 10)
SIZES = np.array([[0, np.inf], [0, 32**2], [32**2, 96**2], [96**2, np.inf]])  # areas: all, small, medium, large
LEAST_IOU = 0.1  # below it, a detection has nothing to do with an object
_RECALLS = np.linspace(0, 1, 101)
_MOST_PAIRS = 2**18  # of a detection and a box, in memory at a time


@dataclasses.dataclass(frozen=True)
class ShapeOverlaps:
    """How one image's detections match its labels by something other than their boxes."""

    overlaps: sparse.csr_array  # [detections, labels], without those that are too low to count
    areas: np.ndarray  # of the detections
    truth_areas: np.ndarray
    unscored: np.ndarray  # labels that need not be found. Each excuses one detection

    @classmethod
    def of(
        cls,
        overlap: Callable[[slice], np.ndarray],
        areas: np.ndarray,
        truth_areas: np.ndarray,
        unscored: np.ndarray | None = None,
    ) -> "ShapeOverlaps":
        """`overlap` is asked about a few detections at a time, with all the labels."""
        unscored = np.zeros(len(truth_areas), bool) if unscored is None else unscored
        if not (len(areas) and len(truth_areas)):
            return cls(sparse.csr_array((len(areas), len(truth_areas))), areas, truth_areas, unscored)
        together = max(_MOST_PAIRS // 8 // len(truth_areas), 1)
        parts = (overlap(slice(start, start + together)) for start in range(0, len(areas), together))
        counted = [sparse.csr_array(np.where(part >= LEAST_IOU, part, 0)) for part in parts]
        return cls(sparse.vstack(counted, "csr"), areas, truth_areas, unscored)


@dataclasses.dataclass(frozen=True)
class ImageResult:
    """One image's labels and detections, in the pixels of its file."""

    truth: np.ndarray
    truth_classes: np.ndarray
    crowds: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    difficult: np.ndarray | None = None  # the crowds that are single objects
    truth_areas: np.ndarray | None = None  # as the labels state them, or NaN
    shapes: ShapeOverlaps | None = None  # these take the place of the boxes' overlaps and areas

    @property
    def ignored(self) -> np.ndarray:
        return self.crowds if self.shapes is None else self.crowds | self.shapes.unscored

    @property
    def regions(self) -> np.ndarray:
        """The crowds that are not single objects."""
        return self.crowds if self.difficult is None else self.crowds & ~self.difficult

    def in_parts(self, detections: np.ndarray) -> Iterator[np.ndarray]:
        """Each is few enough to be held against all the labels at once."""
        together = max(_MOST_PAIRS // max(len(self.truth), 1), 1)
        return (detections[start : start + together] for start in range(0, len(detections), together))

    def ious(self, detections: np.ndarray) -> np.ndarray:
        """Of these detections with each label, whatever its class."""
        if self.shapes is not None:
            return np.asarray(self.shapes.overlaps[detections].toarray())
        return pairwise_iou(self.boxes[detections].astype(np.float64), self.truth.astype(np.float64))

    def overlaps(self, detections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of these detections with each box of their class: the IoU, and COCO's overlap.

        With a crowd, that overlap is the share of the detection that lies in it. A difficult object has to be matched.
        """
        applies = (self.classes[detections, None] == self.truth_classes) | (self.truth_classes == ANY_CLASS)
        if self.shapes is not None:
            overlaps = self.ious(detections) * applies
            return overlaps * ~self.regions, overlaps
        boxes, truth = self.boxes[detections].astype(np.float64), self.truth.astype(np.float64)
        shared, area = pairwise_intersection(boxes, truth) * applies, areas(boxes)[:, None]
        ious = shared / np.maximum(area + areas(truth) - shared, 1e-9)
        return ious, np.where(self.regions, shared / np.maximum(area, 1e-9), ious)

    def excused(self) -> np.ndarray:
        """The detections that are no false alarms at IoU 0.5, since they lie on something that is ignored."""
        excused = np.zeros(len(self.scores), bool)
        if self.crowds.any():
            for detection, _, overlaps in _candidates(self):
                excused[detection] = (overlaps[self.crowds] >= IOUS[0]).any()
        return excused

    def object_areas(self) -> np.ndarray:
        """COCO sizes an object by its outline."""
        measured = areas(self.truth) if self.shapes is None else self.shapes.truth_areas
        if self.truth_areas is None:
            return measured
        return np.where(np.isnan(self.truth_areas), measured, self.truth_areas)

    def detection_areas(self) -> np.ndarray:
        return areas(self.boxes) if self.shapes is None else self.shapes.areas


@dataclasses.dataclass(frozen=True)
class Ranking:
    """One class's detections in all images, best first."""

    scores: np.ndarray
    coco: np.ndarray  # [detections, sizes, IoUs] of MISS, HIT or IGNORED
    pascal: np.ndarray  # [detections], at IoU 0.5
    counts: np.ndarray  # [sizes]: the boxes that there are to find
    images: np.ndarray  # [detections]: the place of each one's image

    def curve(self) -> Curve:
        """At IoU 0.5, for objects of any size."""
        outcomes = self.coco[:, 0, 0]
        counted = outcomes != IGNORED
        return Curve(self.scores[counted], outcomes[counted] == HIT, int(self.counts[0]))

    def pascal_hits(self) -> tuple[np.ndarray, np.ndarray, int]:
        counted = self.pascal != IGNORED
        return self.scores[counted], self.pascal[counted] == HIT, int(self.counts[0])


def rankings(frames: Sequence[ImageResult], classes: int) -> Iterator[Ranking]:
    """For each class in turn."""
    ends = np.cumsum([0, *(len(frame.scores) for frame in frames)])
    coco, pascal = np.empty((ends[-1], len(SIZES), len(IOUS)), np.int8), np.empty(ends[-1], np.int8)
    counts = np.zeros((classes, len(SIZES)), np.int64)
    for frame, start, end in zip(frames, ends, ends[1:], strict=False):
        wanted = _in_sizes(frame.object_areas()) & ~frame.ignored[:, None]
        np.add.at(counts, frame.truth_classes, wanted)
        coco[start:end], pascal[start:end] = _outcomes(frame, wanted)
    scores = np.concatenate([np.zeros(0, np.float32), *(frame.scores for frame in frames)])
    labels = np.concatenate([np.zeros(0, np.int32), *(frame.classes for frame in frames)])
    images = np.repeat(np.arange(len(frames), dtype=np.int32), np.diff(ends))
    order = np.lexsort((-scores, labels))
    starts = np.searchsorted(labels[order], np.arange(classes + 1))
    for number in range(classes):
        own = order[starts[number] : starts[number + 1]]
        yield Ranking(scores[own], coco[own], pascal[own], counts[number], images[own])


def precision_at_recalls(hits: np.ndarray, count: int) -> np.ndarray:
    """The best that can be had at each of COCO's 101 recalls or beyond. `hits` is of detections, best first."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    return np.append(envelope, 0.0)[np.searchsorted(found / count, _RECALLS)]


def matches(frame: ImageResult) -> Iterator[tuple[int, int]]:
    """Each detection that takes a label by COCO's rules at IoU 0.5, with that label. It may be an ignored one."""
    is_free, is_wanted = np.ones(len(frame.truth), bool), ~frame.ignored
    for detection, _, overlaps in _candidates(frame):
        if len(near := np.flatnonzero(is_free & (overlaps >= IOUS[0]))):
            label = near[np.lexsort((overlaps[near], is_wanted[near]))[-1]]
            is_free[label] = frame.crowds[label]
            yield detection, label


def _outcomes(frame: ImageResult, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`wanted` says which boxes count for each size. A detection that takes any other box is ignored."""
    coco = np.where(_in_sizes(frame.detection_areas()), MISS, IGNORED)[..., None].repeat(len(IOUS), -1)
    pascal = np.full(len(frame.scores), MISS)
    taken, found = np.zeros((len(frame.truth), len(SIZES), len(IOUS)), bool), set()
    for detection, ious, overlaps in _candidates(frame):
        # COCO takes the best box that is still free, and a wanted one before any other.
        near = np.flatnonzero(overlaps >= IOUS[0])[::-1]
        near = near[np.argsort(-overlaps[near], kind="stable")]
        appeal = (~taken[near] & (overlaps[near, None, None] >= IOUS)) * (1 + wanted[near, :, None])
        sizes, levels = appeal.any(0).nonzero()
        chosen = near[appeal.argmax(0)[sizes, levels]]
        coco[detection, sizes, levels] = np.where(wanted[chosen, sizes], HIT, IGNORED)
        taken[chosen, sizes, levels] = ~frame.crowds[chosen]

        best = int(ious.argmax())  # PASCAL takes the best box or none
        if ious[best] >= IOUS[0] and not frame.ignored[best] and best not in found:
            pascal[detection] = HIT
            found.add(best)
        elif (overlaps[frame.ignored] >= IOUS[0]).any():
            pascal[detection] = IGNORED
    return coco, pascal


def _candidates(frame: ImageResult) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """The detections near a box of their class, best first, with their `overlaps`."""
    order = np.argsort(-frame.scores, kind="stable")
    if ANY_CLASS not in frame.truth_classes:
        order = order[np.isin(frame.classes[order], frame.truth_classes)]
    for detections in frame.in_parts(order):
        ious, overlaps = frame.overlaps(detections)
        for row in np.flatnonzero(overlaps.max(1) >= IOUS[0]):
            yield detections[row], ious[row], overlaps[row]


def _in_sizes(area: np.ndarray) -> np.ndarray:
    return np.asarray((area[:, None] >= SIZES[:, 0]) & (area[:, None] <= SIZES[:, 1]))
