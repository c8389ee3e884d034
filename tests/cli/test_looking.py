from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from framework.core.lazy import tf
from tests.support import CLASSIFIER, DEMO, DETECTOR, data, read, stage


def test_inspect_shows_a_tfrecord(cli):
    data.shard("a.tfrecord", [record | {"weight": [0.5, np.nan]} for record in data.labelled()], "GZIP")
    document = cli("inspect a.tfrecord --record 3 --sheet sheet.png --json").json
    keys = {entry["key"]: entry for entry in document["keys"]}
    assert document["splits"]["train"]["records"] == 5 and document["record"]["label"] == [1]
    assert (
        keys["image"]["shape"] == [16, 16, 3]
        and keys["label"]["range"] == [0, 1]
        and "5 not finite" in keys["weight"]["dtype"]
    )
    assert Image.open("sheet.png").width > 400
    cli(f"check {' '.join(document['overrides'])}")
    assert "there are 5" in cli("inspect a.tfrecord --record 5", 2).err


def test_inspect_shows_what_no_source_can_read(cli):
    steps = tf.train.FeatureLists(feature_list={"speed": tf.train.FeatureList(feature=[data.feature([1.0, 2.0])] * 3)})
    with tf.io.TFRecordWriter("drive") as writer:
        writer.write(
            tf.train.SequenceExample(
                context=tf.train.Features(feature={"id": data.feature(b"x")}), feature_lists=steps
            ).SerializeToString()
        )
    text = cli("inspect drive").out
    assert "speed (sequence)" in text and "[3, 2]" in text
    assert "no format that Interlock knows" in cli(f"inspect {data.write('notes.txt', 'hello')}", 3).err


def test_inspect_gives_up_counting_a_huge_file(cli, monkeypatch):
    data.shard("a.gz", data.labelled(), "GZIP")
    monkeypatch.setattr("framework.sources.auto.candidates.MOST_COUNTED", 1)
    assert "at least: train 1 record" in cli("inspect a.gz").out


@pytest.mark.parametrize(
    "make",
    [
        lambda: data.voc([[("cat", 1, 1, 50, 50)]]),
        lambda: data.yolo(["0 .5 .5 .4 .4"], "[cat]"),
        lambda: data.coco([(1, [8, 8, 30, 30], 0)], {1: "cat"}),
        lambda: data.hdf5("data/a.h5", {"x": data.floats(4, 8, 8), "y": data.floats(4, 8, 8).round()}),
        data.folders,
    ],
)
def test_inspect_recognises_a_folder(cli, make):
    expected = make().split()[0]
    document = cli("inspect data --sheet sheet.png --record 0 --json").json
    assert (
        expected in document["overrides"]
        and document["keys"]
        and document["record"]["name"]
        and Path("sheet.png").exists()
    )


def test_inspect_is_not_misled_by_a_stray_table_and_reads_a_lone_label_file(cli):
    data.folders()
    data.write("data/notes.csv", "who,when\nme,today\n")
    assert cli("inspect data --json").json["format"] == "image_folder"
    assert (
        "1 record with 2 boxes"
        in cli(f"inspect {data.write('a.txt', '0 .5 .5 .4 .4' + chr(10) + '1 .5 .5 .2 .2')}").out
    )


def test_preview_shows_each_stage_with_its_real_range(cli):
    text = cli(f"preview {DETECTOR} {DEMO} --samples 2 --out out").out
    assert [line.split()[0] for line in text.splitlines()[1:4]] == [
        "read",
        "augment.flip",
        "augment.zoom",
    ] and "[-1, 1]" in text
    assert (
        Path("out/preview.html").read_text().count("data:image/jpeg") == 2 * 9
        and Image.open("out/preview.png").width > 1000
    )


@pytest.mark.charts
def test_pages_are_whole_and_users_text_stays_text(cli, monkeypatch):
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    names = ["<b>x</b>", "=1+1", "${oc.env:SECRET_TOKEN}", "$\\frac$"]
    overrides = data.coco(
        [(number % 4, [8, 8, 30, 90], 0) for number in range(2)]
        + [(number % 4, [8, 8, 30, 30], 0) for number in range(12)],
        dict(enumerate(names)),
    )
    cli(f"train {DETECTOR} {overrides} data.val_fraction=0.4 hydra.run.dir=run")
    for page in ("run/report.html", "run/check.html"):
        text = Path(page).read_text()
        assert (
            "&lt;b&gt;x&lt;/b&gt;" in text
            and "<b>x</b>" not in text
            and "data:image/svg+xml" in text
            and "data:image/jpeg" in text
        )
        assert 'src="http' not in text and "<script" not in text
    assert all(
        heading in Path("run/report.html").read_text()
        for heading in ("Highest losses", "Findings", "Pipeline", "interlock reproduce run")
    )
    assert list(cli("evaluate run --json").json["per_class"]) == names
    cli("train --config-path run --config-name config hydra.run.dir=again")
    assert list(read("again/metrics.json")["per_class"]) == names
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_without_a_validation_split_it_says_so_and_goes_on(cli):
    assert (
        "no validation split" in cli(f"train {CLASSIFIER} {data.folders()} data.val_fraction=0 hydra.run.dir=run").err
    )
    assert read("run/metrics.json") == {"split": None, "step": 6}
    assert "eval.split=" in cli("evaluate run eval.split=tran", 3).err
    data.folders("other", 2)
    assert cli("evaluate run data.root=other --json").json["records"] == 4


def test_a_run_that_waits_for_input_names_the_slowest_stage(cli, monkeypatch):
    monkeypatch.setattr("framework.engine.train.timing._SAMPLES", 4)
    monkeypatch.setattr("framework.workflows.train._WORTH_TIMING", 0)
    monkeypatch.setattr("framework.workflows.train._LONG_WAIT", 0)
    assert (
        "slowest stage is augment.mine"
        in cli(f"train {CLASSIFIER} {DEMO} augment=none validate=none {stage('slow')}").out
    )


def test_doctor(cli):
    text = cli("doctor").out
    assert "tensorflow" in text and "right, in" in text and "bfloat16 units" in text
