import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support import DETECTOR, building, data, read

GOOD = ("cat", 10, 10, 60, 60)
FIRST = "JPEGImages/0.png"


def boxes(overrides):
    index = building.index(overrides)
    return index.boxes[index.objects.kept].tolist()


def test_boxes_outside_are_clipped_or_dropped_and_both_counted():
    overrides = data.voc([[("cat", 50, 10, 101, 60), ("cat", 105, 10, 110, 60)]])
    assert building.found(overrides)[0] == [("box_outside_image", "fix", FIRST), ("box_outside_image", "drop", FIRST)]
    assert boxes(overrides) == [[50, 10, 100, 60]]


def test_an_inverted_box_is_swapped():
    overrides = data.voc([[("cat", 60, 10, 40, 60)]])
    assert building.found(overrides)[0] == [("box_inverted", "fix", FIRST)]
    assert boxes(overrides) == [[40, 10, 60, 60]]


@pytest.mark.parametrize(
    ("box", "code"),
    [(("cat", 40, 10, 40, 60), "box_empty"), (("cat", "nan", 10, 40, 60), "box_not_finite"), (GOOD, "box_duplicate")],
)
def test_a_useless_box_is_dropped_and_its_image_kept(box, code):
    overrides = data.voc([[GOOD, box]])
    assert building.found(overrides)[0] == [(code, "drop", FIRST)]
    assert boxes(overrides) == [[10, 10, 60, 60]]
    assert building.index(overrides).kept.all()


@pytest.mark.parametrize(
    ("box", "settings", "diagnosis"),
    [
        ((60, 50, 20, 30), "", "data.box_format=xywh"),
        ((10, 10, 60, 60), "data.box_units=fractions", "data.box_units=pixels"),
        ((0.1, 0.1, 0.6, 0.6), "", "data.box_units=fractions"),
        ((0.001, 0.001, 0.006, 0.006), "data.box_units=fractions", "twice"),
    ],
)
def test_a_wrong_convention_gets_one_diagnosis_and_no_repair(box, settings, diagnosis):
    found, messages = building.found(f"{data.voc([[('cat', *box)]] * 6)} {settings}")
    assert found == [("box_format_suspect", "error", None)]
    assert diagnosis in messages


def test_an_action_that_the_user_sets_wins_over_the_diagnosis():
    found, _ = building.found(f"{data.voc([[('cat', 60, 50, 20, 30)]] * 6)} validate.box_inverted.action=fix")
    assert [code for code, action, _ in found if action == "fix"] == ["box_inverted"] * 6
    assert "error" not in [action for _, action, _ in found]


@pytest.mark.parametrize(("declared", "cause"), [((200, 100), "swapped"), ((200, 400), "factor of 0.5")])
def test_a_size_mismatch_names_its_cause(declared, cause):
    found, messages = building.found(data.voc([[GOOD]], size=(100, 200), declared=declared))
    assert found == [("image_size_mismatch", "warn", FIRST)]
    assert cause in messages


def test_labels_match_by_case_and_others_get_the_nearest_name():
    overrides = data.voc([[("green", *GOOD[1:])], [("Gren", *GOOD[1:])]]) + " data.classes=[Green,Red]"
    found, messages = building.found(overrides + " validate.class_imbalance.action=ignore")
    assert found == [("label_unknown", "error", "JPEGImages/1.png")]
    assert "the nearest is 'Green'" in messages and "used once" in messages


def test_a_bare_off_is_a_class():
    index = building.index(data.yolo(["0 .5 .5 .4 .4", "1 .5 .5 .4 .4"], "[off, On]"))
    assert index.classes.names == ("off", "On")


def test_an_id_beyond_the_classes_is_unknown():
    found, _ = building.found(data.yolo([f"{number} .5 .5 .4 .4" for number in range(3)], "[a, b]"))
    assert found == [("label_unknown", "error", "images/2.png")]


def test_a_shift_is_named_and_can_be_set():
    overrides = data.coco([(0, [8, 8, 30, 30], 0), (1, [8, 8, 30, 30], 0)], {1: "a", 2: "b"})
    assert "data.label_offset=1" in building.found(overrides)[1]
    assert building.found(f"{overrides} data.label_offset=1")[0] == []


def test_gaps_are_mapped_densely_and_back(cli):
    overrides = data.coco([(key, [8, 8, 30, 30], 0) for key in (1, 2, 5)], {1: "a", 2: "b", 5: "c"})
    assert building.index(overrides).box_classes.tolist() == [0, 1, 2]
    cli(f"train {DETECTOR} {overrides} augment=none hydra.run.dir=run")
    cli("predict run data/images --min-score 0 --out out --no-draw")
    assert 5 in {result["category_id"] for result in read("out/coco.json")} <= {1, 2, 5}


