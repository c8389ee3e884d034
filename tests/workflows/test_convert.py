import csv
import hashlib
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from framework.core.lazy import tf
from framework.workflows.convert import convert
from tests.support import building, data, slow

_CLEAN = [("cat", 10, 20.5, 60, 70), ("007", 5, 5, 30, 40)]
_FAULTY = [("cat", 80, 60, 20, 10), ("cat", 50, 50, 130, 90), ("no", 9, 9, 9, 30), ("no", 1, 2, 33, 44)]


def snapshot(root="data"):
    return {path: hashlib.md5(path.read_bytes()).digest() for path in Path(root).rglob("*") if path.is_file()}


def contents(overrides):
    """What training would get of each record, by its first image."""
    resolved = building.resolved(overrides)
    index, found = resolved.index, {}
    for record in index.indices("all").tolist():
        (image, *others), own, names = index.read(record), index.boxes_of(record), index.classes.names
        boxes = [(names[index.box_classes[n]], *index.boxes[n].round(2), index.objects.crowds[n]) for n in own]
        if index.masks:
            others[-1] = np.array([*names, None])[index.classes_in(others[-1])]
        label = names[index.labels[record]] if index.labels[record] >= 0 else None
        found[image.shape, image.tobytes()] = index.split_of(record), label, boxes, [one.tolist() for one in others]
    return found, {finding.code for finding in resolved.findings.all if finding.action != "warn"}


def assert_reads_back(overrides):
    assert contents("data=auto data.root=copy") == (contents(overrides)[0], set())


def changelog():
    with Path("copy/changelog.csv").open() as file:
        return [(row["record"], row["code"], row["action"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", "od_tfrecord"])
def test_boxes_come_back_repaired_and_in_their_splits(cli, name):
    overrides = data.voc([_FAULTY, [], *[_CLEAN] * 6], size=(100, 120)) + " data.val_fraction=0.25 data.exclude=out.txt"
    data.write("out.txt", "7.png")
    before = snapshot()
    cli(f"convert {overrides} --format {name} --out copy")
    assert_reads_back(overrides)
    assert snapshot() == before
    assert [row for row in changelog() if row[1] != "split"] == [
        ("JPEGImages/7.png", "excluded", "drop"),
        ("JPEGImages/0.png", "box_inverted", "fix"),
        ("JPEGImages/0.png", "box_empty", "drop"),
        ("JPEGImages/0.png", "box_outside_image", "fix"),
    ]


def test_other_tools_read_the_copies(cli):
    overrides = data.coco([(7, [1, 2, 30, 40], 0), (90, [5, 6, 20, 10], 1)], {7: "cat", 90: 'the "dog"'})
    for name in ("coco", "od_tfrecord"):
        cli(f"convert {overrides} --format {name} --out {name}")
    annotations = COCO("coco/annotations/instances_train.json").anns.values()
    assert [(one["category_id"], one["bbox"], one["iscrowd"]) for one in annotations] == [
        (7, [1, 2, 30, 40], 0),
        (90, [5, 6, 20, 10], 1),
    ]
    first, _ = (tf.train.Example.FromString(raw.numpy()) for raw in tf.data.TFRecordDataset("od_tfrecord/train.record"))
    assert first.features.feature["image/object/bbox/ymax"].float_list.value == [42 / 64]
    assert first.features.feature["image/encoded"].bytes_list.value == [Path("data/images/0.png").read_bytes()]
    assert building.index("data=od_tfrecord data.root=od_tfrecord").classes.names == ("cat", 'the "dog"')
    cli(f"convert {overrides} --format yolo --out copy")
    assert changelog() == [("images/1.png", "crowd", "drop")]


def test_namesakes_and_turned_photos_survive(cli):
    overrides, exif, content = data.folders(), Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(data.noise(16, 24)).save(content, "JPEG", exif=exif)
    data.write("data/a/turned.jpg", content.getvalue())
    cli(f"convert {overrides} --format image_folder --out copy")
    assert_reads_back(overrides)
    assert Image.open(next(Path("copy").rglob("turned.*"))).size == (16, 24)
    assert {("a/turned.jpg", "exif_rotated", "fix"), ("b/0.png", "file_name", "rename")} <= set(changelog())


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), slow("uint16", 65535), slow("float32", 1)])
def test_arrays_become_files_without_loss_and_no_class_leaves_the_folder(cli, dtype, white):
    np.savez("set.npz", x=(data.floats(12, 8, 8, 3) * white).astype(dtype), y=np.arange(12) % 2)
    overrides = "data=numpy data.root=set.npz"
    cli(f"convert {overrides} --format image_folder --out copy")
    assert_reads_back(overrides)
    cli(f"convert {overrides} \"data.classes=['../../up',no]\" --format image_folder --out other")
    assert sorted(path.name for path in Path("other/train").iterdir()) == ["_.._up", "no"]
    assert building.index("data=auto data.root=other").classes.names == ("../../up", "no")


