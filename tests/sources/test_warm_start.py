"""A warm start opens no label file, and yet notices every change."""

import dataclasses
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from framework.index.dataset import DatasetIndex
from framework.sources import AutoDetect, Coco, Csv, ImageFolder, Voc
from tests.support.layouts import PHOTO, coco, each, lay_out, voc

OUTLINED = coco(segmentation=[[2, 3, 12, 3, 12, 19]])
TABLE = "file,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(6))
LAYOUTS = {
    "coco": ({"labels.json": coco()}, Coco(root="data")),
    "a file as the root": ({"labels.json": coco()}, Coco(root="data/labels.json")),
    "outlines": ({"labels.json": OUTLINED}, Coco(root="data").for_task(("segmentation",))),
    "auto": ({"labels.json": coco()}, AutoDetect(root="data")),
    "csv": ({"labels.csv": TABLE}, Csv(root="data")),
    "voc": (each("{}.xml", voc()), Voc(root="data")),
}


def facts(index):
    return index.contents, index.fingerprint, index.settled_source(), index.boxes.tolist(), index.read(0)[-1].tolist()


def fresh(source):
    return dataclasses.replace(source)  # without what it has cached


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_warm_start_parses_no_labels_and_gives_and_says_the_same(layout, capsys):
    labels, source = LAYOUTS[layout]
    root = lay_out(labels | each("{}.png"))
    cold, said = DatasetIndex(fresh(source)), capsys.readouterr().err
    calls = set()
    sys.setprofile(lambda frame, *_: calls.add((Path(frame.f_code.co_filename).parent.name, frame.f_code.co_name)))
    try:
        warm = DatasetIndex(fresh(source))
        assert warm.native_loader()
    finally:
        sys.setprofile(None)
    assert ("catalog", "open_source") in calls and warm.source.path.is_relative_to(root)
    assert not {name for _, name in calls} & {"contents", "records", "read_json_labels", "_first_sheet", "rank"}
    assert facts(warm) == facts(cold)
    assert capsys.readouterr().err.splitlines() == [line for line in said.splitlines() if line.startswith("data:")]


def test_every_kind_of_change_is_noticed():
    def index():
        return DatasetIndex(AutoDetect(root="data", val_fraction=0))

    lay_out({"labels.json": coco()} | each("{}.png"))
    assert index().classes.names == ("cat", "dog")
    labels = Path("data/labels.json")
    labels.write_text(labels.read_text().replace("dog", "cow"))
    assert index().classes.names == ("cat", "cow")
    lay_out({"0.png": np.zeros((9, 9, 3), np.uint8)})
    assert index().sizes[0].tolist() == [9, 9]
    labels.unlink()
    lay_out(each("{}.xml", voc("fox")))
    assert isinstance(index().source, Voc) and index().classes.names == ("fox",)


def test_images_that_arrive_outside_the_root_are_noticed():
    lay_out({"annotations/labels.json": coco()} | each("images/{}.png", numbers=range(5)))
    assert DatasetIndex(Coco(root="data/annotations")).readable.sum() == 5
    lay_out({"images/5.png": PHOTO})
    assert DatasetIndex(Coco(root="data/annotations")).readable.all()


def test_an_empty_class_folder_counts_as_on_a_cold_start(monkeypatch):
    lay_out(each("a/{}.png") | each("c/{}.png"))
    DatasetIndex(ImageFolder(root="data"))
    Path("data/b").mkdir()
    warm = DatasetIndex(ImageFolder(root="data"))
    monkeypatch.setenv("INTERLOCK_CACHE", "another")
    assert warm.contents == DatasetIndex(ImageFolder(root="data")).contents


def test_painted_masks_that_were_cleared_from_the_cache_are_painted_again(monkeypatch):
    monkeypatch.setenv("INTERLOCK_CACHE", "cache")
    labels, source = LAYOUTS["outlines"]
    lay_out(labels | each("{}.png"))
    before = facts(DatasetIndex(fresh(source)))
    shutil.rmtree("cache/unpacked")
    assert facts(DatasetIndex(fresh(source))) == before
