import numpy as np
import pytest

from framework.core.example import Example
from framework.core.lazy import tf
from framework.transforms import Scenery
from tests.support import DEMO, DETECTOR, building, data


def test_it_recolours_some_of_the_scene_and_none_of_an_object():
    stage, pixels = Scenery(input_range=(0.0, 255.0), probability=1.0), np.float32(data.noise(40, 60))
    labels = {"boxes": tf.constant([[10.0, 5, 30, 25]]), "classes": tf.constant([0])}
    example = Example(images={"image": tf.constant(pixels)}, range=(0.0, 255.0), **labels)
    results = np.stack([stage.apply(example, stage.draw(tf.constant([seed, 1], tf.int64))).image for seed in range(20)])
    is_changed = (results != pixels).any(-1)
    assert not is_changed[:, 5:25, 10:30].any() and 0.1 < is_changed.mean() < 0.5


@pytest.mark.parametrize(("fit", "probability"), [("crop input.scale=0.5", 0.5), ("resize", 0)])
def test_it_runs_by_itself_only_for_small_objects_in_crops(fit, probability):
    assert building.resolved(f"{DETECTOR} {DEMO} input.fit={fit}").plan.augment["scenery"].probability == probability
