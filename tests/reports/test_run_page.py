import csv
import re
from pathlib import Path

import numpy as np

from framework.reports import charts
from framework.reports.run_page import write_run_page
from framework.reports.score_plots import score_plots
from framework.runs.run import Run
from framework.tasks.curves import Curve
from framework.workflows import review
from tests.support import building, read, shared_run, tiny


def test_the_page_leads_with_the_chosen_metric_and_lists_trainings_warnings(copy_of, monkeypatch):
    monkeypatch.setattr(charts, "_chart", lambda title, *_: title)
    run = Run.open(copy_of("classification"))
    run.note(metric="loss", direction="min", findings=[{"code": "dead", "subject": "a", "message": "<a> is dead"}])
    run.note(parameters=1000, frozen_parameters=200)
    write_run_page(run, building.resolved(shared_run("classification")))
    page = (run.folder / "report.html").read_text()
    assert re.findall(r"</b><span>(\w+)<br>95%", page) == ["loss", "accuracy"]
    assert "the lowest loss" in page and "Validation loss" in page and "&lt;a&gt; is dead" in page
    assert "1,200 parameters, of which 200 are frozen" in page and "Boxes pair" not in page


def test_evaluate_saves_its_scores_and_pictures_its_mistakes(cli, trained, monkeypatch):
    monkeypatch.setattr(review, "_MOST_PIXELS", 0)  # as if the frames were too large to hold
    scores = cli(f"evaluate {trained('detection')} --out out --json").json
    page = Path("out/report.html").read_text()
    assert read("out/scores.json") == scores and len(scores["confusion_matrix"]) == len(scores["per_class"]) + 1
    assert {"Confusion matrix", "Errors by kind", "Missed", "Highest losses"} <= set(re.findall("<h2>(.*)</h2>", page))
    shown = [name for name, found in scores["per_class"].items() if found["count"]]
    for text in (page, (trained("detection") / "report.html").read_text()):
        assert re.findall("precision, recall and F1 of (.*) by score", text) == shown
    assert "Boxes pair at IoU 0.5" in page
    assert {"Truth", "Prediction", "Missed"} <= set(re.findall("<small>(.*?)</small>", page))
    assert "a part of a run" in cli(f"evaluate {trained('detection')} --out {trained('detection')}", 2).err


def test_a_short_run_ranks_all_of_val_and_says_why_it_stopped(cli):
    config = tiny("linear", np.random.RandomState(0).rand(300, 4, 4, 3).astype(np.float32))
    last_lines = cli(
        f"train {config} train.steps=30 eval.every=1 train.patience=2 optimizer.learning_rate=1e-9 hydra.run.dir=run"
    ).out
    page, rows = (
        Path("run/report.html").read_text(),
        csv.DictReader(Path("run/validation.csv").read_text().splitlines()),
    )
    worst = [row["record"] for row in sorted(rows, key=lambda row: -float(row["loss"]))]
    assert re.findall("</b> val (.*)</figcaption>", page.partition("Highest losses")[2]) == worst[:6]
    assert f"among {len(worst)} records" in page and len(worst) > 70
    reason = "stopped early, at step 3 of 30: accuracy had not improved for 2 evaluations (train.patience=2)"
    assert reason in last_lines and reason in page
    for name, scores in read("run/metrics.json")["per_class"].items():
        assert re.search(rf"(?m)^  {name} .* {scores['recall']:.3f} \(.* {scores['count']}$", last_lines)


def test_a_classs_plot_follows_its_counts():
    curves = [Curve(np.float32([]), np.zeros(0, bool), 0), Curve(np.float32([0.8, 0.4]), np.array([True, False]), 2)]
    (plot,) = score_plots(curves, {"absent": {}, "cat": {"threshold": 0.6}}, 0.3)
    assert plot.name == "cat" and plot.caption == "2 labels. At 0.6, precision 1.00, recall 0.50."
    assert plot.lines == {  # y runs down, from 0 to 140
        "precision": "0,70.0 80,70.0 81,0.0 160,0.0",
        "recall": "0,70.0 160,70.0 161,140.0 200,140.0",
        "F1": "0,70.0 80,70.0 81,46.7 160,46.7 161,140.0 200,140.0",
    }
