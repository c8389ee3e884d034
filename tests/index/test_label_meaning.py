"""A label means the same in every reader, in a subset of the data, and after a conversion."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.errors import DataError
from framework.core.example import IGNORE
from framework.core.shell import override
from framework.index.labels.classes import Classes
from framework.runs.migration import migrate
from framework.sources import Contents, Source
from tests.support import CLASSIFIER, building, data, read
from tests.support.layouts import PHOTO, each, lay_out, voc

_LABELS = st.lists(st.integers(0, 12) | st.sampled_from(["unknown", "01", "00", "1.5", "2a"]), min_size=1, unique=True)


def classes_of(labels, listed=(), **settings):
    return Classes.of(Source(**settings), Contents("classification", classes=listed), dict.fromkeys(labels, 1))


def meanings(classes, labels):
    return [None if (number := classes.number_of(label)) == IGNORE else classes.names[number] for label in labels]


@given(_LABELS, st.data())
def test_a_number_is_its_own_name_in_training_and_in_any_subset(labels, draw):
    trained = classes_of(labels)
    assert meanings(trained, labels) == list(map(str, labels))
    assert len(set(trained.output_ids)) == len(labels)
    subset = draw.draw(st.lists(st.sampled_from(labels), min_size=1, unique=True))
    assert meanings(classes_of(subset, classes=trained.names), subset) == list(map(str, subset))


@pytest.mark.parametrize(
    ("labels", "listed", "stated", "expected"),
    [
        ([0, 1], (), ("cat", "dog"), ["cat", "dog"]),
        ([0, 2], (), ("cat", "dog", "747"), ["cat", "747"]),
        ([1, 3], (), ("3", "2", "1"), ["1", "3"]),
        ([1, 2], (), ("1.0", "1.5", "2.0"), ["1.0", "2.0"]),
        ([1, 2], (), ("unknown", "2", "1"), ["1", "2"]),
        ([0, 2], (), ("0", "1", "unknown"), ["0", None]),
        ([0, 1], ("dog", "emu"), ("cat", "dog", "emu"), ["dog", "emu"]),
        ([0, 1], ("dog", "emu"), ("Hund", "Vogel"), ["Hund", "Vogel"]),
        ([0, 1], ("1", "0"), "auto", ["1", "0"]),
        ([10, 20], ("10", "20"), "auto", ["10", "20"]),
    ],
)
def test_a_number_is_a_name_or_a_place_as_the_lists_say(labels, listed, stated, expected):
    assert meanings(classes_of(labels, listed, classes=stated), labels) == expected


@pytest.mark.parametrize(
    ("recipe", "header", "row"),
    [
        ("classifier", "label", "{}"),
        ("multilabel", "tags", "{0}|{0}"),
        ("ssd_mobilenet_small", "xmin,ymin,xmax,ymax,label", "2,2,20,20,{}"),
    ],
)
def test_numbers_beside_a_word_in_a_table(recipe, header, row):
    cells = ["1", "2.0", "3", "unknown"] * 3
    rows = "".join(f"{number}.png,{row.format(cell)}\n" for number, cell in enumerate(cells))
    lay_out(each("{}.png", numbers=range(12)) | {"labels.csv": f"file,{header}\n{rows}"})
    for stated in ("", "data.classes=[3,unknown,1,2]"):
        index = building.index(f"+recipe={recipe} data=csv data.root=data validate=none {stated}")
        assert [index.classes.names[number] for number in index.class_uses()[:, 1]] == ["1", "2", "3", "unknown"] * 3


def test_places_can_be_asked_for_and_are_what_a_stored_run_was_taught():
    np.savez("set.npz", x=data.floats(9, 8, 8, 3), y=np.arange(9) % 3)
    overrides = "+recipe=classifier data=numpy data.root=set.npz data.classes=[5,10,more]"
    assert "data.labels_by_position=true" in building.found(overrides)[1]
    assert building.index(f"{overrides} data.labels_by_position=true").labels[:3].tolist() == [0, 1, 2]
    assert migrate({"data": {"_target_": "framework.sources.Csv"}})["data"]["labels_by_position"] is True


_ODD_NAMES = ["+ve", "-ve", "'=x", "a/b: c?", "007", "1", "no", "Car", "car", "é, 'x'; \"y\""]


def named_labels(overrides):
    index = building.index(overrides)
    uses = index.mask_uses() if index.masks else index.class_uses()
    return sorted((index.read(record)[0].tobytes(), index.classes.names[number]) for record, number in uses.tolist())


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", "od_tfrecord", "image_folder", "paired_folders"])
def test_class_names_come_back_from_every_format(cli, name):
    count = len(_ODD_NAMES)
    if name == "image_folder":
        np.savez("set.npz", x=data.floats(2 * count, 8, 8, 3), y=np.array(_ODD_NAMES * 2))
        source = "data=numpy data.root=set.npz"
    elif name == "paired_folders":
        masks = each("masks/{}.png", lambda n: np.uint8((np.indices((24, 32))[1] // 8 + n) % count), range(count))
        lay_out(each("images/{}.png", numbers=range(count)) | masks)
        source = "data=paired_folders data.root=data"
    else:
        source = data.coco([(n + 1, [8, 8, 30, 30], 0) for n in range(count)], dict(enumerate(_ODD_NAMES, 1)))
    source += f" data.val_fraction=0 validate=none {override('data.classes', _ODD_NAMES)}"
    printed = cli(f"convert {source} --format {name} --out 'the (copy)' --json").json["overrides"]
    assert named_labels(f"{printed} validate=none") == named_labels(source)


@pytest.mark.parametrize(
    ("declared", "codec", "name"),
    [
        ("GB2312", "gbk", "汽车"),
        ("GB2312", "gbk", "猫"),  # its two bytes are valid UTF-8 too
        ("GB2312", "utf-8", "汽车"),
        ("Shift_JIS", "cp932", "自動車"),
        ("windows-1251", "cp1251", "кот"),
        ("utf-8", "cp1252", "vélo"),
    ],
)
def test_xml_is_read_in_the_encoding_that_it_declares(declared, codec, name):
    content = f'<?xml version="1.0" encoding="{declared}"?>{voc(name)}'.encode(codec)
    lay_out(each("{}.png") | each("{}.xml", voc(name)) | {"0.xml": content})
    assert building.index("data=voc data.root=data validate=none").classes.names == (name,)


def test_xml_that_is_not_in_its_encoding_is_named():
    content = b'<?xml version="1.0" encoding="GB2312"?>' + voc("\xff").encode("latin-1")
    lay_out(each("{}.png") | each("{}.xml", voc()) | {"0.xml": content})
    assert "declares the encoding GB2312" in building.found("data=voc data.root=data")[1]


def test_a_yolo_descriptions_path_wins_over_its_own_folder():
    for root, count in (("old", 2), ("new", 5)):
        images, labels = (f"{part}/train/{root}{{}}" for part in ("images", "labels"))
        lay_out(each(f"{images}.png", PHOTO, range(count)) | each(f"{labels}.txt", "0 .5 .5 .4 .4", range(count)), root)
    for path in (Path("new").resolve(), "../new"):
        data.write("old/data.yaml", f"path: {path}\ntrain: images/train\nnames: [cat]\n")
        assert len(building.index("data=yolo data.root=old/data.yaml validate=none")) == 5


@pytest.mark.parametrize("files", [("img.png", "label.png"), ("images/{}.png", "masks/a.png"), ("{}.png", "{}_gt.png")])
def test_a_folder_for_each_sample_is_not_a_class(cli, files):
    lay_out({f"s{n}/{file.format(n)}": PHOTO for n, file in itertools.product(range(4), files)})
    assert cli("check +recipe=classifier data=image_folder data.root=data --json", 3).findings("folder_per_sample")


def test_classes_about_masks_are_classes():
    lay_out(each("mask/mask_{}.png") | each("no_mask/no_mask_{}.png") | {"mask/a.png": PHOTO, "no_mask/a.png": PHOTO})
    assert building.found("+recipe=classifier data=image_folder data.root=data")[0] == []


@pytest.mark.parametrize(("recipe", "shape"), [("unet", (16, 16, 3)), ("regressor", (2,))])
def test_one_huge_target_is_named_by_the_scan(cli, recipe, shape):
    targets = data.floats(24, *shape)
    targets[7].flat[1] = 1e30
    np.savez("set.npz", x=data.floats(24, 16, 16, 3), y=targets)
    cli(f"check +recipe={recipe} data=numpy data.root=set.npz --out out", 3)
    found = [(one["code"], one["record"]) for one in read("out/check.json")["findings"] if one["action"] == "error"]
    assert found == [("target_outliers", "set.npz#7")]


def test_a_split_column_takes_the_words_that_folders_do():
    rows = "".join(f"{n}.png,{'ab'[n % 2]},{['trainset', 'testset'][n // 4]}\n" for n in range(8))
    lay_out(each("{}.png", numbers=range(8)) | {"labels.csv": f"file,label,part\n{rows}"})
    x, y = data.floats(8, 8, 8, 3), np.arange(8) % 2
    np.savez("set.npz", x_trainset=x[:4], y_trainset=y[:4], x_testset=x[4:], y_testset=y[4:])
    images = [{"id": n, "file_name": f"{n}.png", "split": ["trainset", "testset"][n // 4]} for n in range(8)]
    boxes = [{"image_id": n, "category_id": 1, "bbox": [2, 2, 9, 9]} for n in range(8)]
    document = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    lay_out(each("{}.png", numbers=range(8)) | {"labels.json": json.dumps(document)}, "coco")
    for source in ("data=csv data.root=data", "data=numpy data.root=set.npz", "data=coco data.root=coco"):
        assert len(building.index(f"{source} validate=none").indices("test")) == 4


def test_a_stored_config_that_shifted_its_labels_is_not_trained_or_scored_on():
    for number in range(4):
        data.picture(f"data/{number}.png")
    data.write("data/labels.csv", "image,label\n0.png,1\n1.png,2\n2.png,3\n3.png,unknown\n")
    with pytest.raises(DataError, match="the label 1 is taught as the class 2"):
        building.index(f"{CLASSIFIER} data=csv data.root=data data.labels_by_position=true")
