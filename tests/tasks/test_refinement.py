"""The second look at a detector's boxes."""

import numpy as np
import pytest

from framework.core.lazy import tf
from framework.models.detectors.heads import sides
from framework.models.detectors.heads.sampling import sampled
from framework.models.detectors.multibox import refinement
from framework.models.detectors.multibox.matching import BACKGROUND, UNDECIDED
from tests.support import DEMO, DETECTOR, building
from tests.tasks.test_shape_scores import turned

EXTENT = tf.constant([160.0, 120.0])
BOX = np.float32([42, 30, 122, 90])  # each side lies on the centres of cells 4 pixels wide


def maps_of_sides(fit=0.0):
    ys, xs = (np.mgrid[:30, :40] + 0.5) * 4
    ridges = [-abs(places - side) / 2 for places, side in zip([xs, ys, xs, ys], BOX, strict=True)]
    return np.float32(np.dstack([*ridges, np.full((30, 40, refinement.MAPS - 4), fit)]))[None]


def test_naming_channels_reads_what_reading_them_all_would():
    rng = np.random.RandomState(0)
    maps, channels = np.float32(rng.rand(2, 9, 11, 5)), rng.randint(5, size=(3, 4))
    xs, ys = np.float32(rng.uniform(-20, 180, (2, 6, 4))), np.float32(rng.uniform(-20, 140, (2, 6, 3)))
    expected = np.take_along_axis(sampled(maps, xs, ys, EXTENT).numpy(), channels[None, None, :, :, None], 4)
    np.testing.assert_allclose(sampled(maps, xs, ys, EXTENT, channels), expected[..., 0], atol=1e-6)


def test_sides_move_to_their_peaks_and_stay_on_blank_maps():
    loose = np.float32(BOX + np.random.RandomState(0).uniform(-12, 12, (1, 50, 4)))
    moved, _ = refinement.refined(loose, maps_of_sides(), EXTENT)
    assert abs(moved - BOX).numpy().max() < 3 < abs(loose - BOX).mean()
    np.testing.assert_allclose(refinement.refined(loose, 0 * maps_of_sides(), EXTENT)[0], loose, atol=1e-3)


def test_a_score_is_the_geometric_mean_of_both_looks():
    _, scores = refinement.rescored(BOX[None], tf.constant([0.18]), maps_of_sides()[0], EXTENT)
    np.testing.assert_allclose(scores, [0.3], rtol=1e-5)


@pytest.mark.parametrize(("label", "best_fit"), [(0, 0.7), (BACKGROUND, -0.7), (UNDECIDED, None)])
def test_objects_are_taught_to_fit_the_background_not_to_and_ignored_regions_nothing(label, best_fit):
    boxes, scores = tf.constant(np.tile(BOX, (1, 5, 1))), tf.fill([1, 5], 0.4)
    targets = {"classes": tf.constant([[label] * 5], tf.int64), "boxes": boxes}
    losses = {fit: float(refinement.loss(boxes, scores, maps_of_sides(fit), targets, EXTENT)[0]) for fit in (-0.7, 0.7)}
    if best_fit is None:
        assert set(losses.values()) == {0}
    else:
        assert losses[best_fit] < losses[-best_fit]


@pytest.mark.slow
def test_a_step_trains_the_maps_and_the_path_back_up():
    overrides = f"{DETECTOR} {DEMO} model.strides=[4,8] model.refine_boxes=true model.bottom_up=true"
    train_step, batch = building.step_and_batches(overrides, 1)
    before = train_step.arrays()
    report = train_step.step(batch, 1e-2)
    assert report.is_valid and report.terms["refine"] > 0
    moved = [name for name, values in train_step.arrays().items() if not np.array_equal(values, before[name])]
    assert "model/predict_refinement/bias" in moved and any(name.startswith("model/head_below") for name in moved)


def maps_of_turned_sides(corners):
    """Each side is a ridge in the maps of the way that it faces."""
    places, ridges, facing = np.dstack(np.mgrid[:120, :160][::-1]) + 0.5, [], []
    for side in range(4):
        outward = (corners[side] - corners[side - 1]) / np.linalg.norm(corners[side] - corners[side - 1])
        ridges.append(-abs((places - corners[side]) @ outward))
        facing.append(np.r_[-outward, outward] > 0)
    return np.float32(np.where(np.array(facing)[:, None, None], np.array(ridges)[..., None], -99).max(0))[None]


@pytest.mark.parametrize("degrees", [5, 35, 110, 250])
def test_a_rotated_box_moves_and_turns_to_its_sides_and_stays_a_rectangle(degrees):
    truth, rng = turned(80, 60, 70, 50, degrees), np.random.RandomState(degrees)
    loose = np.float32([[turned(*np.add([80, 60, 70, 50, degrees], rng.uniform(-7, 7, 5))) for _ in range(30)]])
    maps = maps_of_turned_sides(truth)
    moved = sides.moved(loose, maps, EXTENT).numpy()
    assert abs(moved - truth).mean() < 0.6 * abs(loose - truth).mean()
    slants = [abs((boxes[0, :, 1] - boxes[0, :, 0]) @ (truth[2] - truth[1])).mean() for boxes in (moved, loose)]
    assert slants[0] < 0.7 * slants[1]
    np.testing.assert_allclose(*np.linalg.norm(moved[0, :, :2] - moved[0, :, 2:], axis=2).T, rtol=1e-4)
    np.testing.assert_allclose(sides.moved(loose, 0 * maps, EXTENT), loose, atol=1e-3)
