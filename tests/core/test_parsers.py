"""Any damage to a label file gives a finding or a clear error, never a traceback."""

import contextlib
import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framework.core.errors import DataError, InterlockError, RecordError
from framework.io import images, text
from framework.io.tables import to_csv
from framework.io.textproto import read_textproto
from framework.plan.resolved import ResolvedPlan
from framework.runs import saved_config
from framework.workflows.od_import.convert import import_config
from tests.support import building, data
from tests.support.od import PIPELINE

EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 6),
        st.sampled_from(
            [b"", b"\0", b"\xff", b"{", b"]", b'"', b",", b"\n", b"-", b"1e999", b"nan", b"null", b": ", b"<"]
        ),
    ),
    min_size=1,
    max_size=3,
)


def damaged(content, edits):
    for place, removed, added in edits:
        start = int(place * len(content))
        content = content[:start] + added + content[start + removed :]
    return content


def write_bosch():
    data.picture("data/rgb/train/d/0.png")
    data.write(
        "data/train.yaml",
        "- boxes:\n  - {label: Red, x_min: 1, x_max: 9, y_min: 1, y_max: 9}\n  path: rgb/train/d/0.png\n",
    )
    return "data=bosch data.root=data"


def write_csv():
    data.picture("data/a.png")
    data.write("data/a.csv", "file,width,height,label,xmin,ymin,xmax,ymax\na.png,16,16,cat,1,1,9,9\n")
    return "data=csv data.root=data"


def write_od():
    data.shard("data/a.record", [data.od_record()])
    data.write("data/map.pbtxt", "item { id: 1 name: 'cat' }")
    return "data=od_tfrecord data.root=data"


FILES = {
    "data/Annotations/0.xml": lambda: data.voc([[("cat", 1, 1, 50, 50)]]),
    "data/labels/0.txt": lambda: data.yolo(["0 .5 .5 .4 .4"], "[a]"),
    "data/data.yaml": lambda: data.yolo(["0 .5 .5 .4 .4"], "[a, b]\ntrain: images\n"),
    "data/annotations/instances.json": lambda: data.coco([(1, [8, 8, 30, 30], 0)], {1: "a"}),
    "data/train.yaml": write_bosch,
    "data/a.csv": write_csv,
    "data/map.pbtxt": write_od,
    "a.tfrecord": lambda: data.shard("a.tfrecord", data.labelled(2), "GZIP"),
}


@pytest.mark.parametrize("name", FILES)
def test_damaged_label_files(name):
    plan, clean, refused = building.plan(FILES[name]()), Path(name).read_bytes(), []

    @given(EDITS)
    def read(edits):
        data.write(name, damaged(clean, edits))
        try:
            refused.append(bool(ResolvedPlan.of(plan).findings.all))
        except InterlockError:
            refused.append(True)

    read()
    assert any(refused)


@settings(max_examples=150)
@given(EDITS)
def test_a_damaged_pipeline_config_gives_a_recipe_or_a_clear_error(edits):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InterlockError):
        import_config(
            data.write(f"{folder}/a.config", damaged(PIPELINE.encode(), edits)), Path(folder, "recipe/x.yaml")
        )
        assert Path(folder, "recipe/x.yaml").exists()


@pytest.mark.parametrize(
    ("reader", "content", "limit"),
    [
        (text.read_yaml, "[" * 100 + "]" * 100, "nests deeper"),
        (
            text.read_yaml,
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases expand",
        ),
        (text.read_xml, '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a>&y;</a>', "entities"),
        (text.read_json_labels, "[" * 100_000, "not valid JSON"),
        (read_textproto, "a {" * 10_000, "nests deeper"),
    ],
    ids=["yaml nesting", "yaml aliases", "xml entities", "json nesting", "proto nesting"],
)
def test_limits(reader, content, limit):
    with pytest.raises(DataError, match=limit):
        reader(data.write("file", content))


def test_size_limits(monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 100)
    np.savetxt("small.gz", np.zeros(1000))
    for path in (data.write("file", "x" * 101), Path("small.gz")):
        with pytest.raises(DataError, match="over the limit"):
            text.read_text(path)
    monkeypatch.setattr(images, "MAX_PIXELS", 255)
    with pytest.raises(RecordError, match="over the limit"):
        images.decode(data.encoded(data.noise()))


def test_yaml_tags_run_nothing():
    assert text.read_yaml(data.write("a.yaml", "!!python/object/apply:os.mkdir [made]")) == ["made"]
    assert not Path("made").exists()


@given(
    st.lists(
        st.text(alphabet="${}\\:oc.env'\" 1e_?", max_size=8)
        | st.sampled_from(["${oc.env:HOME}", "off", "1e3", "null"]),
        max_size=4,
    )
)
def test_any_text_survives_a_saved_config(names):
    config = {"data": {"classes": names}}
    assert saved_config.load(data.write("config.yaml", saved_config.to_yaml(config)))["data"]["classes"] == names


def test_formulas_stay_text_in_csv():
    assert next(csv.reader(io.StringIO(to_csv([["=1+1", "@x", "-0.5", -1]])))) == ["'=1+1", "'@x", "-0.5", "-1"]
