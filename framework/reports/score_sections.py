"""What a run's page and an evaluation's both say of their scores."""

from typing import Any

import numpy as np

from framework.plan.resolved import ResolvedPlan
from framework.reports import charts
from framework.reports.galleries import HIGHEST_LOSSES, SAMPLES, Review
from framework.reports.pages import class_rows, headline_scores, set_rows
from framework.runs.documents import Scores
from framework.tasks import Detection

_MATRIX_UP_TO = 25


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
        "matrix": [[name, *row] for name, row in named],
        "pairs_boxes": isinstance(resolved.plan.task, Detection),
        "galleries": review.drawn(resolved.index),
        "examined": review.examined,
        "samples": SAMPLES,
        "highest_losses": HIGHEST_LOSSES,
    }


def precision_charts(metrics: Scores) -> list[str]:
    recalls = np.linspace(0, 1, 21).tolist()
    series = {name: (recalls, values) for name, values in metrics.get("precision_at_recall", {}).items()}
    return [charts.lines("Precision at IoU 0.5", "recall", series)] if series else []
