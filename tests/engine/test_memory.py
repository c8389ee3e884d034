"""Memory follows the job. Peaks are NumPy's own, as `tracemalloc` counts them."""

import contextlib
import io
import json
import sys
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from framework.core.example import Example
from framework.core.lazy import tf
from framework.fields import Mask
from framework.io import images
from framework.models.detectors.anchors import anchor_boxes
from framework.models.detectors.multibox import matching
from framework.tasks.confusion import Confusion
from framework.tasks.detection.ranking import ImageResult
from framework.tasks.detection.scoring import coco_scores


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()


def boxes(rng, count, grid=16):
    """On a grid, so that overlaps tie and areas fall on the limits of COCO's sizes."""
    corners = rng.randint(0, 4, (count, 2)) * grid
    return np.float32(np.hstack([corners, corners + rng.randint(1, 8, (count, 2)) * grid]))


def frame(rng, truths, detections, classes):
    labels, said = rng.randint(classes, size=truths), rng.randint(classes, size=detections)
    scores = rng.randint(1, 20, detections) / 20
    return ImageResult(boxes(rng, truths), labels, rng.rand(truths) < 0.15, boxes(rng, detections), said, scores)


def coco_of(rows, frames):
    annotations = [
        {"id": n, "image_id": image, "category_id": int(label), "iscrowd": 0, **more}
        | {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()], "area": float((box[2:] - box[:2]).prod())}
        for n, (image, box, label, more) in enumerate(rows, 1)
    ]
    coco = COCO()
    coco.dataset = {"images": [{"id": n} for n in range(frames)], "categories": [{"id": 0}, {"id": 1}]}
    coco.dataset["annotations"] = annotations
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(8))
def test_scores_agree_with_pycocotools_among_ties_crowds_and_sizes(seed):
    rng = np.random.RandomState(seed)
    frames = [frame(rng, rng.randint(12), rng.randint(40), 2) for _ in range(8)]
    truth = [
        (image, box, label, {"iscrowd": int(crowd)})
        for image, own in enumerate(frames)
        for box, label, crowd in zip(own.truth, own.truth_classes, own.crowds, strict=True)
    ]
    found = [
        (image, box, label, {"score": score})
        for image, own in enumerate(frames)
        for box, label, score in zip(own.boxes, own.classes, own.scores, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCOeval(coco_of(truth, 8), coco_of(found, 8), "bbox")
        reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = coco_scores(frames, ("a", "b"))
    sizes = [-1 if isinstance(score, str) else score for score in ours["per_size"].values()]
    assert [ours["map"], ours["map50"], ours["map75"], *sizes] == pytest.approx(reference.stats[:6], abs=1e-9)
    assert ours["precision_at_recall"]["b"] == pytest.approx(reference.eval["precision"][0, ::5, 1, 0, -1], abs=1e-4)


def test_scoring_takes_a_few_bytes_for_a_detection_however_many_classes_there_are():
    rng = np.random.RandomState(0)
    frames = [frame(rng, 1, 100, 300) for _ in range(300)]
    assert peak(lambda: coco_scores(frames, tuple(map(str, range(300))))) < 150 * 300 * 100
    assert coco_scores([], ("a",))["map"] is None


@pytest.mark.parametrize("thresholds", [None, (0.3, 0.5)])
def test_boxes_matched_a_few_at_a_time_get_the_same_anchors(monkeypatch, thresholds):
    rng, anchors = np.random.RandomState(0), anchor_boxes(((8, 16.0, 16.0), (16, 40.0, 30.0)), 96, 96)
    arguments = boxes(rng, 23, 8), rng.randint(-1, 3, 23).astype(np.int32), anchors, 5, thresholds
    together = matching.match_rows(*arguments)
    monkeypatch.setattr(matching, "_MOST_PAIRS", 4 * len(anchors))
    tf.nest.map_structure(np.testing.assert_array_equal, matching.match_rows(*arguments), together)
    assert {-2, -1, 0, 1, 2} == set(together[0].numpy())


@given(st.integers(1, 12), st.integers(0, 300), st.integers(0, 99))
def test_confusions_add_up_to_the_dense_matrix(classes, count, seed):
    rng, confusion, expected = np.random.RandomState(seed), Confusion(classes), np.zeros((classes, classes), int)
    for _ in range(2):
        truth, said = rng.randint(-1, classes, count), rng.randint(classes, size=count)
        confusion.add(truth, said)
        np.add.at(expected, (truth[truth >= 0], said[truth >= 0]), 1)
    assert confusion.scores() == {"confusion_matrix": expected.tolist()}
    np.testing.assert_equal(confusion.totals(), (expected.diagonal(), expected.sum(0), expected.sum(1)))


def test_many_classes_list_their_commonest_mistakes_in_place_of_a_matrix():
    rng, confusion = np.random.RandomState(0), Confusion(2000)
    confusion.add(rng.randint(2000, size=50_000), rng.randint(2000, size=50_000))
    confusion.add(np.repeat([7, 8], 100), np.repeat([1999, 8], 100))
    assert confusion.scores()["confusions"][0] == [7, 1999, 100] and len(json.dumps(confusion.scores())) < 100 * 2000


def test_a_masks_classes_are_counted_without_what_is_ignored_or_unknown():
    mask = np.random.RandomState(0).randint(-3, 305, (90, 90, 1)).astype(np.int32)
    example = Example(images={}, range=(0, 1), class_names=tuple(map(str, range(300)))).replace(mask=mask)
    np.testing.assert_equal(Mask().class_counts(example).numpy(), np.bincount(mask[mask >= 0])[:300])


def test_transparency_and_conversions_take_little_more_than_the_image():
    pixels = np.random.RandomState(0).randint(0, 256, (2000, 2000, 4), np.uint8)
    content, deep = png(pixels), pixels[..., :3].astype(np.uint16) * 257
    expected = Image.alpha_composite(Image.new("RGBA", (2000, 2000), "white"), Image.fromarray(pixels))
    assert np.abs(images.decode(content) - np.asarray(expected, np.int16)[..., :3]).max() <= 1
    assert peak(lambda: images.decode(content)) < 2.5 * pixels.nbytes
    assert peak(lambda: images.conform(deep, 1, "uint8")) < 2 * deep.nbytes


@pytest.mark.parametrize("bands", [2, 3, 4])
def test_a_16_bit_png_is_read_as_tensorflow_reads_it_but_without_it(monkeypatch, bands):
    content = imagecodecs.png_encode(np.random.RandomState(0).randint(0, 2**16, (5, 7, bands), np.uint16))
    expected = tf.io.decode_png(content, dtype=tf.uint16).numpy()
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # any op would keep a cluster from forming
    np.testing.assert_array_equal(images.decode(content, channels=bands), expected)
