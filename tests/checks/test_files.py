import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from framework.core.lazy import tf
from framework.io.images import decode
from framework.sources import ImageFolder
from framework.testing import assert_source_contract
from tests.support import CLASSIFIER, building, data, read, stage


def test_every_bad_file_is_named_in_one_pass(cli):
    overrides = data.voc([[("cat", 10, 10, 60, 60)]] * 4)
    data.write("data/JPEGImages/0.png", data.encoded(data.noise(100, 100), "JPEG")[:-400])
    data.write("data/JPEGImages/1.png", b"")
    Path("data/JPEGImages/2.png").unlink()
    result = cli(f"check {overrides} --json", 3)
    named = {(found["code"], Path(found["record"]).stem) for found in result.json["findings"]}
    assert named == {("image_corrupt", "0"), ("image_corrupt", "1"), ("image_missing", "2")}
    assert "validate.image_missing.action=drop" in result.err
    cli(f"train {overrides} hydra.run.dir=run", 3)
    assert read("run/check.json")["findings"] == result.json["findings"] and not Path("run/steps.jsonl").exists()


def test_labels_are_checked_where_images_are_missing():
    overrides = data.voc([[("cat", 10, 10, 120, 60)]])
    Path("data/JPEGImages/0.png").unlink()
    assert [code for code, _, _ in building.found(overrides)[0]] == ["image_missing", "box_outside_image"]


def test_images_are_read_by_content_and_conversions_counted():
    pixels = data.noise()
    for kind in ("PNG", "TIFF", "WEBP", "GIF", "JPEG", "BMP"):
        data.write(f"data/a/{kind}.jpg", data.encoded(pixels, kind))
    for mode, kind in {"L": "PNG", "LA": "PNG", "RGBA": "PNG", "CMYK": "JPEG"}.items():
        Image.fromarray(data.noise()).convert(mode).save(data.write(f"data/b/{mode}.jpg", b""), kind)
    resolved = building.resolved("data=image_folder data.root=data")
    for record, name in enumerate(resolved.index.names):
        assert np.array_equal(resolved.index.read(record)[0], Image.open(f"data/{name}").convert("RGB")), name
    assert all(f"1 {mode}" in resolved.describe() for mode in ("L", "LA", "RGBA", "CMYK"))
    assert_source_contract(ImageFolder(root="data"))


def test_depth_is_kept_and_an_underused_range_named():
    for name in "ab":
        data.write(
            f"data/{name}/0.png",
            data.encoded(np.append(data.noise().ravel()[:255], 4095).astype(np.uint16).reshape(16, 16)),
        )
    found, messages = building.found("data=image_folder data.root=data")
    assert found == [("range_underused", "error", None)] and "data.range=[0,4095]" in messages
    pipeline = building.pipeline("data=image_folder data.root=data data.range=[0,4095] augment=none")
    assert pipeline.batch(1)["image"].max() == pytest.approx(1)


def test_exif_is_turned_as_viewers_do():
    overrides = data.voc([[("cat", 10, 110, 60, 190)]], size=(200, 100))
    exif = Image.Exif()
    exif[0x0112] = 6
    path = data.write("data/JPEGImages/0.png", data.encoded(data.noise(100, 200), "JPEG", exif=exif))
    assert building.found(overrides)[0] == [("exif_rotated", "fix", "JPEGImages/0.png")]
    seen = building.pipeline(overrides).trace(0)[0][0].example.images["image"]
    assert np.array_equal(seen, ImageOps.exif_transpose(Image.open(path)))


def test_every_sample_format_gives_what_a_viewer_shows(shared):
    compared = 0
    for path in (shared / "image_formats").rglob("*"):
        try:
            shown = ImageOps.exif_transpose(Image.open(path))
        except OSError:
            continue
        pixels = decode(path.read_bytes())
        pixels = pixels / 257 if pixels.dtype == np.uint16 else pixels
        if shown.mode.startswith("I"):
            expected = np.asarray(shown)[..., None] / 257
        else:
            expected = np.asarray(Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown.convert("RGBA")))[
                ..., :3
            ]
        assert np.abs(pixels.astype(float) - expected).max() <= 2, path
        data.write(f"data/{compared % 2}/{compared}.png", path.read_bytes())
        compared += 1
    assert compared > 100
    assert_source_contract(ImageFolder(root="data"), compared)


@pytest.mark.parametrize(
    ("scale", "declared", "code"), [(1, "[0,255]", "range_underused"), (255, "[0,1]", "range_exceeded")]
)
def test_a_wrongly_declared_range_is_refused_with_the_right_one(scale, declared, code):
    overrides = data.hdf5("a.h5", {"x": data.floats(10, 8, 8) * scale, "y": np.arange(10) % 2})
    found, messages = building.found(f"{overrides} data.range={declared}")
    assert found == [(code, "error", None)] and f"data.range=[0,{scale}]" in messages


@pytest.mark.parametrize(("function", "harm"), [("clip_to_one", "collapses"), ("whiten", "saturates|collapses")])
def test_the_dry_run_catches_a_stage_that_ruins_the_image(cli, function, harm):
    result = cli(f"train {CLASSIFIER} {data.folders()} {stage(function)} hydra.run.dir=run", 3)
    assert any(f"augment.mine {word}" in result.err for word in harm.split("|"))
    assert read("run/check.json")["findings"][0]["code"] == "stage_collapse" and not Path("run/steps.jsonl").exists()


@pytest.mark.parametrize(("function", "message"), [("stateful", "stateful random op"), ("fail", "my own mistake")])
def test_a_stage_that_cannot_be_repeated_or_built_is_refused(cli, function, message):
    assert message in cli(f"check {CLASSIFIER} {data.folders()} {stage(function)}", 2).err


def test_the_scan_is_cached_and_notices_a_change_of_the_same_size_and_time(monkeypatch):
    overrides = data.folders()
    assert building.found(overrides)[0] == []
    with monkeypatch.context() as patch:
        patch.setattr("framework.io.images.decode", lambda *_: pytest.fail("decoded again"))
        building.found(overrides)
    path = Path("data/a/0.png")
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert building.found(overrides)[0] == [("image_corrupt", "error", "a/0.png")]


def test_our_jpeg_pixels_are_tensorflows():
    content = data.encoded(data.noise(33, 47), "JPEG")
    assert np.array_equal(decode(content), tf.io.decode_jpeg(content, dct_method="INTEGER_ACCURATE"))
