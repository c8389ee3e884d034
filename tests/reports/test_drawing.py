import numpy as np
import pytest

from framework.core.example import Example
from framework.reports.drawing import draw


def test_boxes_and_their_names_cover_as_much_of_a_large_photo_as_of_a_small_one():
    example = Example(images={"image": np.zeros((48, 64, 3), np.uint8)}, range=(0, 255), class_names=("pen",))
    example = example.replace(boxes=np.float32([[10, 10, 50, 40]]), classes=np.int32([0]))
    small, large = (np.asarray(draw(example, side)).any(-1).mean() for side in (640, 3840))
    assert small > 0 and large == pytest.approx(small, rel=0.1)
