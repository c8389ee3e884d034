"""`data.rename` renames, merges and drops classes, and the saved config reads the same way again."""

import numpy as np
import pytest

from framework.core.errors import ConfigError, DataError
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from tests.support import CLASSIFIER, DETECTOR, UNET, building
from tests.support.layouts import HEIGHT, WIDTH, coco, each, lay_out

LINES = "0 .3 .3 .3 .3\n1 .6 .6 .3 .3\n2 .5 .5 .8 .8\n"


def twice(overrides):
    """Resolved from the overrides, and then from the config that a run would save."""
    first = building.resolved(overrides)
    again = ResolvedPlan.of(Plan.of(first.plan.config()))
    assert again.plan.config() == first.plan.config() and not first.findings.errors()
    return first, again


def box_names(index):
    return [index.classes.names[number] for number in index.box_classes[index.boxes_of(0)]]


@pytest.mark.parametrize(
    ("listed", "rename", "names", "ids"),
    [
        ("car\nvan\ndog", "{Car:vehicle,van:vehicle}", ["vehicle", "vehicle", "dog"], [0, 2]),
        ("car\nvan\ndog", "{car:null,van:dog,dog:van}", ["dog", "van"], [1, 2]),
        (None, "{0:null,1:van}", ["van", "2"], [1, 2]),
        ("car\nvan", "{2:van}", ["car", "van", "van"], [0, 1]),
    ],
)
def test_boxes_are_renamed_merged_or_dropped(listed, rename, names, ids):
    lay_out(each("images/{}.png") | each("labels/{}.txt", LINES) | ({"classes.txt": listed} if listed else {}))
    for resolved in twice(f"{DETECTOR} data=yolo data.root=data data.rename={rename}"):
        assert box_names(resolved.index) == names and resolved.index.classes.output_ids == ids
        assert resolved.plan.data.classes == tuple(dict.fromkeys(names))


def test_a_classifiers_dropped_class_takes_its_records_along_and_is_counted(capsys):
    lay_out(each("a/{}.png") | each("b/{}.png") | each("c/{}.png") | each("d/{}.png"))
    for resolved in twice(f"{CLASSIFIER} data=image_folder data.root=data data.rename={{b:null,d:a}}"):
        index = resolved.index
        assert {(index.names[n][0], index.labels[n]) for n in index.indices("all")} == {("a", 0), ("c", 1), ("d", 0)}
        assert not resolved.findings.all
    assert "rename drops: b (6)" in capsys.readouterr().err


def test_mask_values_merge_and_a_dropped_one_is_ignored():
    mask = np.uint8(np.indices((HEIGHT, WIDTH))[1] // 8)
    lay_out(each("images/{}.png") | each("masks/{}.png", mask))
    for resolved in twice(f"{UNET} data=paired_folders data.root=data data.rename={{0:ground,1:null,2:cell,3:cell}}"):
        assert resolved.index.classes.names == ("ground", "cell")
        read = building.pipeline(resolved).trace(0)[0][0].example.mask
        assert np.array_equal(np.asarray(read)[..., 0], np.array([0, -1, 1, 1])[mask])


def test_outlines_are_painted_under_their_new_names():
    lay_out(each("{}.png") | {"train.json": coco(category=2, segmentation=[[2, 3, 12, 3, 12, 19, 2, 19]])})
    for resolved in twice(f"{UNET} data=coco data.root=data data.rename={{cat:background,dog:pet}}"):
        index = resolved.index
        assert index.classes.names == ("background", "pet") and index.classes_in(index.read(0)[1]).sum() == 160


def test_tags_merge_and_a_dropped_one_is_not_unknown():
    lay_out(
        each("{}.png") | {"labels.csv": "file,tags\n" + "".join(f"{n}.png,{'a b' if n else 'c'} d\n" for n in range(6))}
    )
    for resolved in twice("+recipe=multilabel input.size=[16,16] data=csv data.root=data data.rename={b:a,d:null}"):
        assert resolved.index.classes.names == ("a", "c")
        assert building.pipeline(resolved).trace(1)[0][0].example.tags.tolist() == [1, 0]


def test_columns_of_numbers_are_renamed_or_dropped_but_not_merged():
    table = "file,mass,depth\n" + "".join(f"{n}.png,{n}.5,1{n}.25\n" for n in range(6))
    lay_out(each("{}.png") | {"labels.csv": table})
    overrides = "+recipe=regressor input.size=[16,16] data=csv data.root=data data.rename="
    for resolved in twice(overrides + "{mass:null,depth:z}"):
        (field,) = resolved.view.fields
        assert field.distributions(resolved.index)["z"].tolist() == [10.25 + n for n in range(6)]
    with pytest.raises(DataError, match="several columns"):
        building.resolved(overrides + "{mass:depth}")


@pytest.mark.parametrize(
    ("rename", "message"),
    [("{dgo:cat}", "Did you mean dog"), ("{cat:null,dog:null}", "every class"), ("\"{cat:''}\"", "write null")],
)
def test_a_rename_that_cannot_be_meant_is_refused(rename, message):
    lay_out(each("cat/{}.png") | each("dog/{}.png"))
    with pytest.raises(ConfigError, match=message):
        building.resolved(f"{CLASSIFIER} data=image_folder data.root=data data.rename={rename}")
