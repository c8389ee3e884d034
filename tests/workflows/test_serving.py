from pathlib import Path

import numpy as np
from PIL import Image

from framework import api
from framework.config.composer import Composer
from framework.core.lazy import tf
from framework.engine.predict.predictor import in_tiles
from framework.engine.predict.tiling import Tiling
from framework.runs.run import Run
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.image_to_image.predictions import MaskPredictions
from framework.workflows.prediction.predict import open_inference
from tests.support import DETECTOR, building, data, read


def test_predict_takes_folders_and_skips_what_it_cannot_read(cli, copy_of):
    copy_of("classification")
    for name, size in {"photos/a.png": (5, 900), "photos/a.jpg": (64, 64), "photos/more/b.png": (1, 1)}.items():
        data.picture(name, *size)
    data.write("photos/broken.png", b"")
    assert "skipped photos/broken.png" in cli("predict run photos --out out").err
    assert [entry["image"] for entry in read("out/predictions.json")] == [
        "photos/a.jpg",
        "photos/a.png",
        "photos/more/b.png",
    ]
    assert len([Image.open(path).size for path in Path("out/drawn").rglob("*.png")]) == 3
    cli("predict run nowhere", 3)


def test_tiles_find_each_object_once_and_stitch_masks():
    image, tiling = np.zeros((100, 130, 1)), Tiling(32, 8, 48, 8)
    corners = [(5, 5), (30, 30), (62, 95), (126, 31)]
    for x, y in corners:
        image[y, x] = 1

    def detect(views):
        points = np.argwhere(views[0][..., 0])[:, ::-1]
        return {"boxes": np.float32(np.hstack([points, points + 4])), "scores": np.ones(len(points))}

    assert (
        sorted(map(tuple, in_tiles(detect, BoxPredictions(None), [image], tiling)["boxes"][:, :2].tolist())) == corners
    )
    assert np.array_equal(
        in_tiles(lambda views: {"mask": views[0]}, MaskPredictions(None), [image], tiling)["mask"], image
    )


def test_letterbox_keeps_a_frames_shape_and_its_boxes():
    frames = data.voc([[("cat", 20, 10, 60, 70)]] * 4, size=(80, 80))
    config = building.plan(f"{DETECTOR} {frames} augment=none validate=none input.fit=letterbox").config()
    batch = next(iter(api.dataset(config)))
    image = batch["image"][0].numpy()
    np.testing.assert_allclose(batch["boxes"][0], [[8, 4, 24, 28]], atol=1e-4)
    assert image.shape == (32, 64, 3) and image[:, :32].std() > 0 and np.abs(image[:, 32:]).max() < 0.01


def test_boxes_found_in_a_letterbox_are_given_in_the_files_own_pixels(trained):
    def amend(config):
        return Composer().amended(config, ["input.fit=letterbox", "task.min_score=0"])

    inference = open_inference(Run.open(trained("detection")), amend)
    wide = np.full((64, 128, 3), 127.5, np.float32)  # it fills the model's input, and is as grey as the padding
    wide[:, :56] = data.noise(64, 56)
    padded, boxed = (inference([tf.constant(image)]) for image in (wide, wide[:, :64]))
    inside = padded["boxes"][:, 0] < 64
    boxed = inference.predictions.trim({name: values.numpy() for name, values in boxed.items()})
    np.testing.assert_allclose(boxed["scores"], padded["scores"][inside], rtol=1e-4)
    np.testing.assert_allclose(boxed["boxes"], np.minimum(padded["boxes"][inside], 64), atol=1e-3)
    assert 0 < np.max(boxed["boxes"]) <= 64 < np.max(padded["boxes"])
