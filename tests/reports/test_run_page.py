import re
from pathlib import Path

from framework.reports import charts
from framework.reports.run_page import write_run_page
from framework.runs.run import Run
from tests.support import building, read, shared_run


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


def test_evaluate_saves_its_scores_and_pictures_its_mistakes(cli, trained):
    scores = cli(f"evaluate {trained('detection')} --out out --json").json
    page = Path("out/report.html").read_text()
    assert read("out/scores.json") == scores and len(scores["confusion_matrix"]) == len(scores["per_class"]) + 1
    assert {"Confusion matrix", "Worst misses", "Highest losses"} <= set(re.findall("<h2>(.*)</h2>", page))
    assert "Boxes pair at IoU 0.5" in page
    assert {"Truth", "Prediction", "Missed"} <= set(re.findall("<small>(.*?)</small>", page))
    assert "a part of a run" in cli(f"evaluate {trained('detection')} --out {trained('detection')}", 2).err
