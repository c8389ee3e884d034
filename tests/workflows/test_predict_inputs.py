"""What `predict` makes of other depths and ranges, of broken videos, and of files in the way of its own."""

import os
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from framework import api
from framework.core.errors import RecordError
from framework.core.lazy import tf
from framework.index.pixels.image_specs import ImageSpec
from framework.io.video import read_frames
from framework.plan.levels import Levels
from framework.workflows.prediction.inputs import items_in
from tests.support import UNET, data, tiny

RAMP = np.linspace(0, 1, 256).reshape(16, 16, 1)
MODELS = {
    "8 bits": Levels(ImageSpec("image", "input", 1, "uint8"), (0, 255)),
    "digits": Levels(ImageSpec("image", "input", 1, "uint8"), (0, 16)),
    "12 bits": Levels(ImageSpec("image", "input", 1, "uint16"), (0, 4095), (2000, 4095)),
    "12 in 16": Levels(ImageSpec("image", "input", 1, "uint16"), (0, 65535), (2000, 4095)),
    "16 bits": Levels(ImageSpec("image", "input", 1, "uint16"), (0, 65535), (30000, 65535)),
    "fractions": Levels(ImageSpec("image", "input", 1, "float32"), (0, 1), (0.5, 1)),
    "floats": Levels(ImageSpec("image", "input", 1, "float32"), (0, 255)),
}
TOPS = {"8 bits": 255, "digits": 16, "12 bits": 4095, "12 in 16": 4095, "16 bits": 65535, "fractions": 1, "floats": 255}


def stored_for(name):
    return (RAMP * TOPS[name] + 1e-6).astype(MODELS[name].spec.dtype)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("stored", [name for name in MODELS if name != "digits"])
def test_pixels_are_converted_rightly_or_refused(model, stored):
    levels, pixels = MODELS[model], stored_for(stored)
    try:
        conformed = levels.conformed(pixels)
    except RecordError as error:
        assert model != stored and f"it is {pixels.dtype} from" in str(error)
        assert stored != "8 bits" or model in ("digits", "12 in 16")
    else:
        np.testing.assert_allclose(conformed / TOPS[model], RAMP, atol=0.005)
    stated = levels.conformed(pixels, (0, TOPS[stored]))
    np.testing.assert_allclose(stated / levels.range[1], RAMP, atol=0.04)


def test_a_folder_names_and_counts_what_has_another_range(cli, copy_of):
    run, pixels = api.open_run(copy_of("classification")), data.picture("new/8bit.png", 8, 8)
    for name, values in {"16bit": pixels * np.uint16(257), "12bit": pixels * np.uint16(16)}.items():
        tifffile.imwrite(f"new/{name}.tif", values)
    tifffile.imwrite("new/float.tif", np.float32(pixels / 255), photometric="rgb")
    tifffile.imwrite("new/nan.tif", np.full((8, 8), np.nan, np.float32))
    result = cli("predict run new --no-draw --json")
    deep, plain = result.json
    assert deep == plain | {"image": "new/16bit.tif"} and "skipped 3 of 5 files" in result.err
    assert all(f"skipped new/{name}.tif" in result.err for name in ("12bit", "float", "nan"))
    assert "--range LOW HIGH" in cli("predict run new/12bit.tif", 3).err
    assert cli("predict run new/12bit.tif --range 0 4080 --json").json == [plain | {"image": "new/12bit.tif"}]
    assert run.predict([pixels / 255], range=(0, 1)) == [plain | {"image": "0"}]
    with pytest.raises(api.InterlockError, match="holds nan"):
        run.predict([np.full((8, 8), np.nan)], range=(0, 1))


def test_an_export_takes_8_bit_pixels_as_predict_does(cli):
    x = np.random.RandomState(0).randint(0, 17, (24, 4, 4, 3), np.uint8)
    cli(f"train {tiny('linear', x)} data.range=[0,16] hydra.run.dir=run")
    run = api.open_run("run", trust=True)
    run.export("saved_model", "model")
    served = tf.saved_model.load("model").signatures["serving_default"](image=x)["probabilities"]
    np.testing.assert_allclose(served, [[*entry["probabilities"].values()] for entry in run.predict(x)], atol=1e-5)


