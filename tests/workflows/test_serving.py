import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from framework import api
from framework.config.composer import Composer
from framework.core.lazy import tf
from framework.engine.predict.predictor import in_tiles
from framework.engine.predict.tiling import Tiling
from framework.runs.run import Run
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.image_to_image.predictions import MaskPredictions
from framework.workflows.export import export
from framework.workflows.prediction.predict import open_inference
from tests.support import DEMO, DETECTOR, building, data, read, slow

LOAD = """
import sys, numpy as np, tensorflow as tf
found = tf.saved_model.load("model").signatures["serving_default"](image=np.load("image.npy")[None])
assert "framework" not in sys.modules
np.savez("found.npz", boxes=found["boxes"][0], names=found["class_names"].numpy().astype(str))
"""


@pytest.mark.parametrize("task", ["classification", slow("detection"), slow("segmentation")])
def test_every_task_exports_to_every_format(cli, copy_of, task):
    if task == "detection":  # long enough to find something
        cli(f"train {DETECTOR} {DEMO} train.steps=30 hydra.run.dir=run")
    else:
        copy_of(task)
    for arguments in ("saved_model --out model", "onnx --out model.onnx", "tflite --out float.tflite"):
        assert max(cli(f"export run --format {arguments} --json").json["difference"].values()) < 2e-3
    assert max(cli("export run --format tflite --int8 --out int8.tflite --json").json["difference"].values()) < 0.3
    details = tf.lite.Interpreter("int8.tflite").get_tensor_details()
    assert any(tensor["dtype"] == np.int8 and len(tensor["shape"]) == 4 for tensor in details)
    assert "exists already" in cli("export run --format tflite --out float.tflite", 2).err
    session, signature = onnxruntime.InferenceSession("model.onnx"), tf.saved_model.load("model").signatures
    batch = {given.name: np.stack([data.noise(37, 53) for _ in range(3)]) for given in session.get_inputs()}
    expected = signature["serving_default"](**batch)
    found = dict(zip([output.name for output in session.get_outputs()], session.run(None, batch), strict=True))
    assert {name: values.shape for name, values in found.items()} == {n: v.shape for n, v in expected.items()}
    assert all(len(values) == 3 for name, values in found.items() if name != "class_names")
    if task == "detection":
        np.save("image.npy", data.picture("photo.png", 150, 301))
        subprocess.run([sys.executable, "-c", LOAD], check=True, capture_output=True)
        found, (expected,) = (
            np.load("found.npz"),
            cli("predict run photo.png --scale fit --min-score 0.011 --json").json,
        )
        np.testing.assert_allclose(found["boxes"][0], expected["boxes"][0], atol=0.05)
        assert found["names"].tolist() == ["Off", "Green", "Yellow", "Red"] and found["boxes"][:, 2].max() <= 301


def test_an_export_that_differs_is_not_kept(cli, copy_of, monkeypatch):
    copy_of("classification")
    monkeypatch.setattr(export, "write_saved_model", lambda *_: lambda _: {"probabilities": np.zeros(4)})
    cli("export run --format saved_model --out model", 5)
    monkeypatch.setattr(ClassPredictions, "differences", lambda *_: {"first": 0.0, "second": np.nan})
    cli("export run --format saved_model --out model", 5)
    assert not Path("model").exists()


def test_an_op_that_tflite_lacks_is_refused_with_advice():
    inference = SimpleNamespace(
        inputs=[SimpleNamespace(name="image", channels=3)],
        problem=SimpleNamespace(class_names=()),
        from_batch=lambda pictures: {"numbers": tf.linalg.det(tf.cast(pictures[0], tf.float32))},
    )
    with pytest.raises(api.InterlockError, match="TFLite cannot express"):
        export.write_tflite(inference, Path("model.tflite"), (3, 3), [])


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
