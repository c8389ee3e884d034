import json
from pathlib import Path

import numpy as np
import pytest

from framework.core.errors import DataError
from framework.index.catalog.building import catalog_of
from framework.index.dataset import DatasetIndex
from framework.sources import Coco
from framework.testing import assert_source_contract
from tests.support import CLASSIFIER, building, data, read
from tests.support.code import Ramps

CLEAN = "filename,class,xmin,ymin,xmax,ymax\ncafé 1.jpg,off,1.5,2,30,40\nb.jpg,Red,5,6,20,21\n"
SAVED_AS = {
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "title and empty rows": "My labels\n\n" + CLEAN.replace("\nb", "\n,,,,,\n\nb"),
    "case and spaces": CLEAN.replace("filename,class,xmin", " File Name , CLASS ,X_Min").replace(
        "b.jpg,Red", "B.JPG , Red "
    ),
    "quotes": CLEAN.replace("1.5", '"1.5"'),
    "another machine": CLEAN.replace("b.jpg", "C:\\Users\\me\\images\\b.jpg").replace(
        "café", "/home/me/images/cafe\u0301"
    ),
    "another order": "ymax,xmax,ymin,xmin,label,image\n40,30,2,1.5,off,café 1.jpg\n21,20,6,5,Red,b.jpg\n",
    "sizes": "file,label,x,y,w,h\ncafé 1.jpg,off,1.5,2,28.5,38\nb.jpg,Red,5,6,15,15\n",
    "no header": "café 1.jpg,1.5,2,30,40,off\nb.jpg,5,6,20,21,Red\n",
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_table_reads_alike_however_it_was_saved(how):
    for name in ("café 1.jpg", "b.jpg", "__MACOSX/b.jpg"):
        data.picture(f"my data/images/{name}", 50, 50)
    data.write("my data/boxes.csv", SAVED_AS[how])
    resolved = building.resolved("data=csv 'data.root=my data'")
    assert list(resolved.index.names) == ["images/café 1.jpg", "images/b.jpg"] and not resolved.findings.all
    assert resolved.index.boxes.tolist() == [[1.5, 2, 30, 40], [5, 6, 20, 21]] and resolved.index.classes.names == (
        "off",
        "Red",
    )


def test_a_comma_that_could_mark_thousands_is_not_guessed_at():
    data.picture("data/a.png")
    data.write("data/all.csv", 'file,label,xmin,ymin,xmax,ymax\na.png,cat,1,1,"1,020",9')
    assert "line 2: the comma in '1,020'" in building.found("data=csv data.root=data")[1]


def test_unclear_columns_and_image_folders_are_asked_for(cli):
    for folder in ("raw", "small"):
        data.picture(f"data/{folder}/a.png")
    data.write("data/all.csv", "foo,bar,baz\na.png,cat,1\n")
    assert "data.columns" in cli("check data=csv data.root=data", 3).err
    named = "data=csv data.root=data data.columns={file:foo,label:bar}"
    assert "data.images=raw" in cli(f"check {named}", 3).err
    assert list(building.index(f"{named} data.images=small").names) == ["small/a.png"]


@pytest.mark.parametrize("first", [True, False])
def test_rows_of_pixels_have_their_label_at_either_end(first):
    pixels = np.stack([data.noise(6, 6, 1) for _ in range(30)])
    columns = [np.arange(30) // 10, pixels.reshape(30, -1)]
    np.savetxt("digits.csv.gz", np.column_stack(columns if first else columns[::-1]), "%d", ",")
    index = building.index("data=csv data.root=digits.csv.gz")
    assert np.array_equal(index.read(17)[0], pixels[17]) and index.labels.tolist() == columns[0].tolist()


def test_a_label_never_leaves_its_image():
    for number in range(30):
        data.write(f"data/{number}.png", data.encoded(data.noise() // 50 + 100 * np.uint8(number % 3)))
    data.write("data/list.csv", "\n".join(f"{number}.png,{number % 3}" for number in range(30)))
    pipeline = building.pipeline("data=csv data.root=data data.val_fraction=0 augment=none train.batch_size=10")
    batches = list(pipeline.batches(1).take(6).as_numpy_iterator())
    for batch in batches:
        assert np.array_equal(np.rint((batch["image"].mean((1, 2, 3)) + 1) * 1.275), batch["label"].argmax(1))
    first, second = np.concatenate([batch["records"][:, 0] for batch in batches]).reshape(2, 30).tolist()
    assert sorted(first) == sorted(second) == list(range(30)) and first != second


def test_coco_crowds_are_not_taught_and_orphans_are_named():
    overrides = data.coco([(1, [8, 8, 30, 20], 0), (1, [8, 8, 30, 20], 1)], {1: "a"})
    pipeline = building.pipeline(overrides)
    examples = [pipeline.trace(record)[0][0].example for record in range(2)]
    assert examples[0].boxes.tolist() == [[8, 8, 38, 28]] and [one.classes.tolist() for one in examples] == [[0], [-1]]
    document = read("data/annotations/instances.json")
    document["annotations"][0]["image_id"] = 99
    data.write("data/annotations/instances.json", json.dumps(document))
    assert building.found(overrides)[0] == [("record_corrupt", "error", "annotations/instances.json#id=99")]


def test_yolo_among_litter():
    overrides = data.yolo(["0 0.5 0.5 0.5 0.25\r\n\r\n", "1\t0,5\t0,5\t0,5\t0,25", ""], "[]")
    data.write("data/labels/classes.txt", "cat\r\ndog\r\n".encode("utf-8-sig"))
    data.write("data/images/Thumbs.db", "")
    Path("data/images/1.png").rename("data/images/1.PNG")
    resolved = building.resolved(overrides)
    assert resolved.index.classes.names == ("cat", "dog") and len(resolved.index) == 3 and not resolved.findings.all
    assert resolved.index.boxes.tolist() == [[16, 24, 48, 40]] * 2


def test_bosch_labels_fold_and_validation_is_whole_drives():
    entries = [
        f"- {{path: ./rgb/train/drive{number % 5}/{number}.png, "
        f"boxes: [{{label: {label}, x_min: 1, x_max: 9, y_min: 1, y_max: 15}}]}}"
        for number, label in enumerate(["off", "RedLeft", "Green", "Yellow"] * 5)
        if data.picture(f"data/rgb/train/drive{number % 5}/{number}.png").any()
    ]
    data.write("data/train.yaml", "\n".join(entries))
    index = building.index("data=bosch data.root=data data.val_fraction=0.2")
    assert [index.classes.names[number] for number in index.box_classes[:4]] == ["Off", "Red", "Green", "Yellow"]
    assert len(index.indices("val")) == 4 and len(set(index.indices("val") % 5)) == 1
    assert len(building.index("data=bosch data.root=data data.labels=raw").classes.names) == 13
    assert building.index("data=bosch data.root=data data.labels=single").classes.names == ("TrafficLight",)


def test_a_flip_warns_of_labels_with_a_direction(capsys):
    overrides = data.voc([[("RedLeft", 1, 1, 30, 30), ("RedRight", 40, 40, 70, 70)]])
    building.resolved(overrides)
    assert "augment.flip.swap=[[RedLeft,RedRight]]" in capsys.readouterr().err
    swapped = building.pipeline(f"{overrides} augment.flip.swap=[[RedLeft,RedRight]] augment.flip.probability=1")
    assert "warning" not in capsys.readouterr().err
    assert swapped.trace(0)[0][1].example.classes.tolist() == [1, 0]


def test_bosch_without_its_data_says_what_to_do(cli):
    message = cli("train +recipe=ssd_mobilenet data=bosch", 3).err
    assert all(words in message for words in ("bosch-ros-pkg/bstld", "unzip", "data.root=", "data=demo"))
    assert not list(Path().glob("outputs/*/*"))


def test_a_users_own_source_plugs_in(cli):
    assert_source_contract(Ramps())
    data.write("my/data/ramps.yaml", "_target_: tests.support.code.Ramps\nrange: [0, 255]")
    cli(f"train --config-dir my {CLASSIFIER} data=ramps hydra.run.dir=run")
    assert read("run/records.jsonl")[3]["name"] == "ramp-3"


def test_a_source_without_files_leaves_one_index_and_its_changes_are_seen(monkeypatch):
    first, second = (catalog_of(Ramps()) for _ in range(2))
    monkeypatch.setattr(Ramps, "load", lambda *_: [data.noise(8, 8)])
    assert first.folder == second.folder != catalog_of(Ramps()).folder


def test_splits_of_a_set_without_records_are_refused_for_that():
    data.write("data/labels.json", '{"images": [], "annotations": [], "categories": []}')
    data.write("data/val.txt", "a.png")
    with pytest.raises(DataError, match="holds no records"):
        DatasetIndex(Coco(root="data", splits={"val": "val.txt"}))
