"""Exports: their cards and scripts, and their scores beside the checkpoint's."""

import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from framework import api
from framework.core.lazy import tf
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.image_to_image.predictions import MaskPredictions
from framework.workflows.export import formats, scoring
from framework.workflows.export.runtimes import Export, open_export
from framework.workflows.export.samples import training_samples
from framework.workflows.export.script import script_for
from framework.workflows.prediction.predict import open_inference
from tests.support import DEMO, DETECTOR, data, slow
from tests.tasks.test_detr import write_checkpoint

WITHOUT_INTERLOCK = (
    "import runpy, sys; sys.modules['framework'] = None; runpy.run_path(sys.argv.pop(1), None, '__main__')"
)
FILES = {"saved_model": "model", "onnx": "model.onnx", "tflite": "model.tflite"}


def by_script(document, *files):
    return runpy.run_path(document["script"])["predict"](*files)


def assert_same_entry(found, expected):
    """Of a script and of `predict`."""
    if "boxes" in expected:
        assert sorted(found["classes"]) == sorted(expected["classes"]) != []  # near ties may swap
        np.testing.assert_allclose(np.sort(found["boxes"], 0), np.sort(expected["boxes"], 0), atol=0.05)
    else:
        key = "shares" if "shares" in expected else "probabilities"
        assert found[key] == pytest.approx(expected[key], abs=2e-3) and found.get("class") == expected.get("class")


@pytest.mark.parametrize("task", ["classification", slow("detection"), slow("segmentation")])
def test_every_format_scores_as_its_checkpoint_and_its_script_equals_predict(cli, copy_of, task):
    if task == "detection":  # long enough to find something
        cli(f"train {DETECTOR} {DEMO} train.steps=30 hydra.run.dir=run")
    else:
        copy_of(task)
    run, least = api.open_run("run"), 0.015 if task == "detection" else None
    notes = run.best().notes
    photos = [f"{number}.png" for number in range(len(notes["inputs"]))]
    for photo, picture in zip(photos, training_samples(run, open_inference(run), 1, True)[0][0], strict=True):
        Image.fromarray(picture).save(photo)
    (expected,) = run.predict([photos], least)
    loaded = {}
    for kind, out in FILES.items():
        document = run.export(kind, out, min_score=least)
        assert max(document["difference"].values()) < 2e-3
        assert_same_entry(by_script(document, *photos), expected)
        loaded[kind] = open_export(Path(out))
        card = loaded[kind].card
        assert card["classes"] == notes["problem"]["class_names"] and card["run"]["step"] == notes["step"]
        assert card["thresholds"] == (dict.fromkeys(card["classes"], pytest.approx(least)) if least else {})

    quantised = cli("export run --format tflite --int8 --out int8.tflite")
    assert f"With int8, {run.manifest['metric']} goes from" in quantised.out
    rounded = [one for one in tf.lite.Interpreter("int8.tflite").get_tensor_details() if one["dtype"] == np.int8]
    assert any(len(one["shape"]) == 4 for one in rounded)
    assert task != "detection" or all(len(one["shape"]) == 4 for one in rounded)  # and so no box is rounded
    assert "exists already" in cli("export run --format tflite --out int8.tflite", 2).err

    scored = {"classification": "saved_model", "detection": "onnx", "segmentation": "tflite"}[task]
    scores = run.evaluate("eval.split=train", export=FILES[scored])
    exported, metric = scores["export"], "map50" if task == "detection" else run.manifest["metric"]
    assert exported["scores"][metric] == pytest.approx(scores[metric], abs=1e-3) and scores[metric] > 0
    assert (exported["format"], exported["same_weights"]) == (scored, True) and exported["milliseconds"] > 0

    # TF Serving's rows and its batching both cut every output along its first axis.
    batch = {name: np.stack([data.noise(37, 53) for _ in range(5)]) for name in card["inputs"]}
    served, found = (loaded[kind].run(**batch) for kind in ("saved_model", "onnx"))
    assert {len(rows) for rows in served.values()} == {5}
    assert served.pop("class_names").numpy().astype(str).tolist() == [found.pop("class_names").tolist()] * 5
    assert {name: rows.shape for name, rows in found.items()} == {name: rows.shape for name, rows in served.items()}

    command = [sys.executable, "-c", WITHOUT_INTERLOCK, "model.onnx.py", *photos]
    assert_same_entry(json.loads(subprocess.run(command, check=True, capture_output=True).stdout), expected)


