"""The multilabel and regressor recipes."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.errors import DataError
from framework.tasks.multilabel.scoring import _average_precision
from tests.support import building, data, read, shared_run

SMALL = "model.width=0.25 train.batch_size=16 data=csv data.root=data"


def table(header, rows, level=lambda number: 100):
    """A table of labels, with a noisy picture of some brightness for each row."""
    for number in range(len(rows)):
        data.write(f"data/{number}.png", data.encoded(data.noise(8, 8) // 8 + np.uint8(level(number))))
    data.write("data/labels.csv", "\n".join([f"file,{header}", *(f"{n}.png,{row}" for n, row in enumerate(rows))]))


def demo_predictions(cli, trained, task):
    root = Path(building.index(shared_run(task)).source.root)
    found = cli(f"predict {trained(task)} {root}/test --json").json
    return (
        found,
        list(csv.DictReader((root / "test.csv").open())),
        cli(f"evaluate {trained(task)} eval.split=test --json").json,
    )


def test_f1_per_label_is_that_of_the_predictions(cli, trained):
    found, rows, scores = demo_predictions(cli, trained, "multilabel")
    for label, own in scores["per_class"].items():
        said, true = np.array(
            [[label in entry["labels"], label in row["tags"]] for entry, row in zip(found, rows, strict=True)]
        ).T
        assert own["f1"] == (pytest.approx(2 * (said & true).sum() / (said.sum() + true.sum())) if true.any() else None)


def test_mae_is_that_of_the_predictions_in_each_columns_units(cli, trained):
    found, rows, scores = demo_predictions(cli, trained, "regressor")
    for name in ("metres", "lux"):
        errors = [abs(entry["numbers"][name] - float(row[name])) for entry, row in zip(found, rows, strict=True)]
        assert scores["per_class"][name]["mae"] == pytest.approx(np.mean(errors), rel=1e-3)
    assert "the lowest mae" in (trained("regressor") / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "kind", "word"), [("multilabel", "saved_model", "found"), ("regressor", "tflite", "lux")]
)
def test_they_preview_predict_and_export(cli, trained, task, kind, word):
    data.picture("photo.png")
    assert word in cli(f"predict {trained(task)} photo.png").out
    assert max(cli(f"export {trained(task)} --format {kind} --out model --json").json["difference"].values()) < 1e-3
    cli(f"preview {shared_run(task)} --out pictures")
    assert Path("pictures/preview.png").exists()


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9])), min_size=1, max_size=12))
def test_average_precision_is_the_area_under_the_stepped_curve(pairs):
    truth, chances = map(np.array, zip(*pairs, (True, 0.4), strict=True))
    area, recalled = 0.0, 0.0
    for threshold in sorted(set(chances), reverse=True):
        recall = truth[chances >= threshold].sum() / truth.sum()
        area, recalled = area + (recall - recalled) * truth[chances >= threshold].mean(), recall
    assert _average_precision(truth, chances) == pytest.approx(area)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("tags", ["cat dog", "dog", "", "cat"]),
        ("labels", ['"cat,dog"', "dog", "", "cat"]),
        ("tags", ["cat;dog", "dog;", "", "cat;cat"]),
        ("cat,dog", ["1,1", "0,1", "0,0", "1,0"]),
    ],
)
def test_a_column_of_tags_and_columns_of_flags_teach_the_same(header, rows):
    table(header, rows * 3)
    pipeline = building.pipeline(f"+recipe=multilabel {SMALL} augment=none")
    tags = {
        pipeline.index.names[record]: pipeline.trace(record)[0][0].example.tags.tolist()
        for record in range(len(pipeline.index))
    }
    assert pipeline.index.classes.names == ("cat", "dog")
    assert [tags[f"{n}.png"] for n in range(4)] == [[1, 1], [0, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize(("recipe", "label"), [("multilabel", "tags"), ("regressor", "numbers")])
def test_rows_of_an_array_are_labels(recipe, label):
    y = np.random.RandomState(0).randint(0, 2, (12, 3)) * (1 if recipe == "multilabel" else 2.5)
    np.savez("a.npz", x=data.floats(12, 8, 8, 3), y=y)
    pipeline = building.pipeline(f"+recipe={recipe} data=numpy data.root=a.npz augment=none")
    assert pipeline.index.classes.names == ("y0", "y1", "y2")
    np.testing.assert_array_equal([pipeline.trace(row)[0][0].example.labels[label] for row in range(12)], y)


@pytest.mark.slow
def test_numbers_are_learnt_whatever_their_scale(cli):
    levels = np.random.RandomState(0).randint(0, 200, 80)
    table("tiny,vast", [f"{level * 1e-9},{5e12 - level * 1e9}" for level in levels], levels.__getitem__)
    out = cli(f"train +recipe=regressor {SMALL} data.val_fraction=0.2 train.steps=120 hydra.run.dir=run").out
    scores = read("run/metrics.json")["per_class"]
    assert all(own["mae"] < own["baseline_mae"] / 4 for own in scores.values()) and list(scores) == ["tiny", "vast"]
    assert scores["tiny"]["mae"] < 2e-8 < 1e8 < scores["vast"]["mae"] and "mae" in out


def test_a_missing_number_and_a_mark_for_no_data_are_findings():
    table("age", [*(f"{20 + n}.5" for n in range(20)), "", "-999"])
    found, _ = building.found(f"+recipe=regressor {SMALL}")
    assert [(action, record) for code, action, record in found if code == "label_invalid"] == [
        ("error", "20.png"),
        ("error", "21.png"),
    ]


def test_numbers_that_float32_would_flatten_are_refused():
    table("seconds", [f"{1_700_000_000 + n}" for n in range(12)])
    with pytest.raises(DataError, match="Subtract 17000000"):
        building.resolved(f"+recipe=regressor {SMALL}")
