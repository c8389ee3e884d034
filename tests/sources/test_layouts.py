"""Layouts that people have, found from the root alone."""

import gzip
import struct

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import sources
from framework.core.errors import DataError
from framework.sources.auto.recognition import rank
from tests.support import building, data
from tests.support.layouts import MASK, PHOTO, YOLO, best, coco, counts, each, lay_out, read, splits_of, voc

HELD_OUT = range(6, 9)
SIX, WITH_VAL, WITH_TEST = {"train": 6}, {"train": 6, "val": 3}, {"train": 6, "test": 3}
ALL = range(9)


def lines(pattern, numbers=range(6)):
    return "".join(pattern.format(n, ("cat", "dog")[n % 2]) + "\n" for n in numbers)


def classes(pattern, numbers=range(6)):
    return {pattern.format(n, ("cat", "dog")[n % 2]): PHOTO for n in numbers}


def yolo(folder, numbers=range(6)):
    return each(folder.format("images") + "/{}.png", PHOTO, numbers) | each(
        folder.format("labels") + "/{}.txt", YOLO, numbers
    )


def pairs(images, masks, numbers=range(6)):
    return each(images, PHOTO, numbers) | each(masks, MASK, numbers)


LABELME = {"shapes": [{"label": "cat", "points": [[9, 9], [2, 3]], "shape_type": "rectangle"}]}
KITTI = "Car 0 0 0 2 3 12 20 1 1 1 1 1 1 0\n"
CLEAN = {
    "prefixed folders": (
        "paired_folders",
        WITH_VAL,
        pairs("train_images/{}.png", "train_masks/{}.png") | pairs("val_images/{}.png", "val_masks/{}.png", HELD_OUT),
    ),
    "a bare split beside its masks": (
        "paired_folders",
        WITH_VAL,
        pairs("train/{}.png", "train_labels/{}_L.png") | pairs("val/{}.png", "val_labels/{}_L.png", HELD_OUT),
    ),
    "masks beside images": ("paired_folders", SIX, pairs("{}.jpg", "{}_mask.png")),
    "masks by suffix": ("paired_folders", SIX, pairs("a/{}.jpg", "a/{}.png")),
    "a folder per site": (
        "paired_folders",
        {"train": 12},
        pairs("s1/images/{}.png", "s1/masks/{}.png") | pairs("s2/images/{}.png", "s2/masks/{}.png"),
    ),
    "change detection": ("paired_folders", SIX, pairs("A/{}.png", "label/{}.png") | each("B/{}.png")),
    "names that pair by number": ("paired_folders", SIX, pairs("images/Image{}.tif", "masks/Mask00{}.tif")),
    "VOC's segmentation": (
        "paired_folders",
        WITH_VAL,
        pairs("JPEGImages/{}.jpg", "SegmentationClass/{}.png", ALL)
        | {
            "ImageSets/Segmentation/train.txt": lines("{}"),
            "ImageSets/Segmentation/val.txt": lines("{}", HELD_OUT),
            "ImageSets/Segmentation/trainval.txt": lines("{}", ALL),
        },
    ),
    "prefixes on pairs": (
        "paired_folders",
        WITH_VAL,
        pairs("img/train_{}.png", "gt/train_{}.png") | pairs("img/val_{}.png", "gt/val_{}.png", HELD_OUT),
    ),
    "prefixes in classes": (
        "image_folder",
        WITH_TEST,
        classes("{1}/train_{0}.png") | classes("{1}/test_{0}.png", HELD_OUT),
    ),
    "words that are no prefixes": (
        "image_folder",
        {"train": 12},
        each("tube/test_tube_{}.png") | each("station/train_station_{}.png"),
    ),
    "splits inside classes": (
        "image_folder",
        WITH_TEST,
        classes("{1}/train/{0}.png") | classes("{1}/test/{0}.png", HELD_OUT),
    ),
    "a class called train": ("image_folder", {"train": 12}, each("car/a{}.png") | each("train/b{}.png")),
    "classes called a and b": ("image_folder", {"train": 12}, each("a/{}.png") | each("b/{}.png")),
    "a class called mask": ("image_folder", {"train": 12}, each("mask/{}.png") | each("bare/{}.png")),
    "lists of classes' files": (
        "image_folder",
        WITH_VAL,
        classes("{1}/{0}.png", ALL)
        | {"train_list.txt": lines("C:\\me\\{1}\\{0}.png"), "val_list.txt": lines("{1}/{0}.png", HELD_OUT)},
    ),
    "Caffe's lists": (
        "csv",
        WITH_VAL,
        each("img/{}.png", PHOTO, ALL)
        | {"train.txt": lines("img/{}.png {}"), "val.txt": lines("img/{}.png {}", HELD_OUT)},
    ),
    "Darknet": (
        "yolo",
        WITH_VAL,
        each("obj/{}.png", PHOTO, ALL)
        | each("obj/{}.txt", YOLO, ALL)
        | {
            "obj.data": "classes=1\ntrain=data/a.txt\nvalid=data/b.txt\nnames=data/my.names",
            "my.names": "cat",
            "a.txt": lines("data/obj/{}.png"),
            "b.txt": lines("data/obj/{}.png", HELD_OUT),
        },
    ),
    "images at any depth": ("yolo", SIX, yolo("{}/train/a/b/c") | {"data.yaml": "train: images/train\nnames: [cat]"}),
    "nc alone, and validation": (
        "yolo",
        WITH_VAL,
        yolo("mon/{}") | yolo("fri/{}", HELD_OUT) | {"data.yaml": "train: mon/images\nvalidation: fri/images\nnc: 1"},
    ),
    "another machine's path": (
        "yolo",
        WITH_VAL,
        yolo("set/a/{}")
        | yolo("set/b/{}", HELD_OUT)
        | {"data.yaml": "path: /x/set\ntrain: a/images\nval: b/images\nnames: [cat]"},
    ),
    "labels in a folder of any name": ("yolo", SIX, each("photos/{}.png") | each("txt/{}.txt", YOLO)),
    "split words in VOC's names": (
        "voc",
        WITH_VAL,
        each("train/test_tube_{}.png")
        | each("train/test_tube_{}.xml", voc())
        | each("val/train_{}.png", PHOTO, HELD_OUT)
        | each("val/train_{}.xml", voc(), HELD_OUT),
    ),
    "VOC with a namespace": ("voc", SIX, each("{}.png") | each("{}.xml", voc(root='annotation xmlns="urn:x"'))),
    "VOC with split images": (
        "voc",
        WITH_VAL,
        each("train/{}.png") | each("val/{}.png", PHOTO, HELD_OUT) | each("xml/{}.xml", voc(), ALL),
    ),
    "LabelMe": (
        "labelme",
        WITH_VAL,
        each("train/{}.png")
        | each("train/{}.json", LABELME)
        | each("val/{}.png", PHOTO, HELD_OUT)
        | each("val/{}.json", LABELME, HELD_OUT),
    ),
    "KITTI": (
        "kitti",
        SIX,
        each("training/image_2/{}.png") | each("training/label_2/{}.txt", lambda n: KITTI * (n % 3)),
    ),
    "all labels beside their halves": (
        "coco",
        WITH_TEST,
        each("images/{}.png", PHOTO, ALL) | {"all.json": coco(ALL), "train.json": coco(), "test.json": coco(HELD_OUT)},
    ),
    "a copy of the labels": ("coco", SIX, each("images/{}.png") | {"a.json": coco(), "a (1).json": coco()}),
    "a table beside its halves": (
        "csv",
        WITH_TEST,
        each("images/{}.png", PHOTO, ALL)
        | {
            "labels.csv": lines("{}.png,{}", ALL),
            "train_labels.csv": lines("{}.png,{}"),
            "test_labels.csv": lines("{}.png,{}", HELD_OUT),
        },
    ),
    "ids without their zeros": ("csv", SIX, each("scans/{:03}.png") | {"labels.csv": "id,label\n" + lines("{},{}")}),
    "a point to learn": ("csv", SIX, each("{}.png") | {"labels.csv": "image,x,y\n" + lines("{0}.png,{0},7")}),
    "Hugging Face": (
        "huggingface",
        WITH_TEST,
        each("train/{}.png")
        | each("test/{}.png", PHOTO, HELD_OUT)
        | {
            "train/metadata.jsonl": lines('{{"file_name": "{}.png", "label": "{}"}}'),
            "test/metadata.csv": "file_name,label\n" + lines("{}.png,{}", HELD_OUT),
        },
    ),
}
CLUTTER = {"README.md": "# Set", "LICENSE": "MIT", "train.py": "pass", "README.roboflow.txt": "x", "a/Thumbs.db": "x"}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_layout_is_read_whole_and_quietly(name):
    reader, splits, files = CLEAN[name]
    found = best(files | CLUTTER)
    assert (found.name, counts(found), found.failures, found.notes) == (reader, splits, [], [])
    assert found.account.used == len(files)
    assert reader not in ("yolo", "voc", "coco") or all(own["boxes"] == own["records"] for own in found.splits.values())


