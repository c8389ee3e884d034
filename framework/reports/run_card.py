"""A run in a few lines of HTML, for a notebook."""

from framework.core.scores import interval_text
from framework.reports.pages import class_rows, headline_scores, render
from framework.runs.run import Run


def run_card(run: Run) -> str:
    metrics = run.metrics
    scores = headline_scores(metrics, run.manifest.get("metric"))
    return render(
        "card",
        name=str(run),
        manifest=run.manifest,
        last_step=run.steps.last_step(),
        metrics=metrics,
        scores=scores,
        intervals=[interval_text(metrics, name) for name in scores],
        per_class=class_rows(metrics.get("per_class", {})),
        incidents=run.incidents.values(),
        report=run.folder / "report.html",
    )
