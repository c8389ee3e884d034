"""What `evaluate` leaves behind: its scores, and a page of them with pictures."""

from pathlib import Path
from typing import Any

from framework.io.storage import write_json
from framework.plan.resolved import ResolvedPlan
from framework.reports import charts
from framework.reports.export_scores import export_rows, export_verdict
from framework.reports.galleries import Review
from framework.reports.pages import cell, write_page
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
        export={"rows": export_rows(scores), "verdict": export_verdict(scores)} if "export" in scores else None,
        stress=_stress_section(scores, resolved.plan.criterion.metric),
        **score_sections(resolved, scores, resolved.plan.criterion.metric, review),
    )


def stress_rows(scores: Scores) -> list[list[str]]:
    """The header, then a row for each kind of stress."""
    rows = [["stress", "the score, at each amount", "amounts are", "brittle"]]
    for curve in scores["stress"]:
        verdict = "yes" if curve["brittle"] else "no"
        levels = ", ".join(f"{cell(level['score'])} at {level['amount']:g}" for level in curve["levels"])
        rows.append([curve["name"], levels, curve["unit"], "-" if scores.get("unlearnt") else verdict])
    return rows


def stress_verdict(scores: Scores) -> list[str]:
    if evidence := scores.get("unlearnt"):
        return [f"There is nothing to judge: the model has learnt almost nothing, since {evidence}. Train it longer."]
    brittle = [curve for curve in scores["stress"] if curve["brittle"]]
    if not brittle:
        return ["The model was not shown to be brittle to any of these."]
    names = ", ".join(curve["name"] for curve in brittle)
    advice = [f"  {curve['name']}: {curve['stage']}" for curve in brittle]
    return [f"The model is brittle to {names}. Where the labels do not depend on it, train with:", *advice]


def _stress_section(scores: Scores, metric: str) -> dict[str, Any] | None:
    if not (curves := scores.get("stress")):
        return None
    plots = []
    for curve in curves:
        amounts = [1.0 if curve["name"] == "scale" else 0.0, *(level["amount"] for level in curve["levels"])]
        found = [scores[metric], *(level["score"] for level in curve["levels"])]
        plots.append(charts.lines(f"{metric} under {curve['name']}", curve["unit"], {metric: (amounts, found)}))
    return {"rows": stress_rows(scores), "verdict": stress_verdict(scores), "charts": plots}