@pytest.mark.slow
def test_masks_keep_their_inputs_names_and_void(cli):
    for number in range(6):
        for role in ("before", "after"):
            data.picture(f"data/{role}/{number}.png")
        mask = np.kron(np.roll([[0, 1], [2, 9]], number), np.ones((8, 8))).astype(np.uint8)
        data.write(f"data/mask/{number}.png", data.encoded(mask))
    overrides = "data=paired_folders data.root=data data.mask_ignore=9 data.classes=[sea,land,ice]"
    document = cli(f"convert {overrides} --format paired_folders --out copy --json").json
    assert document["overrides"] == "data=paired_folders data.root=copy"
    assert_reads_back(overrides)
    shutil.rmtree("copy")
    overrides = "data=paired_folders data.root=data data.rename={1:land,2:land,9:null}"
    cli(f"convert {overrides} --format paired_folders --out copy")
    assert_reads_back(overrides)


@pytest.mark.slow
def test_targets_of_fractions_come_back_as_pictures(cli):
    overrides = data.hdf5("set.h5", {"data": data.floats(12, 8, 8, 1), "label": data.floats(12, 8, 8, 1)})
    cli(f"convert {overrides} --format paired_folders --out copy")
    assert_reads_back(overrides)


@pytest.mark.slow
def test_a_mixture_becomes_one_set_under_its_new_class_names(cli):
    data.voc([_CLEAN] * 5, "old")
    data.yolo(["0 .5 .5 .25 .25"] * 3, "[kitten]", "new")
    sources = "old:{_target_:framework.sources.Voc,root:old},new:{_target_:framework.sources.Yolo,root:new}"
    overrides = f'data=mixture +data.sources={{{sources}}} "data.rename={{kitten:cat,cat:null}}"'
    assert "within the data" in cli(f"convert {overrides} --format coco --out new/copy", 2).err
    cli(f"convert {overrides} --format coco --out copy")
    assert_reads_back(overrides)
    assert changelog().count(("old/JPEGImages/1.png", "left_out", "drop")) == 1


def test_what_cannot_be_done_is_refused_and_leaves_nothing(cli, monkeypatch):
    overrides = data.folders()
    data.write("taken/notes.txt", "mine")
    assert "overwrites nothing" in cli(f"convert {overrides} --format image_folder --out taken", 2).err
    assert "within the data" in cli(f"convert {overrides} --format image_folder --out data/copy", 2).err
    assert "Use --format image_folder" in cli(f"convert {overrides} --format yolo --out copy", 2).err
    right = convert.DATA_FORMATS["image_folder"]
    lossy = convert.Format(lambda folder, items, about: right.write(folder, list(items)[1:], about), right.kinds)
    with monkeypatch.context() as patch:
        patch.setitem(convert.DATA_FORMATS, "image_folder", lossy)
        assert "would not read back" in cli(f"convert {overrides} --format image_folder --out copy", 3).err
    data.write("data/a/0.png", b"no picture")
    assert "image_corrupt.action=drop" in cli(f"convert {overrides} --format image_folder --out copy", 3).err
    assert {path.name for path in Path().iterdir()} == {"data", "taken"}
