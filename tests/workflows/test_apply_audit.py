"""`convert --apply`: the suggestions that a user kept, in a copy."""

from pathlib import Path

from framework.io.tables import to_csv
from framework.reports.audit_page import audit_rows
from tests.support import data
from tests.workflows.test_convert import snapshot
from tests.workflows.test_convert_shapes import outlined
from tests.workflows.test_drafts import read_back

_FRAME = [("cat", 10, 20.54, 60, 70), ("007", 5, 5, 30, 40), ("cat", 70, 70, 90, 90)]
_HEADER = "record,suggestion,label\n"


def doubt(score, action, name, box, label=None):
    old = label and {"class": label[0], "box": [round(value, 1) for value in label[1:]]}
    return {"score": score, "kind": "", "label": old, "suggestion": {"action": action, "class": name, "box": box}}


def table():
    """As an audit writes it."""
    first = doubt(0.9, "move", "cat", [12, 22, 62, 72.5], _FRAME[0])
    further = [doubt(0.6, "rename", "cat", [5, 5, 30, 40], _FRAME[1]), doubt(0.5, "add", "007", [40, 1, 50, 9])]
    second = doubt(0.7, "remove", "cat", [70, 70, 90, 90], _FRAME[2])
    entries = [first | {"also": further}, second | {"also": []}, second | {"also": [], "score": 0, "suggestion": None}]
    records = [entry | {"record": f"JPEGImages/{n}.png", "split": "train"} for n, entry in enumerate(entries)]
    return to_csv(audit_rows({"records": records, "suggestions": "model-labelled"}))


def labels(root):
    index = read_back(root)
    rows = zip(index.box_records, index.box_classes, index.boxes.astype(float).round(2), strict=True)
    return [(int(record), index.classes.names[number], *box) for record, number, box in rows]


def test_each_kept_row_corrects_one_box_and_applying_twice_is_refused(cli):
    overrides = data.voc([_FRAME] * 3) + " data.val_fraction=0"
    assert [line.split(",")[1] for line in table().splitlines()[1:]] == ["0.9", "0.7", "0.6", "0.5", "0"]
    before = snapshot()
    data.write("kept.csv", ("My audit,,,,,,\r\n" + table().replace("record,", "Record ,")).encode("utf-16"))
    done = cli(f"convert {overrides} --apply kept.csv --out copy --json").json
    assert {action: number for code, action, number in done["counts"] if code == "audit"} == dict.fromkeys(
        ("move", "remove", "rename", "add", "skip"), 1
    )
    corrected = [(0, "cat", 12, 22, 62, 72.5), (0, "cat", 5, 5, 30, 40), (0, *_FRAME[2]), (0, "007", 40, 1, 50, 9)]
    assert labels("copy") == [*corrected, *((1, *box) for box in _FRAME[:2]), *((2, *box) for box in _FRAME)]
    assert snapshot() == before and done["format"] == "voc"
    refused = cli("convert data=voc data.root=copy --apply kept.csv --out again", 3).err
    assert "4 of the 5 rows" in refused and "no longer has the label cat [10, 20.5" in refused
    assert not Path("again").exists()


def test_every_row_that_does_not_fit_is_named(cli):
    overrides = data.voc([_FRAME] * 2) + " data.exclude=[JPEGImages/1.png]"
    rows = {
        '0.png,"remove cat [70, 70, 90, 90]","cat [70, 70, 90, 90]"': None,
        '0.png,"rename 7 [70, 70, 90, 90]","cat [70, 70, 90, 90]"': "an earlier row",
        '9.png,"add cat [1, 1, 9, 9]",': "no such record",
        '1.png,"add cat [1, 1, 9, 9]",': "excluded",
        '0.png,"add cats [1, 1, 9, 9]",': "Did you mean cat?",
        '0.png,"add cat [1, 1, 900, 9]",': "within its 100x100",
        '0.png,"add cat [1, 1, nan, 9]",': "within its 100x100",
        '0.png,"add cat [1, 1, 9]",': "not a class and a box",
        '0.png,"remove cat [1, 1, 9, 9]",': "`label` is empty",
        "0.png,class cat share 0.2,": "no correction of detection data",
    }
    data.write("kept.csv", _HEADER + "".join(f"JPEGImages/{row}\n" for row in rows))
    refused = cli(f"convert {overrides} --apply kept.csv --out copy --json", 3).json["refused"]
    for line, (problem, words) in enumerate(zip(refused, filter(None, rows.values()), strict=True), 3):
        assert problem.startswith(f"line {line},") and words in problem
    for text, words in (("a,b\n", "no header row"), (_HEADER, "no row of kept.csv has a suggestion")):
        data.write("kept.csv", text)
        assert words in cli(f"convert {overrides} --apply kept.csv --out copy", 3).err


def test_a_new_box_leaves_the_outlines_with_their_objects_and_an_outline_cannot_be_moved(cli):
    outlined()
    overrides = "data=coco data.root=data data.val_fraction=0"
    original = read_back("data")
    record, name = original.names[0], original.classes.names[original.box_classes[0]]
    data.write("kept.csv", f'{_HEADER}{record},"move {name} [1, 1, 9, 9]","{name} [4, 3, 28, 21]"')
    assert "has an outline" in cli(f"convert {overrides} --apply kept.csv --out copy", 3).err
    data.write("kept.csv", f'{_HEADER}{record},"add {name} [1, 1, 3, 3]",')
    cli(f"convert {overrides} --apply kept.csv --out copy")
    copy = read_back("copy")
    masks = [[index.objects.mask(row, 24, 32) for row in range(len(index.boxes))] for index in (original, copy)]
    assert masks[0] == masks[1][:1] + masks[1][2:] and copy.boxes[1].tolist() == [1, 1, 3, 3]


def test_classes_and_tags_are_corrected(cli):
    overrides = data.folders() + " data.val_fraction=0"
    data.write("kept.csv", "record;score;suggestion;label\na/0.png;0,2;B;a\n")
    assert "score under 0.5" in cli(f"convert {overrides} --apply kept.csv --out copy").err
    assert Path("copy/train/b/0.png").read_bytes() == Path("data/a/0.png").read_bytes()
    data.write("kept.csv", f"{_HEADER}a/0.png,a,b\n")
    assert "no longer b" in cli(f"convert {overrides} --apply kept.csv --out again", 3).err

    data.write("data/tags.csv", "image,x,y\na/0.png,1,1\na/1.png,0,1\na/2.png,0,0\n")
    data.write("kept.csv", f"{_HEADER}a/0.png,remove x,x\na/2.png,add x,\na/1.png,add x,\n")
    overrides = "+recipe=multilabel data.val_fraction=0"
    command = f"convert {overrides} data=csv data.root=data/tags.csv --apply kept.csv --out tags"
    assert "Use --format label_studio" in cli(command, 2).err
    cli(f"{command} --format label_studio")
    uses = read_back("tags").class_uses()
    assert sorted(uses.tolist()) == [[0, 1], [1, 0], [1, 1], [2, 0]]
