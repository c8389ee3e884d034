"""`ignore_cut`: our own crops must not decide whether an object at a frame's edge counts."""

import numpy as np
import pytest

from framework.core.lazy import tf
from framework.fields import Boxes
from framework.transforms import CropNearBox, Example, Zoom
from tests.support import building, data

CROWD = [("cat", 100 * place, 100 * place, 100 * place + 40, 100 * place + 40) for place in range(5)]
TOP_LEFT = {"x": 0.0, "y": 0.0, "near": 0.0, "box": 0.0, "scale": 2.0, "shift_x": 0.0, "shift_y": 0.0, "stretch": 0.0}


@pytest.mark.parametrize("ignore_cut, classes", [(False, [0, 0, 0, 0]), (True, [0, 0, -1, 0])])
@pytest.mark.parametrize("kind, settings", [(Zoom, {}), (CropNearBox, {"size": (50, 50)})])
def test_only_a_small_box_that_is_well_cut_is_ignored(kind, settings, ignore_cut, classes):
    whole, grazed, halved, large, gone = [0, 0, 9, 9], [41, 0, 51, 9], [45, 0, 55, 9], [30, 0, 70, 40], [60, 0, 69, 9]
    example = Example(
        images={"image": tf.zeros([100, 100, 3])},
        range=(0, 255),
        boxes=tf.constant([whole, grazed, halved, large, gone], tf.float32),
        classes=tf.zeros([5], tf.int32),
        class_names=("cat",),
    )
    draws = {name: tf.constant(value) for name, value in TOP_LEFT.items()}
    assert kind(ignore_cut=ignore_cut, **settings).apply(example, draws).classes.numpy().tolist() == classes


@pytest.mark.parametrize(
    "override, ignores", [("", True), ("input.ignore_cut=false", False), ("input.fit=crop", False)]
)
def test_crops_of_a_crowd_ignore_what_they_cut_and_count_it(override, ignores):
    overrides = f"+recipe=ssd_mobilenet_small {data.voc([CROWD] * 2, size=(480, 640))} validate=none {override}"
    pipeline = building.pipeline(f"{overrides} input.background=1 train.batch_size=64")
    batch = pipeline.batch(1)
    classes = Boxes().batched(batch.tensors)["classes"].flat_values.numpy()
    assert (classes == -1).any() == ignores
    assert np.sum(batch["lost"]) == 64 * len(CROWD) - (classes == 0).sum()
