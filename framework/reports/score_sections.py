"""What a run's page and an evaluation's both say of their scores."""

from typing import Any

import numpy as np

from framework.plan.resolved import ResolvedPlan
from framework.reports import charts
from framework.reports.galleries import HIGHEST_LOSSES, KIND_TITLES, SAMPLES, Review
from framework.reports.pages import class_rows, headline_scores, set_rows
from framework.reports.score_plots import score_plots
from framework.runs.documents import Scores
from framework.tasks import Detection

_MATRIX_UP_TO = 25
_KIND_MEANINGS = {
    "wrong_class": "on an object of another class",
    "loose_box": "the right class, at IoU 0.1 to 0.5",
    "wrong_class_and_loose": "both of those",
    "duplicate": "on an object that is found already",
    "background": "on no object",
    "missed": "an object without a detection",
}


def score_sections(resolved: ResolvedPlan, metrics: Scores, metric: str, review: Review) -> dict[str, Any]:
    """The values that `scores.html` takes."""
    per_class, noun = metrics.get("per_class", {}), resolved.plan.task.noun
    matrix = metrics.get("confusion_matrix", [])
    named = zip([*per_class, "(nothing)"], matrix if len(matrix) <= _MATRIX_UP_TO else [], strict=False)
    return {
        "metrics": metrics,
        "metric": metric,
        "scores": headline_scores(metrics, metric),
        "noun": noun,
        "per_set": set_rows(metrics),
        "per_class": class_rows(per_class, noun),
        "score_plots": score_plots(review.curves, per_class, resolved.plan.task.predictions.min_score),
        "errors": error_rows(metrics),
        "matrix": [[name, *row] for name, row in named],
        "pairs_boxes": isinstance(resolved.plan.task, Detection),
        "galleries": review.drawn(resolved.index),
        "examined": review.examined,
        "samples": SAMPLES,
        "highest_losses": HIGHEST_LOSSES,
    }


def error_rows(metrics: Scores) -> list[list[Any]]:
    """A header, and for objects a row for each kind of error. Shapes' errors go by the shape, and so does the gain."""
    score = next((name for name in metrics if name.endswith("map50")), "map50")
    rows: list[list[Any]] = [["error", "at the thresholds", "at any score", f"{score} if fixed", "meaning"]]
    for kind, found in metrics.get("errors", {}).items():
        counts = found["count_at_thresholds"], found["count"]
        rows.append([KIND_TITLES[kind].lower(), *counts, f"+{found['gain']:.3f}", _KIND_MEANINGS[kind]])
    return rows


def precision_charts(metrics: Scores) -> list[str]:
    recalls = np.linspace(0, 1, 21).tolist()
    series = {name: (recalls, values) for name, values in metrics.get("precision_at_recall", {}).items()}
    return [charts.lines("Precision at IoU 0.5", "recall", series)] if series else []
