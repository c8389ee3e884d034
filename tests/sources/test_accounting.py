"""A reading must explain the files, or say what it leaves over."""

import shutil

import pytest

from framework import sources
from framework.sources.auto import plausibility
from tests.support import CLASSIFIER, building
from tests.support import read as read_file
from tests.support.layouts import MASK, PHOTO, YOLO, best, coco, each, lay_out, read, voc

EXPORT = each("train/images/{}.png") | each("train/labels/{}.txt", YOLO) | {"data.yaml": "names: [cat]"}
PETS = each("cat/a{}.png") | each("dog/b{}.png")
VOC = each("JPEGImages/{}.png") | each("Annotations/{}.xml", voc())
POINT = {"shapes": [{"label": "a", "points": [[1, 1]], "shape_type": "point"}]}
REMARKS = {
    "renamed YOLO labels": (
        sources.Yolo,
        each("images/a{}.png") | each("labels/b{}.txt", YOLO) | {"labels/a0.txt": YOLO},
        "labels_unused",
        "these names do not pair up",
    ),
    "renamed COCO images": (
        sources.Coco,
        each("images/a{}.png") | {"a.json": coco()},
        "labels_unused",
        "these names do not pair up",
    ),
    "labels outside the description": (
        sources.Yolo,
        EXPORT | {"data.yaml": "names: [a]\ntrain: train/images", "more/x.png": PHOTO, "more/x.txt": YOLO},
        "labels_unused",
        "leaves out",
    ),
    "labels for no image": (
        sources.Yolo,
        EXPORT | each("old/labels/x{}.txt", YOLO),
        "labels_unused",
        "share their name with no image",
    ),
    "half in another format": (
        sources.Yolo,
        EXPORT | each("train/images/x{}.png") | each("train/images/x{}.xml", voc()),
        "labels_unused",
        "takes as background",
    ),
    "VOC outside Annotations": (
        sources.Voc,
        VOC | {"extra/x.png": PHOTO, "extra/x.xml": voc()},
        "labels_unused",
        "extra/x.xml",
    ),
    "boxes among class folders": (
        sources.ImageFolder,
        PETS | each("cat/a{}.xml", voc("collar")),
        "labels_unused",
        "labels by their folder",
    ),
    "an unknown format among class folders": (
        sources.ImageFolder,
        PETS | each("cat/a{}.pts", "1 2"),
        "labels_unused",
        "6 .pts files",
    ),
    "a table among class folders": (
        sources.ImageFolder,
        PETS | {"a.csv": "file,mood\na1.png,sad\nb1.png,glad"},
        "labels_unused",
        "a.csv",
    ),
    "masks among class folders": (
        sources.ImageFolder,
        PETS | each("cat/a{}_mask.png", MASK) | each("dog/b{}_mask.png", MASK),
        "labels_unused",
        "look like the masks",
    ),
    "two versions of the labels": (
        sources.Coco,
        each("{}.png") | {"a.json": coco(), "b.json": coco(category=2)},
        "labels_conflict",
        "6 of 6 images",
    ),
    "turned VOC boxes": (
        sources.Voc,
        VOC | {"Annotations/0.xml": voc(more="<angle>0.4</angle>")},
        "label_unsupported",
        "rotation",
    ),
    "LabelMe points": (sources.LabelMe, each("{}.png") | each("{}.json", POINT), "label_unsupported", "point shapes"),
    "a second class list": (
        sources.Yolo,
        EXPORT | {"classes.txt": "dog"},
        "label_detail_unread",
        "a second class list",
    ),
    "classes one level down": (
        sources.ImageFolder,
        {f"{a}/{b}/{a}.png": PHOTO for a in "xy" for b in ("cat", "dog")},
        "label_detail_unread",
        "cat, dog",
    ),
    "the same labels in another format": (
        sources.Voc,
        VOC | each("yolo/{}.txt", YOLO),
        "files_unused",
        "6 YOLO files in yolo/",
    ),
    "boxes that agree with the class folders": (
        sources.ImageFolder,
        PETS | each("cat/a{}.xml", voc("cat")),
        "files_unused",
        "6 VOC files",
    ),
    "images without labels": (sources.Voc, VOC | each("JPEGImages/x{}.png"), "files_unused", "6 images in JPEGImages/"),
}


@pytest.mark.parametrize("name", REMARKS)
def test_what_a_reading_leaves_over_is_reported(name):
    source, files, code, words = REMARKS[name]
    _, remarks = read(source(root=str(lay_out(files))))
    assert words in remarks[code] and set(remarks) <= {code, "files_unused"}


