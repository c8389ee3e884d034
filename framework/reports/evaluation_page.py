"""What `evaluate` leaves behind: its scores, and a page of them with pictures."""

from pathlib import Path

from framework.io.storage import write_json
from framework.plan.resolved import ResolvedPlan
from framework.reports.galleries import Review
from framework.reports.pages import write_page
from framework.reports.score_sections import precision_charts, score_sections
from framework.runs.documents import Scores
from framework.runs.run import Run


def write_evaluation(folder: Path, run: Run, resolved: ResolvedPlan, scores: Scores, review: Review) -> None:
    write_json(folder / "scores.json", scores)
    write_page(
        folder / "report.html",
        "evaluation",
        name=run.folder.resolve().name,
        data=resolved.plan.data.root or "the demo",
        charts=precision_charts(scores),
        **score_sections(resolved, scores, resolved.plan.criterion.metric, review),
    )
