"""Choosing each class's threshold: by hand, or for a goal on val."""

import csv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.errors import ConfigError
from framework.models import Problem
from framework.runs.curves import read_curves, write_curves
from framework.runs.run import Run
from framework.tasks.curves import Curve
from framework.tasks.detection.predictions import BoxPredictions
from framework.workflows.min_score import as_text, lowest_score, rules_in
from framework.workflows.thresholds import thresholds_for
from tests.support import building, read, shared_run


@given(st.integers(0, 10**6), st.sampled_from([0.3, 0.5, 0.8, 0.95, 1]))
def test_no_other_threshold_serves_a_goal_better(seed, target):
    rng = np.random.RandomState(seed)
    scores = np.float32(-np.sort(-rng.rand(30).round(rng.choice([1, 7]))))  # some with many ties
    scores[5] = max(np.nextafter(scores[4], 0), scores[6])
    hits = np.append(rng.rand(29) < scores[:-1], True)
    curve = Curve(scores, hits, int(hits.sum()) + rng.randint(3))

    def counted(threshold):
        kept = hits[scores >= np.float32(threshold)]
        return kept.mean(), kept.sum() / curve.count

    every = [counted(score) for score in scores if hits[scores >= score].any()]  # from the highest down
    enough = min(target, max(recall for _, recall in every)) - 1e-9
    assert counted(curve.for_recall(target)) == next(pair for pair in every if pair[1] >= enough)
    enough = min(target, max(precision for precision, _ in every)) - 1e-9
    precise = (pair for pair in every if pair[0] >= enough)
    assert counted(curve.for_precision(target)) == max(precise, key=lambda pair: pair[::-1])
    precision, recall = curve.at(curve.for_best_f1())
    assert (precision, recall) == counted(curve.for_best_f1())
    assert 1 / precision + 1 / recall == pytest.approx(min(1 / p + 1 / r for p, r in every))


@pytest.mark.parametrize(
    ("asked", "text", "lowest"),
    [
        (0.4, "0.4", 0.4),
        ("0", "0", 0),
        ("recall:0.95", "recall:0.95", 1),
        ("RBC=0.5, WBC=.7", "RBC=0.5,WBC=0.7", 0.5),
        ("best,a=b=precision:0.9,tv, monitor=0.005", "best,a=b=precision:0.9,tv, monitor=0.005", 0.005),
        ({"RBC": np.float32(0.5), 7: "recall:1"}, "RBC=0.5,7=recall:1", 0.5),
    ],
)
def test_every_form_is_read(asked, text, lowest):
    assert as_text(rules_in(asked)) == text and lowest_score(asked) == lowest


@pytest.mark.parametrize(
    "asked",
    [1.5, "nan", "", "recall:95", "recall:0", "recal:0.9", "RBC", "RBC=", "RBC=2", "a=0.1,a=0.2", "0.1,0.2", [0.5]],
)
def test_any_other_is_refused_with_the_forms(asked):
    with pytest.raises(ConfigError, match=r"recall:0\.95"):
        lowest_score(asked)


def test_stored_curves_serve_only_their_own_weights(tmp_path, capsys):
    write_curves(
        tmp_path, 7, [Curve(np.float32([]), np.zeros(0, bool), 0), Curve(np.float32([0.5]), np.array([True]), 2)]
    )
    assert [curve.at(0.5) for curve in read_curves(tmp_path, 7)] == [(None, None), (1, 0.5)]
    assert read_curves(tmp_path, 8) == []
    (tmp_path / "curves.npz").write_bytes((tmp_path / "curves.npz").read_bytes()[:99])
    assert read_curves(tmp_path, 7) == [] and "is damaged" in capsys.readouterr().err


@pytest.fixture
def choose(copy_of):
    """`thresholds_for` a run that has these curves."""
    run, scores = Run(copy_of("detection")), np.float32(np.arange(90, 10, -2) / 100)
    curves = {
        "good": Curve(scores, scores > 0.31, 30),
        "weak": Curve(scores, np.arange(40) % 2 == 1, 40),
        "rare": Curve(np.float32([0.8, 0.012]), np.array([True, True]), 2),
        "unfound": Curve(scores, scores < 0, 5),
        "absent": Curve(scores, scores < 0, 0),
    }
    write_curves(run.folder, 6, list(curves.values()))
    problem = Problem(kind="detection", size=(9, 9), channels=3, class_names=tuple(curves))
    parts = {"predictions": BoxPredictions(problem, 0.01), "problem": problem, "task": SimpleNamespace(noun="class")}
    return lambda asked, scores=None, **more: thresholds_for(
        run, SimpleNamespace(**parts, notes={"step": 6}, scores=scores or {"records": 4}), asked, **more
    )


