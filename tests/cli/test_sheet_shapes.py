"""`inspect --sheet` draws what the labels hold besides boxes."""

import numpy as np
import pytest

from framework.core.keypoints import KeypointLayout
from framework.io import coco_masks
from framework.reports.drawing import draw
from framework.sources import Contents, Record
from framework.workflows.inspection.samples import _example

DIAMOND = np.array([[50, 20], [80, 50], [50, 80], [20, 50]])


def drawn(units="pixels", **shapes):
    class Source:
        box_format, box_units = "xyxy", units

        def contents(self):
            return Contents("detection", keypoints=KeypointLayout())

    box = np.array([20, 20, 80, 80]) / (100 if units == "fractions" else 1)
    record = Record("a", boxes=[box, box / 10], box_labels=["cat", "cat"], **shapes)
    return np.array(draw(_example(Source(), (record, [np.zeros((100, 100, 3), np.uint8)]), ("cat",), None), None))


@pytest.mark.parametrize(
    ("units", "shapes"),
    [
        ("pixels", {"outlines": [[DIAMOND.ravel()], None]}),
        ("pixels", {"outlines": [coco_masks.of_polygons([DIAMOND], 100, 100), "malformed"]}),
        ("fractions", {"outlines": [[DIAMOND.ravel() / 100], None]}),
        ("fractions", {"corners": [DIAMOND.ravel() / 100, None]}),
        ("fractions", {"keypoints": [[0.65, 0.65, 2, 0, 0, 0], [1, 2]]}),
    ],
)
def test_a_shape_is_drawn_where_it_lies(units, shapes):
    edge = np.s_[63:68, 63:68]
    assert drawn(units, **shapes)[edge].any() and not drawn(units)[edge].any()
