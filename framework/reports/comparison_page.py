"""A comparison as rows of a table, as CSV, and as a page with plots."""

from pathlib import Path
from typing import Any

from framework.io.outputs import COMPARISON_FILES, claim
from framework.io.storage import write_json, write_text
from framework.io.tables import to_csv
from framework.reports import charts
from framework.reports.pages import cell, write_page
from framework.reports.run_page import curves
from framework.runs.documents import ComparedRun, Comparison
from framework.runs.run import Run
from framework.runs.sweep import Sweep


def comparison_rows(comparison: Comparison) -> list[list[Any]]:
    """The header, then a row for each group of runs."""
    figures = [comparison["metric"] or "score", "spread", comparison["over"], "difference", "95% low", "95% high"]
    with_loss = any(group["loss"] for group in comparison["groups"])
    verdict_titles = ["verdict", "in loss"] if with_loss else ["verdict"]
    rows: list[list[Any]] = [["rank", *comparison["settings"], *figures, *verdict_titles, "records", "a run's 95%"]]
    for rank, group in enumerate(comparison["groups"], 1):
        settings = [None if value is None else str(value) for value in group["settings"].values()]
        scores = [group["mean"], group["spread"], group[comparison["over"]], group["difference"]]
        verdicts: list[str | None] = [group["verdict"]]
        if with_loss:
            verdicts.append(group["loss"]["verdict"] if group["loss"] else None)
        bounds = group["interval"] or (None, None)
        rows.append([rank if comparison["ranked"] else None, *settings, *scores, *bounds, *verdicts])
        rows[-1] += [group["records"], group["run_interval"] and " to ".join(map(cell, group["run_interval"]))]
    return rows


def unfinished(comparison: Comparison) -> list[ComparedRun]:
    return [run for group in comparison["groups"] for run in group["runs"] if run["status"] != "finished"]


def write_comparison(folder: Path, comparison: Comparison) -> None:
    if not Sweep.is_at(folder):
        claim(folder / name for name in COMPARISON_FILES)
    rows, metric = comparison_rows(comparison), comparison["metric"] or "score"
    write_json(folder / "compare.json", comparison)
    write_text(folder / "compare.csv", to_csv(rows))
    scores, losses, evaluations = {}, {}, {}
    for rank, group in enumerate(comparison["groups"], 1):
        if scored := [run for run in group["runs"] if run["score"] is not None]:
            label = f"{rank}: {', '.join(map(str, group['settings'].values()))}"[:40]
            scores[label], first = [run["score"] or 0.0 for run in scored], Run(scored[0]["path"])
            losses[label] = curves(first.steps, "loss").get("loss", ([], []))
            evaluations[label] = curves(first.evaluations, metric).get(metric, ([], []))
    plots = []
    if scores:
        plots = [
            charts.strips(f"{metric} of each run", scores),
            charts.lines(f"Validation {metric}, first seed", "step", evaluations),
            charts.lines("Training loss, first seed", "step", losses, log=True),
        ]
    runs = [
        (rank, run["seed"], run["fold"], run["status"], run["score"], run["path"])
        for rank, group in enumerate(comparison["groups"], 1)
        for run in group["runs"]
    ]
    write_page(folder / "compare.html", "compare", comparison=comparison, rows=rows, charts=plots, runs=runs)