def test_an_unlabelled_test_folder_is_reported_and_is_no_class():
    found = best(classes("train/{1}/{0}.png") | each("test/{}.png", PHOTO, HELD_OUT))
    assert (counts(found), set(found.labels), found.notes) == (SIX, {"cat", "dog"}, ["not used: 3 images in test/"])


def test_pictures_made_from_the_masks_are_no_inputs():
    found = best(pairs("images/{}.png", "masks/{}.png") | each("overlays/{}.png"))
    assert found.source.inputs == ("images",) and found.notes == ["not used: 6 images in overlays/"]


@settings(max_examples=15)
@given(st.lists(st.integers(0, 999), min_size=2, max_size=6, unique=True), st.sampled_from(["{}", "m{:04}", "{}_gt"]))
def test_each_image_gets_the_mask_of_its_own_number(tmp_path_factory, numbers, mask_name):
    root = lay_out(pairs("images/im{}.png", f"masks/{mask_name}.png", numbers), tmp_path_factory.mktemp("pairs"))
    found = {record.files for record in read(sources.PairedFolders(root=str(root)))[0]}
    assert found == {(f"{root}/images/im{n}.png", f"{root}/masks/{mask_name.format(n)}.png") for n in numbers}


def test_numbers_that_are_off_by_one_do_not_pair():
    found = best(each("images/a{}.png") | each("masks/b{}.png", MASK, range(1, 7)))
    assert "these names do not pair up: images/a0.png" in found.failures[0]