def test_an_export_is_scored_by_its_own_answers_and_other_weights_are_named(cli, copy_of, monkeypatch):
    run = api.open_run(copy_of("classification"))
    names = run.best().notes["problem"]["class_names"]
    outputs = {"probabilities": np.eye(len(names), dtype=np.float32)[:1], "class_names": np.array(names)}
    origin = scoring.origin_of(run) | {"weights_digest": "other", "name": "older", "step": 3}
    constant = Export("onnx", {"run": origin, "scale": None}, lambda image: outputs)
    monkeypatch.setattr(scoring, "open_export", lambda _: constant)
    said = cli("evaluate run --export old.onnx eval.split=train --out out")
    assert "old.onnx is from another run or checkpoint: step 3 of older" in said.out and "ms for an image" in said.out
    scores = json.loads(Path("out/scores.json").read_text())
    assert scores["export"]["scores"]["accuracy"] == scores["per_class"][names[0]]["count"] / scores["records"]

    for change, status, message in [
        ({"probabilities": outputs["probabilities"] * np.nan}, 4, "is not finite"),
        ({"numbers": outputs["probabilities"]}, 2, "it yields probabilities, numbers"),
        ({"class_names": np.array(names[::-1])}, 2, "classes of its own"),
    ]:
        outputs |= change
        assert message in cli("evaluate run --export old.onnx", status).err
    origin["records_digest"] = "other"
    assert "so it may have seen these" in cli("evaluate run --export old.onnx", 2).err


def test_a_published_model_has_a_name_but_no_records(cli):
    write_checkpoint()
    assert "comes without its training data" in cli("export tiny --format tflite --int8 --out model", 3).err
    origin = scoring.origin_of(api.open_run("tiny"))
    assert Path(origin["name"]).name == "tiny" and origin["records_digest"] is None


def test_what_is_no_export_is_refused():
    Path("folder").mkdir()
    for path, message in {
        "gone": "does not exist",
        "folder": "does not load",
        data.write("a", "b"): "not load",
    }.items():
        with pytest.raises(api.InterlockError, match=message):
            open_export(Path(path))


def test_an_export_that_differs_is_not_kept(cli, copy_of, monkeypatch):
    copy_of("classification")
    monkeypatch.setattr(ClassPredictions, "differences", lambda *_: {"first": 0.0, "second": np.nan})
    assert "they differ by nan in second, where 0.01" in cli("export run --format tflite --out model", 5).err
    assert [path.name for path in Path().iterdir()] == ["run"]
    data.write("model.tflite.py", "mine")
    assert "model.tflite.py would be lost" in cli("export run --format tflite --out model", 2).err


def test_an_op_that_tflite_lacks_is_refused_with_advice():
    serve = tf.function(lambda image: {"numbers": tf.linalg.det(image)}, [tf.TensorSpec([1, 3, 3], name="image")])
    with pytest.raises(api.InterlockError, match="TFLite cannot express"):
        formats.write_tflite(serve, {}, Path("model.tflite"), [])