def test_a_goal_that_cannot_be_met_is_said(choose, capsys):
    thresholds = choose("recall:0.9")
    assert thresholds.by_class == {"good": 0.37, "weak": 0.06, "rare": 0.01, "unfound": 0.3, "absent": 0.3}
    assert [choice.recall for choice in thresholds.classes.values()] == [0.9, 0.5, 1, 0, None]
    said = capsys.readouterr().err
    for words in ("target for weak,", "fewer than 20 of rare,", "no unfound is found", "val has no absent,"):
        assert words in said
    assert choose(said.partition("the same as: --min-score ")[2].split()[0]).by_class == thresholds.by_class
    precise = choose("precision:0.9").classes
    assert (precise["good"].threshold, precise["weak"].precision, precise["weak"].note) == (
        0.31,
        0.5,
        "target not reached",
    )


def test_each_class_keeps_its_own_objects(choose, capsys):
    thresholds = choose("good=0.5,weak=0.7")
    found = {"classes": np.array([0, 1, 1, 2, 0]), "scores": np.float32([0.5, 0.7, 0.6, 0.3, 0.4])}
    assert thresholds.apply(found)["classes"].tolist() == [0, 1, 2] and thresholds.least == 0.3
    assert (
        thresholds.document()["classes"]["good"]["recall"] == 0.7 and "0.700 (0.52 to 0.83)" in capsys.readouterr().err
    )
    assert set(choose(None).by_class.values()) == {0.3} and not capsys.readouterr().err


def test_figures_are_not_given_for_other_settings_than_vals(choose, capsys):
    def amend(config):
        return config | {"task": config["task"] | {"max_detections": 1}}

    assert (
        choose(0.5, amend=amend).classes["good"].recall is None and "no precision or recall" in capsys.readouterr().err
    )


def test_figures_on_drafted_labels_do_not_pass_for_true_ones(choose, capsys):
    choose("recall:0.9", {"records": 4, "model_labelled": 4})
    assert "agreement with a model" in capsys.readouterr().err


def test_an_unknown_class_and_a_run_without_val_are_refused(choose):
    with pytest.raises(ConfigError, match="Did you mean good"):
        choose("Good=0.5")
    with pytest.raises(ConfigError, match="no validation split"):
        choose("recall:0.9", {"split": None})


def test_the_recall_that_is_printed_is_what_predict_then_gives_on_val(cli, copy_of):
    run, root = copy_of("multilabel"), Path(building.index(shared_run("multilabel")).source.root)
    tags = {
        Path(next(iter(row.values()))).name: row["tags"]
        for row in csv.DictReader((root / "train.csv").read_text().splitlines())
    }
    val = [Path(record["name"]).name for record in read(run / "records.jsonl") if record["split"] == "val"]
    command = (
        f"predict run {' '.join(str(root / 'train' / name) for name in val)} --min-score recall:0.6 --no-draw --json"
    )
    result = cli(command)
    shown = [label for label, scores in read(run / "metrics.json")["per_class"].items() if scores["count"]]
    for label in shown:
        said, true = np.array(
            [[label in entry["labels"], label in tags[Path(entry["image"]).name]] for entry in result.json]
        ).T
        row = next(line.split() for line in result.err.splitlines() if line.split()[:1] == [label])
        assert row[2:4] == [f"{true[said].mean():.3f}", f"{said[true].mean():.3f}"] and said[true].mean() >= 0.6
    assert shown and "scored again" not in result.err

    (run / "curves.npz").unlink()  # as in a run of an earlier release
    again = cli(f"{command} eval.split=test")
    assert "val is scored again" in again.err and again.json == result.json
    assert "add data.root=YOUR_COPY" in cli(f"{command} data=csv data.root=gone data.range=[0,255]", 3).err
