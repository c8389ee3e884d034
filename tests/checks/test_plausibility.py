"""Readings that parse, and that nobody could mean."""

import os

import pytest
from PIL import Image

from tests.support import building, data
from tests.support.layouts import PHOTO, coco, each, lay_out, voc


def test_no_label_left_to_teach_is_refused():
    lay_out(each("{}.png") | {"a.json": coco(iscrowd=1)})
    found, messages = building.found("data=coco data.root=data data.val_fraction=0")
    assert ("labels_absent", "error", None) in found and "crowds" in messages


def test_a_validation_split_without_labels_is_refused():
    files = (
        each("train/{}.png") | each("train/{}.xml", voc()) | each("val/{}.png") | each("val/{}.xml", "<annotation/>")
    )
    assert ("val_unlabelled", "error", None) in building.found(f"data=voc data.root={lay_out(files)}")[0]


def test_a_photo_that_was_labelled_before_exif_turned_it_is_refused():
    data.voc([[("cat", 60, 5, 95, 40)]] * 2, size=(50, 100))
    exif = Image.Exif()
    exif[0x0112] = 6
    for number in range(2):
        Image.fromarray(data.noise(50, 100)).save(f"data/JPEGImages/{number}.png", "JPEG", exif=exif)
    overrides = "data=voc data.root=data data.val_fraction=0"
    assert ("exif_labels_unturned", "error", "JPEGImages/0.png") in building.found(overrides)[0]
    assert "error" not in str(building.found(f"{overrides} validate.exif_rotated.action=ignore")[0])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["red car", "red\N{NO-BREAK SPACE}car", "Red car", "red car", "bus"], ("bus", "red car")),
        (["b", "B"], ("B", "b")),
        (["???", "${x}"], ("${x}", "???")),
    ],
)
def test_only_spellings_that_look_alike_are_merged_and_that_is_reported(labels, classes):
    table = "file,label\n" + "".join(f"{number}.png,{label}\n" for number, label in enumerate(labels))
    overrides = f"data=csv data.root={lay_out(each('{}.png', PHOTO, range(len(labels))) | {'a.csv': table})}"
    assert building.index(overrides).classes.names == classes
    assert ("label_spellings" in str(building.found(overrides)[0])) == (len(classes) < len(labels))


def test_a_class_folder_named_in_latin_1_is_text():
    data.folders()
    os.rename(b"data/a", b"data/caf\xe9")  # noqa: PTH104 (Path takes no bytes)
    assert building.index("data=image_folder data.root=data").classes.names == ("b", "café")


@pytest.mark.parametrize(("bounds", "status"), [("[0,1]", 3), ("[0,255]", 0)])
def test_a_model_that_rescales_needs_levels(cli, bounds, status, monkeypatch):
    layers = "keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(outputs)"
    data.write("rescaling.py", f"import keras\ndef net(shape, outputs):\n    return keras.Sequential([{layers}])")
    monkeypatch.syspath_prepend(".")
    model = f"model=custom model.fn=rescaling.net model.input_range={bounds}"
    result = cli(f"check +recipe=classifier augment=none {data.folders()} {model} --json", status)
    assert len(result.findings("model_rescales")) == (status == 3)