@pytest.mark.parametrize(
    ("judge", "wrong", "right"),
    [
        (plausibility.single_class, ["images"], ["cat", "dog"]),
        (plausibility.names_like_roles, ["train", "valid"], ["train", "car"]),
        (plausibility.names_like_roles, ["cat", "dog", "test"], ["mask", "no_mask", "test tube"]),
        (plausibility.class_per_record, [f"{n}.5" for n in range(9)], [str(n) for n in range(90)]),
        (plausibility.class_per_record, [f"{n} 4 90 4" for n in range(9)], [f"route {n}" for n in range(9)]),
        (
            plausibility.class_per_record,
            [f"{a}|{b}" for a in "abc" for b in "xyz"],
            [f"{a}, {a}{a}" for a in "abcdefghi"],
        ),
    ],
)
def test_implausible_classes(judge, wrong, right):
    assert judge(dict.fromkeys(wrong, 5)) and judge(dict.fromkeys(right, 5)) is None


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (each("only/{}.png"), "single_class"),
        (each("train/a{}.png") | each("valid/b{}.png"), "class_names_suspect"),
        ({f"person{n}/{n}.png": PHOTO for n in range(9)}, "class_per_record"),
        (REMARKS["boxes among class folders"][1], "labels_unused"),
    ],
)
def test_an_implausible_reading_is_a_finding_that_the_user_can_overrule(cli, files, code):
    overrides = f"data=image_folder data.root={lay_out(files)}"
    assert cli(f"check {overrides} --json", 3).findings(code)[0]["action"] == "error"
    assert (code, "warn", None) in building.found(f"{overrides} validate.{code}.action=warn")[0]
    assert "data=image_folder" not in cli("inspect data --json", None).json["overrides"]


@pytest.mark.parametrize("name", ["two versions of the labels", "LabelMe points", "images without labels"])
def test_each_kind_of_remark_becomes_a_finding(name):
    source, files, code, words = REMARKS[name]
    found, messages = building.found(f"+recipe=ssd_mobilenet data={source.__name__.lower()} data.root={lay_out(files)}")
    assert (code, "error" if code in ("labels_conflict", "label_unsupported") else "warn", None) in found
    assert words in messages


def test_inspect_lists_every_reading_of_the_same_photos(cli):
    table = "file,label,xmin,ymin,xmax,ymax\n" + "".join(f"{n}.png,cat,2,3,12,20\n" for n in range(4))
    lay_out(VOC | {"some.csv": table})
    document = cli("inspect data --json").json
    rows = [(one["format"], one["records"], one["explains"]) for one in document["candidates"]]
    assert rows[:2] == [("voc", 6, True), ("csv", 4, False)] and "data=voc" in document["overrides"]
    assert "explains the data" in cli("inspect data").out


def test_a_reader_that_fails_is_not_replaced_by_class_folders(cli):
    lay_out(each("images/a{}.png") | each("labels/b{}.txt", YOLO))
    result = cli("inspect data --json", 3)
    assert "data=yolo" in result.err and "do not pair up" in result.err and result.json["overrides"] == []


@pytest.mark.parametrize(("name", "words"), [("scan.nii.gz", "NIfTI"), ("labels.xlsx", "Save the sheet as CSV")])
def test_what_cannot_be_read_is_refused_by_name(cli, name, words):
    assert words in cli(f"inspect {lay_out({name: b'1234', 'a.png': PHOTO})}", 3).err


def test_keras_yolos_lines_are_refused_by_name(cli):
    lay_out(each("{}.png") | {"_annotations.txt": "0.png 1,2,9,9,0 3,3,8,8,1\n1.png 1,2,9,9,0\n"})
    assert "1 YOLO Keras file (_annotations.txt) cannot be read" in cli("inspect data", 3).err


def test_a_zipped_export_is_not_a_folder_of_classes():
    shutil.make_archive("data/export", "zip", lay_out(PETS | each("cat/a{}.txt", YOLO), "plain"))
    assert "6 YOLO files" in best({}).failures[0]


def test_auto_saves_its_answer_and_refuses_what_it_cannot_explain(cli):
    cli(f"check data=auto data.root={lay_out(EXPORT, 'boxes')} data.classes=[cat] --out out")
    assert read_file("out/check.json")["task"] == "detection"
    config = building.resolved(f"{CLASSIFIER} data=auto data.root={lay_out(PETS)} data.val_fraction=0.4").plan.config()
    assert (config["data"]["_target_"], config["data"]["val_fraction"]) == ("framework.sources.ImageFolder", 0.4)
    lay_out(each("cat/a{}.pts", "1 2"))
    assert ".pts files in cat/ cannot be read" in cli(f"train {CLASSIFIER} data=auto data.root=data", 3).err


def test_images_that_arrive_later_and_stray_labels_renew_the_index():
    lay_out({"labels.json": coco()})
    overrides = "data=coco data.root=data/labels.json"
    assert {code for code, _, _ in building.found(overrides)[0]} >= {"image_missing"}
    lay_out(each("images/{}.png"))
    assert "image_missing" not in {code for code, _, _ in building.found(overrides)[0]}
    assert "files_unused" not in str(building.found("data=coco data.root=data"))
    lay_out({"stray.png": PHOTO})
    assert "stray.png" in building.found("data=coco data.root=data")[1]


def test_odd_values_are_errors_and_no_tracebacks(cli):
    assert "does not exist" in cli("check data=image_folder data.root=~nobodyhere/x", 3).err
    document = coco()
    document["annotations"][1]["bbox"] = [1, 1, 10**400, 5]
    document["images"][0]["file_name"] = "\ud83d.png"
    lay_out(each("{}.png") | {"a.json": document})
    result = cli("check data=coco data.root=data --json", 3)
    assert result.findings("image_missing") and "401 digits" in result.findings("record_corrupt")[0]["message"]
