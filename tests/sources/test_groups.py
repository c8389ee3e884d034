"""Groups are read under any usual name, in every reader whose labels can state one."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.errors import DataError
from framework.index.catalog.groups import GroupCollector
from framework.sources import Record
from framework.sources.layout.groups import kind_of_group
from tests.support import building, data
from tests.support.layouts import coco, each, lay_out

_RECORDS = range(24)
_IN_FOURS = [n // 4 for n in _RECORDS]


def table(**columns):
    columns = {"file": [f"{n}.png" for n in _RECORDS], "label": ["ab"[n % 2] for n in _RECORDS]} | columns
    rows = [columns, *zip(*columns.values(), strict=True)]
    lay_out(each("{}.png", numbers=_RECORDS) | {"labels.csv": "\n".join(",".join(map(str, row)) for row in rows)})
    return "data=csv data.root=data"


def numbered(values):
    """Each value as the order of its first use."""
    numbers = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


def groups(overrides):
    return numbered(building.index(f"{overrides} validate=none").catalog.groups.tolist())


def test_usual_names_are_known_and_others_are_not():
    usual = "group_id video_id subject_id lesion_id PatientID case study series session scene clip slide site groups "
    usual += "StudyInstanceUID source_video image/video_id person_id seq_name"
    assert all(map(kind_of_group, usual.split()))
    assert not any(map(kind_of_group, ["id", "age_group", "image_id", "person", "volume", "lesion_type", "website"]))


def test_a_group_is_held_out_whole_and_the_choice_is_printed_each_time(capsys):
    overrides = table(subject_id=[f"P{group}" for group in _IN_FOURS])
    for _ in range(2):
        index = building.index(overrides)
        assert "records of one subject_id stay together: 6 groups" in capsys.readouterr().err
    train, val = ({_IN_FOURS[record] for record in index.indices(split)} for split in ("train", "val"))
    assert val and not train & val


def test_columns_join_groups_unless_they_count_anew_or_are_the_class(capsys):
    lesions = [0, 1, 2, 3, 3, *range(5, 24)]  # one is filed under two patients
    overrides = table(SubjectID=_IN_FOURS, lesion_id=lesions, session=[n % 4 for n in _RECORDS], site=["x"] * 24)
    assert groups(overrides) == numbered(max(group, 1) for group in _IN_FOURS)
    assert "session makes no groups" in capsys.readouterr().err
    assert groups(f"{overrides} data.group_by=[session]") == [n % 4 for n in _RECORDS]
    assert groups(f"{overrides} data.group_by=[]") == [0] * 24
    with pytest.raises(DataError, match="group_by names ward"):
        groups(f"{overrides} data.group_by=[ward]")
    assert groups(table(scene=[n % 2 for n in _RECORDS])) == [0] * 24


def test_a_missing_value_relates_nothing_and_a_group_is_no_target():
    index = building.index(table(case=[1, "1.0", 2, 2, *["nan", ""] * 10]))
    assert numbered(index.catalog.groups[:4]) == [0, 0, 1, 1] and not index.catalog.groups[4:].any()
    rows = "".join(f"{n}.png,{n * 1.5},{n // 4}\n" for n in _RECORDS)
    data.write("data/labels.csv", f"file,age,subject\n{rows}")
    assert building.index("+recipe=regressor data=csv data.root=data").classes.names == ("age",)


def with_videos(root="data"):
    document = coco(_RECORDS)
    for image in document["images"]:
        image["video_id"] = image["id"] // 4
    lay_out(each("{}.png", numbers=_RECORDS) | {"labels.json": document}, root)
    return f"data=coco data.root={root}"


def test_every_table_like_reader_reads_them():
    labels, pixels = np.arange(24) % 2, (data.floats(24, 4, 4) * 255).astype(np.uint8)
    np.savez("set.npz", images=pixels, diagnosis=labels, patient_id=_IN_FOURS)
    rows = [["label", *(f"pixel{n}" for n in range(16)), "subject"]]
    rows += [[labels[n], *pixels[n].ravel(), n // 4] for n in _RECORDS]
    data.write("pixels/train.csv", "\n".join(",".join(map(str, row)) for row in rows))
    lines = (json.dumps({"file_name": f"{n}.png", "label": n % 2, "clip": n // 4}) for n in _RECORDS)
    lay_out(each("{}.png", numbers=_RECORDS) | {"metadata.jsonl": "\n".join(lines)}, "hub")
    for overrides in (
        with_videos(),
        "data=numpy data.root=set.npz",
        "data=csv data.root=pixels",
        "data=huggingface data.root=hub",
        data.shard("a.tfrecord", [one | {"video_id": n // 4} for n, one in enumerate(data.labelled(24))]),
    ):
        assert groups(overrides) == _IN_FOURS, overrides


@pytest.mark.parametrize(("name", "keeps"), [("coco", True), ("od_tfrecord", True), ("yolo", False), ("voc", False)])
def test_a_copy_keeps_its_groups_or_says_that_it_does_not(cli, name, keeps):
    cli(f"convert {with_videos()} data.val_fraction=0 --format {name} --out copy")
    with Path("copy/changelog.csv").open() as file:
        assert ("groups" in [row["code"] for row in csv.DictReader(file)]) != keeps
    assert (groups(f"data={name} data.root=copy") == _IN_FOURS) == keeps


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 30)), min_size=1, max_size=20), st.randoms())
def test_related_records_share_a_group_in_any_order(rows, random):
    def names(rows):
        collector = GroupCollector(("patient", "video"))
        for patient, video in rows:
            collector.add(Record("", related=[("patient", str(patient)), ("video", str(video))]), -1)
        grouping = collector.grouping()
        return {row: grouping.names[group] for row, group in zip(rows, grouping.of_records, strict=True)}

    found = names(rows)
    assert found == names(random.sample(rows, len(rows)))
    for row in rows:
        reached = {row}
        for _ in rows:
            reached |= {other for other in rows if any(other[0] == one[0] or other[1] == one[1] for one in reached)}
        assert reached == {other for other in rows if found[other] == found[row]}
