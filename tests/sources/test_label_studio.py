"""Label Studio's exports as its converter writes them."""

import pytest

from framework import sources
from framework.core.errors import DataError
from tests.support.layouts import each, lay_out, read

BOX = {"x": 10, "y": 10, "width": 30, "height": 30, "rectanglelabels": ["cat"]}


def exported(tasks, **settings):
    lay_out(each("{}.png") | {"export.json": tasks})
    return read(sources.LabelStudio(root="data", **settings))


def full(*results):
    return [{"id": n, "data": {"image": f"{n}.png"}, "annotations": [{"result": results}]} for n in range(6)]


def row(number, day=1, **results):
    about = {"annotator": "a@b.org", "annotation_id": 10 * number + day, "updated_at": f"2025-01-0{day}T00:00:00Z"}
    return {"image": f"/data/upload/1/0a1b2c3d-{number}.png", "camera": "north", "id": number, **results, **about}


def choice(control, name):
    return {"from_name": control, "type": "choices", "value": {"choices": [name]}}


def test_a_relation_is_passed_over_with_a_warning():
    records, remarks = exported(full({"type": "rectanglelabels", "value": BOX}, {"type": "relation", "from_id": "a"}))
    assert records[0].box_labels == ["cat"] and list(remarks) == ["label_detail_unread"]


def test_json_min_has_choices_under_any_name_and_the_tasks_data_is_none_of_them():
    assert [record.label for record in exported([row(n, animal="ab"[n % 2]) for n in range(6)])[0]] == list("ababab")
    assert exported([row(n, kinds={"choices": ["a", "b"]}) for n in range(6)])[0][0].tags == ["a", "b"]
    assert exported([row(n, choice="a", notes="blurred") for n in range(6)])[0][0].label == "a"


def test_the_latest_of_a_tasks_rows_in_json_min_counts():
    rows = [row(n, day, label=[BOX | {"rectanglelabels": [str(day)]}]) for n in range(6) for day in (1, 3, 2)]
    records, remarks = exported(rows)
    assert [record.box_labels for record in records] == [["3"]] * 6 and list(remarks) == ["label_detail_unread"]


@pytest.mark.parametrize(
    "tasks",
    [full(choice("animal", "cat"), choice("light", "dim")), [row(n, animal="cat", light="dim") for n in range(6)]],
)
def test_two_choices_controls_are_a_question(tasks):
    for settings in ({}, {"control": "animl"}):
        with pytest.raises(DataError, match=r"data.control=animal or data.control=light"):
            exported(tasks, **settings)
    records, remarks = exported(tasks, control="light")
    assert {record.label for record in records} == {"dim"} and "choices results" in remarks["label_detail_unread"]
