"""Which detection is about which labelled box, whatever class it names."""

from typing import NamedTuple

import numpy as np

from framework.core.boxes import half_inside, pairwise_iou

NOTHING = -1
_TOGETHER = 256  # detections


class Pairs(NamedTuple):
    found_by: np.ndarray  # for each labelled box: its detection, or NOTHING
    is_stray: np.ndarray  # for each detection: it is about no box, and lies in no region to ignore


def pair_up(truth: np.ndarray, truth_classes: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> Pairs:
    """At IoU 0.5, the right class before a wrong one. `boxes` come best first, and class -1 is a region to ignore."""
    ignored, candidates = truth_classes < 0, []
    found_by, is_stray = np.full(len(truth), NOTHING), np.ones(len(boxes), bool)
    for start in range(0, len(boxes), _TOGETHER):
        ious = pairwise_iou(boxes[start : start + _TOGETHER], truth) * ~ignored
        candidates += [
            (classes[start + row] != truth_classes[box], start + row, -ious[row, box], box)
            for row, box in np.argwhere(ious >= 0.5).tolist()
        ]
    for _, detection, _, box in sorted(candidates):
        if is_stray[detection] and found_by[box] == NOTHING:
            found_by[box], is_stray[detection] = detection, False
    for region in truth[ignored]:  # one at a time, since a huge frame has many of both
        is_stray &= ~half_inside(boxes, region[None])
    return Pairs(found_by, is_stray)
