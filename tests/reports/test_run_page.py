import re

from framework.reports import charts
from framework.reports.run_page import write_run_page
from framework.runs.run import Run
from tests.support import building, shared_run


def test_the_page_leads_with_the_chosen_metric_and_lists_trainings_warnings(copy_of, monkeypatch):
    monkeypatch.setattr(charts, "_chart", lambda title, *_: title)
    run = Run.open(copy_of("classification"))
    run.note(metric="loss", direction="min", findings=[{"code": "dead", "subject": "a", "message": "<a> is dead"}])
    write_run_page(run, building.resolved(shared_run("classification")))
    page = (run.folder / "report.html").read_text()
    assert re.findall(r"</b><span>(\w+)</span>", page) == ["loss", "accuracy"]
    assert "the lowest loss" in page and "Validation loss" in page and "&lt;a&gt; is dead" in page