def test_deep_targets_are_saved_in_their_own_units_and_score_as_in_evaluate(cli):
    x = np.random.RandomState(0).randint(0, 4096, (10, 11, 13, 1)).astype(np.uint16)
    np.savez("a.npz", x_train=x[:8], y_train=np.float32(x[:8] / 500), x_val=x[8:], y_val=np.float32(x[8:] / 500))
    cli(f"train {UNET} data=numpy data.root=a.npz data.range=[0,4095] augment=none hydra.run.dir=run")
    run = api.open_run("run")
    found = np.stack([np.load(entry["values"]) for entry in run.predict(x[8:], out="out")])
    assert run.evaluate()["mae"] == pytest.approx(np.abs(found - x[8:] / 500).mean(), rel=1e-5)
    with pytest.raises(api.InterlockError, match="dimmest image reached"):
        run.predict(x // 64)
    np.savez("bytes.npz", x_val=np.uint8(x // 16), y_val=np.float32(x / 500))
    assert (
        "cannot be scored: it is uint8"
        in cli("evaluate run data.root=bytes.npz validate.range_underused.action=warn", 3).err
    )


def recording(path, sound_seconds=0):
    with av.open(path, "w", options={"movflags": "faststart"} if path.endswith("mp4") else {}) as container:
        video = container.add_stream("mpeg4" if path.endswith("avi") else "libx264", 10)
        video.width = video.height = 64
        audio = container.add_stream("mp2", 32000, layout="mono") if sound_seconds else None
        for _ in range(20):
            container.mux(video.encode(av.VideoFrame.from_ndarray(data.noise(64, 64))))
        container.mux(video.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 32000 * sound_seconds), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 32000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return Path(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_video_that_is_cut_short_says_so(name):
    assert len(list(read_frames(recording(name, sound_seconds=4)))) == len(list(read_frames(recording(name)))) == 20
    os.truncate(name, Path(name).stat().st_size * 2 // 3)
    with pytest.raises(RecordError, match=r"cut short|cannot be played"):
        list(read_frames(Path(name)))


def test_masks_replace_only_earlier_masks(cli, copy_of):
    run = api.open_run(copy_of("segmentation"))
    size = run.best().notes["frame"]
    names = [spec["name"] for spec in run.best().notes["inputs"]]
    for name in names:
        data.picture(f"new/{name}/a.png", *size)
        data.picture(f"new/{name}/b.png", *size)
    mine = data.write("out/images/b.png", b"mine")
    assert "out/images/b.png would be lost" in cli("predict run new --out out", 2).err
    assert [path for path in Path("out").rglob("*") if path.is_file()] == [Path(mine)]
    assert cli("predict run new --out again --json").json == cli("predict run new --out again --json").json
    own = " ".join(["again/drawn/a.png"] * len(names))
    assert "one of the images to predict for" in cli(f"predict run {own} --scale 1 --out again", 2).err


def test_a_frame_in_the_way_is_found_ahead(cli, copy_of, monkeypatch):
    copy_of("classification")
    first, *rest = (Image.new("L", (8, 8), grey) for grey in (0, 99, 199))
    first.save("a.gif", save_all=True, append_images=rest)
    data.write("out/drawn/a.mp4", b"mine")
    assert "a.mp4 would be lost" in cli("predict run a.gif --out out", 2).err
    monkeypatch.setattr("framework.workflows.prediction.labeller.has_pyav", lambda: False)
    data.write("out/drawn/a/000002.png", b"mine")
    assert "000002.png would be lost" in cli("predict run a.gif --out out", 2).err
    assert not Path("out/drawn/a/000000.png").exists()


def test_no_two_inputs_share_an_output():
    for name in ("a.gif", "a.png", "A.jpg", "a/000000.png", "b.jpg", "b.png/c.png"):
        data.write(f"in/{name}", b"")
    names = [item.name.lower() for item in items_in([Path("in")], [MODELS["8 bits"].spec])]
    assert len(set(names)) == 6 and not {"a", "b"} & set(names)
