import numpy as np
import pytest

from framework.core.lazy import tf
from framework.fields import Boxes
from framework.transforms import Mosaic
from tests.support import DETECTOR, building, data
from tests.transforms.test_contracts import example_of

SCALED = Mosaic(scale=(0.5, 1.4), stretch=0.4)


def test_scaled_parts_are_never_padded_and_boxes_follow_their_objects():
    pixels, sides = np.full((90, 120, 1), 50), []
    pixels[35:55, 50:70] = 250
    example = example_of(pixels, boxes=tf.constant([[50.0, 35, 70, 55]]), classes=tf.constant([0]))
    for seed in range(12):
        result = SCALED.mix(example, [example] * 3, SCALED.draw(tf.constant([seed, 1], tf.int64)))
        image = result.image.numpy()[..., 0]
        assert image.shape == (90, 120) and ((image > 51) & (image < 249)).mean() < 0.05
        for x0, y0, x1, y1 in np.rint(result.boxes).astype(int):
            assert image[y0:y1, x0:x1].mean() > 220
            sides.append(max(x1 - x0, y1 - y0))
    assert min(sides) < 14 and 25 < max(sides) <= 20 * SCALED.magnification + 1


@pytest.mark.parametrize(("largest", "fit", "probability"), [(90, "resize", 0.6), (30, "resize", 0), (90, "crop", 0)])
def test_it_runs_by_itself_only_on_whole_images_with_objects_of_many_sizes(largest, fit, probability):
    frames = [[("cat", 2, 2, side, side)] for side in np.linspace(12, largest, 12).round()]
    overrides = f"{DETECTOR} {data.voc(frames)} augment=objects augment.scaled_mosaic.probability=auto input.fit={fit}"
    assert building.resolved(overrides).plan.augment["scaled_mosaic"].probability == probability


def test_labels_that_cannot_be_mixed_go_without_it(monkeypatch):
    monkeypatch.setattr(Boxes, "mixings", ())
    frames = data.voc([[("cat", 2, 2, side, side)] for side in (12, 12, 90, 90)])
    overrides = f"{DETECTOR} {frames} augment=objects augment.scaled_mosaic.probability=auto input.fit=resize"
    assert building.resolved(overrides).plan.augment["scaled_mosaic"].probability == 0
