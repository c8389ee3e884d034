"""A batch that travels as bytes and is finished on the device is the batch that the host would have made."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.stand_in import ACCELERATOR
from framework.core.lazy import tf
from framework.engine.train.feed import Feed
from framework.models.detectors.anchors import anchor_boxes
from framework.models.detectors.multibox import matching
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building, data, stage


@pytest.mark.parametrize(
    "overrides",
    [
        f"{DETECTOR} input.fit=crop +augment.zoom.stretch=0.2 +augment.hue.probability=0.5 ~augment.scenery",
        pytest.param(DETECTOR, marks=pytest.mark.slow),
        pytest.param(f"{UNET} input.size=[16,16]", marks=pytest.mark.slow),
        pytest.param(f"{CLASSIFIER} augment=none model.input_range=[0,255]", marks=pytest.mark.slow),
    ],
    ids=["zoomed crops", "resized frames", "masks", "no colour stage"],
)
def test_the_device_makes_the_batch_that_the_host_would(overrides):
    resolved = building.resolved(f"{overrides} {DEMO}")
    feed = Feed(building.pipeline(resolved), resolved.plan.task.targets, ACCELERATOR, resolved.plan.task.batch_targets)
    barred = feed.pipeline.sampler.records_at(range(1))
    theirs, ours = next(feed.batches(1, barred)), feed.pipeline.batch(1, resolved.plan.task.targets, barred)
    assert theirs.digest == ours.digest and theirs.weight.tolist() == [0, 1, 1, 1]
    assert theirs.tensors["image"].device.endswith("CPU:1") and theirs.tensors["records"].device.endswith("CPU:0")
    np.testing.assert_allclose(theirs["image"], ours["image"], atol=1e-5)
    np.testing.assert_allclose(theirs.pixels, ours.pixels, atol=1e-4)
    tf.nest.map_structure(np.testing.assert_array_equal, theirs.tensors["targets"], ours.tensors["targets"])
    assert np.array_equal(theirs.lost, ours.lost)
    sent = feed.on_the_host(1, ()).element_spec
    assert sent["levels"].dtype == tf.uint8 and ("view" in sent) == ("crop" in overrides)


def test_targets_that_are_made_on_the_host_see_the_finished_image():
    pipeline = building.pipeline(f"{CLASSIFIER} {data.folders()} ~augment.contrast")
    batch = next(Feed(pipeline, lambda example: {"copy": example.image}, ACCELERATOR).batches(1, ()))
    np.testing.assert_allclose(batch.tensors["targets"]["copy"], batch["image"], atol=1e-5)


SIDE = st.integers(1, 24)
OBJECTS = st.lists(st.tuples(SIDE, SIDE, SIDE, SIDE, st.integers(-1, 2)), max_size=5)


@settings(max_examples=15)
@given(st.lists(OBJECTS, min_size=1, max_size=3), st.sampled_from([None, (0.3, 0.5)]), st.sampled_from([1, 2**23]))
def test_a_padded_batch_is_matched_as_its_examples_are(examples, thresholds, most_pairs):
    anchors, padded = anchor_boxes([(8, 6, 10), (16, 20, 20)], 32, 32), np.full((len(examples), 5, 5), -1)
    for row, objects in zip(padded, examples, strict=True):
        row[: len(objects)] = np.reshape([(x, y, x + w, y + h, kind) for x, y, w, h, kind in objects], (-1, 5))
    boxes, classes = tf.constant(padded[..., :4], tf.float32), tf.constant(padded[..., 4], tf.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_MOST_PAIRS_ON_A_DEVICE", most_pairs)
        together = matching.match_batch(boxes, classes, anchors, 3, thresholds)
    for slot, objects in enumerate(examples):
        alone = matching.match_rows(boxes[slot, : len(objects)], classes[slot, : len(objects)], anchors, 3, thresholds)
        assert all(np.array_equal(part[slot], own) for part, own in zip(together, alone[:2], strict=True))


def test_rounding_moves_no_pixel_by_more_than_half_a_level_and_traces_show_it():
    overrides = f"{CLASSIFIER} {data.folders()} ~augment.contrast"
    rounded, exact = building.pipeline(overrides), building.pipeline(f"{overrides} input.round_pixels=false")
    batch = rounded.batch(1)
    assert 0.4 < abs(batch["image"] - exact.batch(1)["image"]).max() * 127.5 <= 0.5001
    np.testing.assert_allclose(rounded.trace(batch.records[0])[0][-1].example.image, batch["image"][0], atol=1e-6)


def test_the_digest_covers_the_colour_stages():
    overrides = f"{CLASSIFIER} {data.folders()} ~augment.zoom"
    changes = ["", "augment.brightness.max_delta=0.2", "model.input_range=[0,1]"]
    assert len({building.pipeline(f"{overrides} {change}").batch(1).digest for change in changes}) == 3


def test_nothing_is_rounded_after_a_users_stage_or_in_deep_images():
    deep = data.hdf5("deep.h5", {"x": data.floats(8, 8, 8, 3), "y": np.arange(8) % 2})
    for overrides in (f"{data.folders()} {stage('darken')}", deep):
        assert building.pipeline(f"{CLASSIFIER} {overrides}").expansion(None) is None