def test_a_mask_is_resized_in_valid_onnx_exactly_as_tensorflow_does_it():
    import onnxruntime
    from onnx.reference import ReferenceEvaluator

    specs = [tf.TensorSpec([None, None, 1], tf.int32, "plane"), tf.TensorSpec([2], tf.int32, "size")]
    serve = tf.function(lambda plane, size: {"mask": MaskPredictions.resized(None, plane, size)}, specs)
    formats.write_onnx(serve, {}, Path("model.onnx"))
    runtimes = onnxruntime.InferenceSession("model.onnx"), ReferenceEvaluator("model.onnx")
    for before, size in np.random.RandomState(0).randint(1, 300, (100, 2, 2), np.int32):
        plane = np.arange(before.prod(), dtype=np.int32).reshape(*before, 1)
        found = [serve(plane, size)["mask"], *(one.run(None, {"plane": plane, "size": size})[0] for one in runtimes)]
        assert all(np.array_equal(mask, tf.image.resize(plane, size, "nearest")) for mask in found)


def script_around(outputs, stands_for=(0, 255), places=(), **facts):
    """The script of a TFLite file that takes 10x20 pixels, and that yields these outputs and what it was given."""
    inputs = {"image": {"shape": [1, 10, 20, 3], "stands_for": stands_for}}
    card = {"inputs": inputs, "outputs": dict.fromkeys(outputs), "classes": ["a", "b"], "thresholds": {}} | facts
    inference = SimpleNamespace(predictions=SimpleNamespace(places=dict(places)), enlargement=2)
    script = script_for("tflite", Path("it's.tflite"), card | {"upright": True}, inference)
    given = []

    def run(image):
        given.append(image[0])
        return {name: np.array([rows]) for name, rows in outputs.items()}

    names = {"__name__": "script", "CARD": card, "HEIGHT": 10, "WIDTH": 20, "run": run}
    compile(script, "script", "exec")
    exec(script[: script.index("try:")] + script[script.index("def resized") :], names)
    return names["predict"], given


def test_a_script_resizes_as_tensorflow_does_and_answers_in_the_files_pixels():
    pixels = data.picture("photo.png", 30, 40)
    outputs = {"boxes": [[1.0, 1, 2, 2]] * 2, "scores": [0.6, 0.5], "classes": [0, 1], "keypoints": [[[1, 1, 0.5]]] * 2}
    predict, given = script_around(outputs, places={"keypoints": "xy-"}, thresholds={"a": 0.7, "b": 0.5})
    assert predict("photo.png") == {
        "boxes": [[2, 3, 4, 6]],
        "scores": [0.5],
        "classes": ["b"],
        "keypoints": [[[2, 3, 0.5]]],
    }
    np.testing.assert_allclose(given[0], tf.image.resize(pixels, (10, 20)), atol=0.51)
    assert script_around({"target": np.ones((20, 40, 1))})[0]("photo.png")["target"].shape == (60, 80, 1)
    assert script_around({"numbers": [1, 2]})[0]("photo.png") == {"numbers": {"a": 1, "b": 2}}
    tags = script_around({"probabilities": [0.6, 0.3]}, thresholds={"a": 0.7, "b": 0.2})[0]
    assert tags("photo.png")["labels"] == ["b"]


def test_a_script_takes_deep_files_only_for_a_model_that_knows_their_range():
    Image.fromarray(np.full((10, 20), 4095 // 3, np.uint16)).save("deep.png")
    with pytest.raises(ValueError, match="more than 8 bits"):
        script_around({"numbers": [1, 2]})[0]("deep.png")
    predict, given = script_around({"numbers": [1, 2]}, stands_for=(0, 4095))
    predict("deep.png")
    assert given[0].shape == (10, 20, 3) and (given[0] == 85).all()


def test_a_tflite_file_of_an_early_release_has_no_card():
    spec = tf.TensorSpec([1, 2, 3, 3], tf.uint8, "image")
    serve = tf.function(lambda image: {"sum": tf.reduce_sum(tf.cast(image, tf.float32), [1, 2])}, [spec])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([serve.get_concrete_function()], formats._module(serve))
    early = open_export(data.write("early.onnx", converter.convert()))
    assert (early.kind, early.card, early.size) == ("tflite", None, (2, 3))