def test_two_folders_of_masks_are_the_users_choice():
    files = pairs("images/{}.png", "mask/{}_mask.png") | each("1st_manual/{}_manual1.png", MASK)
    assert """'data.target="1st_manual"' or data.target=mask""" in best(files).failures[0]
    records, _ = read(sources.PairedFolders(root="data", target="1st_manual"))
    assert records[2].files[1].endswith("1st_manual/2_manual1.png")


def test_a_table_names_the_values_of_masks():
    found = best(pairs("{}.jpg", "{}_mask.png") | {"_classes.csv": "Pixel Value, Class\n0, ground\n255, part\n"})
    assert found.reader.contents().class_ids == {0: "ground", 255: "part"} and not found.notes


def test_each_split_of_yolo_has_its_own_class_list():
    lists = {"train/labels/classes.txt": "cat\ndog", "val/labels/classes.txt": "dog\ncat"}
    assert best(yolo("train/{}") | yolo("val/{}", HELD_OUT) | lists).labels == {"cat": 6, "dog": 3}


def test_yolo_names_as_text_are_a_file_or_an_error():
    assert "names: [cat, dog]" in best(yolo("{}") | {"data.yaml": "names: cat, dog"}).failures[0]
    assert best({"data.yaml": "names: mine.txt", "mine.txt": "cat\ndog"}).labels == {"cat": 6}


