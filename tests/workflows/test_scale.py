"""Images of other sizes than a run knows: refused or scaled, and the same in `predict` and in every export."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from framework import api
from framework.config.composer import Composer
from framework.core.lazy import tf
from framework.engine.predict import tiling
from framework.engine.predict.predictor import Predictor
from framework.models import Ssd
from framework.models.detectors.postprocessing import PostProcessor
from framework.pipeline.framing import WholeFrame
from framework.runs.run import Run
from framework.tasks import Detection
from framework.tasks.detection.scoring import DetectionScorer, in_file_pixels
from framework.tasks.image_to_image.predictions import MaskPredictions
from framework.workflows.export.export import export
from framework.workflows.prediction.predict import open_inference
from tests.support import DETECTOR, building, data, slow
from tests.workflows.test_predicting import film

FRAME = 128, 224  # of the shared detector's data


def opened(folder, *overrides, scale=None):
    return open_inference(Run.open(folder), lambda config: Composer().amended(config, overrides), scale=scale)


def with_patchy_masks(inference):
    """A barely trained U-Net paints one class everywhere, which would hide any misplaced tile."""
    weights = np.random.RandomState(0).normal(0, 0.3, inference._state.weights.shape).astype(np.float32)
    inference._state = inference._state._replace(weights=weights)
    pixels = tf.constant(data.noise(32, 32).astype(np.float32))
    logits = inference.outputs(inference.normalised([pixels] * len(inference.inputs))[None])
    places = np.arange(len(weights), dtype=np.float32)
    bias = inference._network.weights.named(places)["predict/bias"].astype(int)
    weights[bias] -= np.median(logits, (0, 1, 2))
    return inference


def test_a_far_size_is_refused_before_anything_is_written(cli, copy_of):
    run = api.open_run(copy_of("detection"))
    data.picture("photos/a.png", 121, 229)
    for size in ((384, 672), (64, 112), (224, 128)):
        data.picture("photos/z.png", *size)
        error = cli("predict run photos --out out", 2).err
        assert f"z.png is {size[1]}x{size[0]}" in error and "--scale 1" in error and not Path("out").exists()
    assert "--scale" in cli(f"predict run {film('a.mp4')}", 2).err
    assert "--scale" in cli("export run --format tflite --size 600 900 --out model", 2).err
    assert "over the limit" in cli("predict run photos --scale 0.001", 2).err
    assert "cannot be 0" in cli("predict run photos --scale 0", 2).err
    with pytest.raises(api.InterlockError, match="scale=1"):
        run.predict([data.noise(384, 672)])


def test_a_scale_gives_the_same_boxes_in_the_larger_images_pixels(copy_of):
    run, pixels = api.open_run(copy_of("detection")), data.noise(*FRAME)
    smooth = np.asarray(Image.fromarray(pixels[:8, :14]).resize(FRAME[::-1], Image.Resampling.BILINEAR))
    (usual,) = run.predict([smooth], 0.001)
    (same,) = run.predict([smooth], 0.001, scale=1)
    (large,) = run.predict([smooth.repeat(3, 0).repeat(3, 1)], 0.001, scale=3)
    np.testing.assert_allclose(same["boxes"], usual["boxes"], atol=0.02)
    np.testing.assert_allclose(large["scores"][:5], usual["scores"][:5], rtol=0.02)
    assert (
        np.abs(np.array(usual["boxes"]) - np.array(large["boxes"][0]) / 3).max(1).min() < 0.5
        and np.max(large["boxes"]) > 2 * FRAME[1]
    )


def test_evaluate_asks_for_the_scale_of_other_data_and_then_sees_what_predict_sees(cli, copy_of, monkeypatch):
    run, seen = api.open_run(copy_of("detection")), {}
    other = data.voc([[("Green", 20, 10, 60, 70)]] * 2, size=(333, 333))
    assert "--scale 1" in cli(f"evaluate run {other} eval.split=all", 2).err
    add = DetectionScorer.add

    def noting(scorer, record, prediction, example):
        index = scorer._index
        found = in_file_pixels(prediction, scorer._scales[record], index.sizes[record])
        seen[index.catalog.record(record).files[0]] = found
        add(scorer, record, prediction, example)

    monkeypatch.setattr(DetectionScorer, "add", noting)
    cli(f"evaluate run {other} eval.split=all task.min_score=0.001 --scale 0.7")
    for entry, found in zip(run.predict([*seen], 0.001, scale=0.7), seen.values(), strict=True):
        np.testing.assert_allclose(entry["scores"][:20], found["scores"][:20], rtol=1e-3)
        assert np.abs(found["boxes"] - entry["boxes"][0]).max(1).min() < 0.05
    assert len(seen) == 2


def test_the_cap_grows_with_a_scenes_area_and_is_said_when_reached(cli, copy_of):
    copy_of("detection")
    data.picture("scene.png", 3 * FRAME[0], 2 * FRAME[1])
    result = cli("predict run scene.png --scale 1 --min-score 0 --max-detections 7 --no-draw --json")
    assert len(result.json[0]["boxes"]) == 6 * 7 and "cap on detections was reached in 1 image" in result.err
    assert "cap on" not in cli("predict run scene.png --scale 1 --min-score 0.99 --no-draw").err
    assert "task.max_detections=1 holds recall down" in cli("evaluate run task.max_detections=1").err


def test_the_cap_fits_dense_images():
    crowd = [("cell", x, y, x + 4, y + 4) for x in range(1, 73, 6) for y in range(1, 73, 6)]
    task = building.resolved(f"{DETECTOR} {data.voc([crowd] * 4, size=(80, 80))} validate=none").plan.task
    assert task.max_detections == 300 and task.max_candidates(tf.zeros([32, 64, 3])) == 3000


def test_voting_in_a_crowd_hears_every_overlapping_candidate(monkeypatch):
    rng = np.random.RandomState(0)
    corners = np.tile(np.mgrid[0:400:20, 0:400:20].reshape(2, -1).T, (8, 1)) + rng.uniform(0, 2, (3200, 2))
    boxes, scores = np.float32(np.hstack([corners, corners + 14])), np.float32(rng.uniform(0.1, 1, 3200))
    monkeypatch.setattr(Detection, "_candidates", lambda *_: (boxes, scores, np.zeros(3200, int)))
    models = [Ssd(postprocessor=PostProcessor(box_voting=flag)) for flag in (False, True)]
    plain, voted = (
        Detection(model=model, max_detections=400).predict(None, tf.zeros([400, 400, 3]))["boxes"].numpy()
        for model in models
    )
    sized = [np.hstack([rows[:, :2], rows[:, 2:] - rows[:, :2]]).tolist() for rows in (plain, boxes)]
    weights = (coco_mask.iou(*sized, [0] * 3200) - 0.5).clip(0) * scores
    np.testing.assert_allclose(voted, weights @ boxes / weights.sum(1, keepdims=True), atol=0.01)


@given(st.integers(1, 300), st.integers(1, 300))
def test_tiles_cover_a_frame_once_and_keep_their_margins(height, width):
    grid, frame = tiling.Tiling(64, 16, 96, 16), np.arange(height * width, dtype=np.int32).reshape(height, width, 1)
    down, across = grid.axis(height), grid.axis(width)
    tiles = tiling.cut(tf.constant(frame), down, across)
    assert np.array_equal(MaskPredictions(None).join({"mask": tiles}, down, across)["mask"], frame)
    for tile, pixels in zip((tile for row in grid.rows(height, width) for tile in row), tiles, strict=True):
        assert np.array_equal(pixels, frame[tile.start[1] : tile.end[1], tile.start[0] : tile.end[0]])
        assert (tile.start <= np.maximum(tile.low - 16, 0)).all() and (tile.low < [width, height]).all()
        assert (tile.end >= np.minimum(tile.high + 16, [width, height])).all()


@pytest.mark.parametrize(("task", "scale"), [slow("segmentation", "fit"), slow("detection", 1.5)])
def test_an_onnx_file_equals_predict_when_padded_and_tiled(trained, monkeypatch, task, scale):
    monkeypatch.setattr(tiling, "_LONGEST", 64)
    if task == "detection":
        inference = opened(trained(task), "task.min_score=0", scale=scale)
    else:
        inference = with_patchy_masks(opened(trained(task), scale=scale))
    export(Run.open(trained(task)), inference, "onnx", Path("model.onnx"))
    session, predictor = onnxruntime.InferenceSession("model.onnx"), Predictor(inference)
    names = [output.name for output in session.get_outputs()]
    for size in ((37, 53), (1251, 1301) if task == "detection" else (521, 403)):
        pictures = [data.noise(*size) for _ in inference.inputs]
        feed = {given.name: picture[None] for given, picture in zip(session.get_inputs(), pictures, strict=True)}
        found = {name: rows[0] for name, rows in zip(names, session.run(None, feed), strict=True)}
        expected = predictor(*(levels.conformed(one) for levels, one in zip(inference.levels, pictures, strict=True)))
        if task == "detection":
            assert (found["scores"] > 0).sum() == pytest.approx(len(expected["scores"]), rel=0.02)
            np.testing.assert_allclose(
                found["scores"][: len(expected["scores"])][:50], expected["scores"][:50], atol=1e-4
            )
        else:
            assert found["mask"].shape == (*size, 1) and (found["mask"] != expected["mask"]).mean() < 1e-3
            assert 0.02 < expected["mask"].mean() < 0.98


@pytest.mark.slow
def test_a_tflite_file_goes_in_tiles_too(trained, monkeypatch):
    monkeypatch.setattr(tiling, "_LONGEST", 64)
    for task, size in (("segmentation", (75, 421)), ("detection", (141, 901))):
        inference = opened(trained(task), scale=1)
        assert size[1] * inference.plan.input.scale > inference.tiling.longest
        assert (
            max(export(Run.open(trained(task)), inference, "tflite", Path(task), size=size)["difference"].values())
            < 2e-3
        )


@pytest.mark.slow
def test_the_check_of_an_export_catches_padding_that_goes_wrong(trained, monkeypatch):
    monkeypatch.setattr(WholeFrame, "padded", lambda frame, shown: -(-shown // 32) * 32)
    folder = trained("segmentation")
    with pytest.raises(api.InterlockError, match="was not kept"):
        export(Run.open(folder), with_patchy_masks(opened(folder)), "onnx", Path("model.onnx"))
    assert not Path("model.onnx").exists()