def test_unlearnable_boxes_are_reported_and_kept():
    overrides = data.voc([[("cat", 600, 300, 608, 319)]] * 3, size=(720, 1280))
    stock = f"{overrides} input.fit=resize input.size=[300,300] model.anchors=[[16,60,60]]"
    found, messages = building.found(stock)
    assert {(code, action) for code, action, _ in found} == {("box_tiny", "warn"), ("anchor_coverage", "warn")}
    assert "100.0%" in messages and len(boxes(stock)) == 3
    assert building.found(overrides)[0] == []
    assert building.resolved(overrides).plan.input.fit == "crop"


@pytest.mark.parametrize(
    "sides, override, fit",
    [
        ([40] * 5, "", "crop"),
        ([40] * 3, "", "resize"),
        ([90] * 5, "", "resize"),
        ([40] * 4 + [400], "", "resize"),
        ([40] * 5, "input.size=[192,256]", "resize"),
    ],
)
def test_a_crowd_of_small_objects_is_shown_closer_unless_a_large_one_would_not_fit(sides, override, fit):
    frame = [("cat", 50 * place, 10, 50 * place + side, 10 + side) for place, side in enumerate(sides)]
    overrides = f"+recipe=ssd_mobilenet_small {data.voc([frame] * 2, size=(480, 640))} validate=none {override}"
    framing = building.resolved(overrides).plan.input
    assert (framing.fit, framing.scale) == (fit, 0.6 if fit == "crop" else 1)


def test_a_crowd_of_tiny_objects_keeps_the_resolution_that_one_gets():
    frame = [("cat", 50 * place, 10, 50 * place + 10, 20) for place in range(5)]
    overrides = f"+recipe=ssd_mobilenet_small {data.voc([frame] * 2, size=(720, 1280))} validate=none"
    framing = building.resolved(overrides).plan.input
    assert (framing.fit, framing.scale) == ("crop", 1)


@pytest.mark.parametrize("value", [255, 128, "palette"])
def test_mask_values_become_classes_and_are_never_blended(value):
    level = 3 if value == "palette" else value
    for number in range(4):
        data.picture(f"data/image/{number}.png")
        mask = Image.fromarray((data.noise()[..., 0] > 100).astype(np.uint8) * level)
        if value == "palette":
            mask.putpalette(list(range(12)))
        mask.save(data.write(f"data/mask/{number}.png", b""))
    pipeline = building.pipeline("data=paired_folders data.root=data input.fit=resize input.size=[23,23]")
    assert pipeline.index.mask_values == (0, level)
    assert np.unique(pipeline.batch(1)["mask"]).tolist() == [0, 1]


def test_leaks_by_image_and_by_group():
    for name in "abc":
        data.picture(f"data/{name}.png")
    shutil.copy("data/a.png", "data/copy.png")
    data.write(
        "data/all.csv", "file,label,split,video\na.png,x,train,1\nb.png,y,train,2\ncopy.png,x,val,3\nc.png,y,val,2\n"
    )
    found, messages = building.found("data=csv data.root=data")
    assert found == [("split_leak", "warn", "copy.png"), ("split_leak", "warn", "c.png")]
    assert "same image" in messages and "same group" in messages


def test_a_made_split_keeps_groups_whole():
    rows = [
        f"{number}.png,{number % 2},{number // 4}" for number in range(20) if data.picture(f"data/{number}.png").any()
    ]
    data.write("data/all.csv", "\n".join(["file,label,group", *rows]))
    held = building.index("data=csv data.root=data data.val_fraction=0.2").indices("val")
    assert len(held) == 4 and len(set(held // 4)) == 1


def test_duplicates_and_imbalance_are_warned_of():
    overrides = data.folders(count=1)
    for number in range(12):
        data.picture(f"data/a/more{number}.png")
    data.write("data/a/twin.png", data.encoded(data.picture("data/a/0.png")))
    assert building.found(f"{overrides} data.val_fraction=0")[0] == [
        ("record_duplicate", "warn", "a/twin.png"),
        ("class_imbalance", "warn", None),
    ]


def test_a_users_own_check_is_tuned_ordered_and_acted_on():
    mine = "+validate.too_bright={_target_:tests.support.code.TooBright,level:240,action:drop,before:image_missing}"
    resolved = building.resolved(f"{data.marked()} {mine}")
    order = list(resolved.plan.validate)
    assert order.index("too_bright") == order.index("image_missing") - 1
    assert [resolved.index.names[record] for record in np.flatnonzero(~resolved.index.kept)] == [data.MARKED]