@pytest.mark.parametrize(("points", "described"), [(".4 .4 .6 .6", "kpt_shape: [2, 2]"), (".4 .4 2 .6 .6 1", "")])
def test_keypoints_are_not_taken_for_an_outline(points, described):
    lay_out(yolo("{}") | each("labels/{}.txt", f"0 .5 .5 .25 .5 {points}") | {"data.yaml": f"names: [a]\n{described}"})
    records, remarks = read(sources.Yolo(root="data"))
    assert records[0].boxes == [[0.5, 0.5, 0.25, 0.5]] and len(records[0].keypoints[0]) == 6 and not remarks


def test_coco_crowds_as_floats_turned_boxes_and_parent_categories():
    document = coco(iscrowd=1.0, attributes={"rotation": 90})
    document["categories"] = [{"id": 0, "name": "pets"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    found = best(each("{}.png") | {"a.json": document})
    assert found.samples[0].crowds == [True] and found.samples[0].boxes == [[-1, 6, 16, 10]]
    assert found.reader.contents().classes == ("cat",)


def test_kittis_dont_care_is_a_region_and_no_class():
    found = best(each("image_2/{}.png") | each("label_2/{}.txt", KITTI + KITTI.replace("Car", "DontCare")))
    assert set(found.labels) == {"Car"} and found.samples[0].crowds == [False, True]


@pytest.mark.parametrize(
    "splits", [{"train": "a", "val": "b"}, {"train": "a/*", "val": "held.txt"}, {"val": "held.txt"}]
)
@pytest.mark.parametrize("source", [sources.Voc, sources.Yolo, sources.Csv, sources.PairedFolders])
def test_every_source_takes_splits(source, splits):
    files = {"held.txt": lines("{}", HELD_OUT)}
    for folder, numbers in (("a", range(6)), ("b", HELD_OUT)):
        files |= each(folder + "/{}.jpg", PHOTO, numbers) | each(folder + "/{}.xml", voc(), numbers)
        files |= each(folder + "/{}.txt", YOLO, numbers) if source is sources.Yolo else {}
        files |= each(folder + "/{}_mask.png", MASK, numbers) if source is sources.PairedFolders else {}
    lay_out(files | {"all.csv": lines("a/{}.jpg,{}") + lines("b/{}.jpg,{}", HELD_OUT)})
    assert splits_of(source(root="data", splits=splits)) == WITH_VAL


def test_splits_name_the_folders_above_classes_and_must_not_overlap():
    lay_out(classes("a/{1}/{0}.png") | classes("b/{1}/{0}.png", HELD_OUT))
    records, _ = read(sources.ImageFolder(root="data", splits={"train": "a", "val": "b"}))
    assert {(one.split, one.label) for one in records} == {(s, c) for s in ("train", "val") for c in ("cat", "dog")}
    with pytest.raises(DataError, match="in both train and val"):
        read(sources.ImageFolder(root="data", splits={"train": "*/*/*", "val": "b"}))


def test_a_test_list_that_reuses_the_ids_of_train_moves_nothing():
    found = best(CLEAN["KITTI"][2] | {"train.txt": lines("{}", range(4)), "val.txt": "4\n5", "test.txt": "0\n1"})
    assert counts(found) == {"train": 4, "val": 2} and "that list is not followed" in found.notes[0]


def idx(values):
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.astype(np.uint8).tobytes()


def test_idx_files_plain_and_packed():
    pixels, labels = np.stack([data.noise(8, 8, 1)[..., 0] for _ in ALL]), np.arange(9) % 2
    files = {"train-images-idx3-ubyte": idx(pixels[:6]), "train-labels-idx1-ubyte": idx(labels[:6])}
    files |= {"t10k-images-idx3-ubyte.gz": gzip.compress(idx(pixels[6:])), "t10k-labels.idx1-ubyte": idx(labels[6:])}
    found = best(files)
    assert (found.name, counts(found), found.notes) == ("idx", WITH_TEST, [])
    last = [record for record in found.samples if record.split == "test"][-1]
    assert np.array_equal(found.reader.load(last)[0], pixels[8]) and last.label == 0
    (found.source.path / "train-images-idx3-ubyte").unlink()
    assert "train-labels has labels, but no array has their images" in rank(found.source.path)[0].failures[0]


def test_hdf5_links_are_followed_and_a_lost_source_is_not_read_as_zeros():
    pixels = data.floats(6, 8, 8)
    data.hdf5("data/part.h5", {"pixels": pixels})
    with h5py.File("data/linked.h5", "w") as file:
        file["x"], file["y"] = h5py.ExternalLink("part.h5", "pixels"), np.arange(6) % 2
    found = best({})
    assert counts(found) == SIX and np.array_equal(found.reader.load(found.samples[3])[0], pixels[3])
    layout = h5py.VirtualLayout(pixels.shape, pixels.dtype)
    layout[:] = h5py.VirtualSource("gone.h5", "pixels", pixels.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["y"] = np.arange(6) % 2
    with pytest.raises(DataError, match=r"takes rows from .*gone\.h5"):
        sources.Hdf5(root="virtual.h5").resolve()


def test_records_that_hold_paths():
    lay_out(each("photos/{}.png"))
    overrides = data.shard("data/a.tfrecord", [{"x": f"photos/{n}.png".encode(), "y": n % 2} for n in range(6)])
    index = building.index(overrides)
    assert index.labels.tolist() == [0, 1] * 3 and index.read(4)[0].shape == (24, 32, 3)


def test_bare_bytes_of_16_bit_pixels_are_not_taken_for_two_channels():
    ramp = (np.indices((12, 16)).sum(0) * 77 - 1000).astype(np.int16)
    data.shard("a.tfrecord", [{"image": ramp.tobytes(), "label": n % 2, "height": 12, "width": 16} for n in range(4)])
    with pytest.raises(DataError, match=r"data\.features\.image\.dtype"):
        sources.Tfrecord(root="a.tfrecord").resolve()
    data.shard("b.tfrecord", [{"image": ramp[:, :12].tobytes(), "label": n % 2} for n in range(4)])
    with pytest.raises(DataError, match=r"data\.features\.image\.dtype=int16"):
        sources.Tfrecord(root="b.tfrecord").resolve()
    index = building.index("data=tfrecord data.root=b.tfrecord data.features.image.dtype=int16")
    assert np.array_equal(index.read(0)[0][..., 0], ramp[:, :12])


def test_labelme_points_beside_boxes_are_reported_and_the_boxes_read():
    shapes = [*LABELME["shapes"], {"label": "eye", "points": [[4, 4]], "shape_type": "point"}]
    found = best(each("{}.png") | each("{}.json", {"shapes": shapes}))
    assert found.explains and found.labels == {"cat": 6} and "points are not trained on" in found.notes[0]


@pytest.mark.parametrize(
    ("source", "make"),
    [
        (sources.Yolo, lambda split, numbers: yolo(split + "/{}", numbers)),
        (sources.ImageFolder, lambda split, numbers: classes(split + "/{1}/{0}.png", numbers)),
        (sources.PairedFolders, lambda split, numbers: pairs(split + "/img/{}.png", split + "/gt/{}.png", numbers)),
        (sources.Coco, lambda split, numbers: each("{}.png", PHOTO, numbers) | {f"{split}.json": coco(numbers)}),
    ],
)
@pytest.mark.parametrize("held_out", ["valset", "validate"])
def test_split_words_may_run_together(source, make, held_out):
    lay_out(make("trainset", range(6)) | make(held_out, HELD_OUT))
    assert splits_of(source(root="data")) == WITH_VAL


def test_cleaned_copies_are_targets():
    found = best(each("train/{}.png") | each("train_cleaned/{}.png"))
    assert (found.name, found.task, counts(found)) == ("paired_folders", "regression", SIX)


def test_the_splits_are_read_beside_an_unsplit_copy():
    files = pairs("train/images/{}.png", "train/masks/{}.png") | pairs(
        "val/images/{}.png", "val/masks/{}.png", HELD_OUT
    )
    found = best(files | pairs("images/{}.png", "labels/{}.png", ALL))
    assert found.explains and counts(found) == WITH_VAL and "18 images" in found.notes[0]
