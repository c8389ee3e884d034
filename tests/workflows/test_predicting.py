"""Predictions for videos, from Python, at the best thresholds, and under COCO's ids."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from framework import api, sources
from framework.core.errors import RecordError
from framework.io.video import read_frames
from framework.runs.checkpoints import Checkpoint
from framework.workflows.prediction.image_ids import image_ids
from tests.support import data, read
from tests.support.layouts import coco, each, lay_out

GREYS = 20, 90, 160, 230


def film(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 5)
        stream.width, stream.height = 48, 32
        for grey in GREYS:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 48, 3), grey, np.uint8))))
        container.mux(stream.encode())
    return Path(path)


def test_a_video_and_an_animation_give_each_frame_with_its_time():
    first, *rest = (Image.new("L", (48, 32), grey) for grey in GREYS)
    first.save("a.gif", save_all=True, append_images=rest, duration=200)
    for path in (film("a.mp4"), Path("a.gif")):
        frames = list(read_frames(path))
        np.testing.assert_allclose([frame.pixels.mean() for frame in frames], GREYS, atol=2)
        np.testing.assert_allclose([frame.time for frame in frames], [0, 0.2, 0.4, 0.6])


def test_a_playlist_is_no_video():
    film("a.mp4")
    with pytest.raises(RecordError, match="cannot be played"):
        list(read_frames(data.write("list.mp4", "ffconcat version 1.0\nfile a.mp4\n")))


def test_predict_draws_a_video_and_skips_a_broken_one(cli, copy_of):
    copy_of("classification")
    data.write("clips/broken.mp4", b"not a film")
    film("clips/a.mp4")
    result = cli("predict run clips --out out --json")
    assert [(entry["frame"], entry["time"]) for entry in result.json] == [(0, 0), (1, 0.2), (2, 0.4), (3, 0.6)]
    drawn = list(read_frames(Path("out/drawn/a.mp4")))
    assert "skipped clips/broken.mp4" in result.err and [frame.time for frame in drawn] == [0, 0.2, 0.4, 0.6]
    assert drawn[0].pixels.mean() < drawn[3].pixels.mean() - 100
    assert "found for boxes" in cli("predict run clips --min-score best", 2).err


def test_python_gets_what_the_commands_give(cli, copy_of):
    run, pixels = api.open_run(copy_of("classification")), data.picture("a.png", 8, 8)
    from_path, from_array = run.predict(["a.png", pixels])
    assert [from_path] == cli("predict run a.png --json").json and from_array == from_path | {"image": "1"}
    logits = run.keras_model()(pixels[None] / 127.5 - 1).numpy()[0]
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(), [*from_path["probabilities"].values()], 1e-3)
    assert run.evaluate()["accuracy"] == run.metrics["accuracy"] and "accuracy" in run._repr_html_()
    for wrong, words in (([7], "type int"), ([pixels / 255], "float64"), ([pixels[..., :2]], "shape"), (["x"], "x")):
        with pytest.raises(api.InterlockError, match=words):
            run.predict(wrong)


@pytest.mark.slow
def test_python_resumes_and_exports(copy_of):
    fork = api.open_run(copy_of("classification")).resume("train.steps=7")
    assert fork.steps.last_step() == 7 and fork.export("saved_model", "model")["difference"]["probability"] < 1e-4
    with pytest.raises(api.InterlockError, match="Did you mean onnx"):
        fork.export("onx", "other")


def test_each_class_can_have_its_own_best_threshold(cli, copy_of):
    path = copy_of("detection") / "checkpoints/best.npz"
    data.picture("a.png", 128, 224)
    (everything,) = cli("predict run a.png --min-score 0.01 --json").json
    best, wanted = Checkpoint.load(path), everything["classes"][0]
    cut = float(np.median([s for s, c in zip(everything["scores"], everything["classes"], strict=True) if c == wanted]))
    for name, scores in best.notes["metrics"]["per_class"].items():
        scores["threshold"] = cut if name == wanted else 0.9
    best.save(path)
    (found,) = cli("predict run a.png --min-score best --json --out out").json
    assert set(found["classes"]) == {wanted} and min(found["scores"]) >= cut
    assert {one["image_id"] for one in read("out/coco.json")} == {"a"}
    assert "add --min-score best" in cli("predict run a.png --no-draw").err


def test_results_take_the_annotations_own_ids_and_never_share_one():
    document = coco()
    for image in document["images"]:
        image["id"] += 100
    source = sources.Coco(root=str(lay_out(each("{}.png") | {"a.json": json.dumps(document)})))
    names = ["data/3.png", "other/103.png", "other/7.png", "a/x.png", "b/x.jpg"]
    entries = [{"image": name} for name in names] + [{"image": "v.mp4", "frame": frame} for frame in (0, 1)]
    assert image_ids(entries, source) == [103, "other/103.png", 7, "a/x.png", "b/x.jpg", "v.mp4#0", "v.mp4#1"]
