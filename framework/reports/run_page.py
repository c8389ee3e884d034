"""`report.html`: all that one needs to judge a run."""

import dataclasses
from collections import defaultdict
from typing import Any

import numpy as np

from framework.engine.evaluation import ScoredExample
from framework.plan.resolved import ResolvedPlan
from framework.reports import charts
from framework.reports.drawing import draw, inline
from framework.reports.pages import class_rows, write_page
from framework.runs.journal import Journal
from framework.runs.run import Run

_MATRIX_UP_TO = 25


@dataclasses.dataclass(frozen=True)
class Review:
    samples: list[ScoredExample]
    hardest: list[ScoredExample]
    examined: int


def curves(journal: Journal, *prefixes: str) -> dict[str, tuple[list[float], list[float]]]:
    """Each number whose key starts so, over the steps."""
    series: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for line in journal:
        for key, value in line.items():
            if key.startswith(prefixes) and isinstance(value, float):
                series[key][0].append(line["step"])
                series[key][1].append(value)
    return dict(series)


def write_run_page(run: Run, resolved: ResolvedPlan, review: Review | None = None, status: str | None = None) -> None:
    metrics, manifest, review = run.metrics, run.manifest, review or Review([], [], 0)
    per_class, findings = metrics.get("per_class", {}), resolved.findings
    matrix = metrics.get("confusion_matrix", [])
    predictions = resolved.plan.task.predictions
    metric = manifest.get("metric") or resolved.plan.task.metric
    min_score = predictions.best_min_score(metrics)

    def pair(scored: ScoredExample) -> dict[str, Any]:
        predicted = draw(predictions.as_labels(scored.example, scored.prediction, min_score), 300)
        heading = {"name": resolved.index.names[scored.record], "split": resolved.index.split_of(scored.record)}
        return heading | {
            "loss": scored.loss,
            "truth": inline(draw(scored.example, 300)),
            "predicted": inline(predicted),
        }

    write_page(
        run.folder / "report.html",
        "run",
        name=run.folder.resolve().name,
        command=str(run),
        status=status or manifest["status"],
        manifest=manifest,
        last_step=run.steps.last_step(),
        metrics=metrics,
        metric=metric,
        scores={
            key: metrics[key]
            for key in (metric, *(key for key in metrics if key != "loss"))
            if isinstance(metrics.get(key), float)
        },
        charts=_charts(run, metric),
        noun=resolved.plan.task.noun,
        per_class=class_rows(per_class, resolved.plan.task.noun),
        matrix=[[name, *row] for name, row in zip(per_class, matrix, strict=True)]
        if 0 < len(matrix) <= _MATRIX_UP_TO
        else [],
        samples=list(map(pair, review.samples)),
        hardest=list(map(pair, review.hardest)),
        examined=review.examined,
        findings=[
            (code, len(faults), action, findings.describe(faults[0]))
            for (code, action), faults in findings.grouped().items()
        ],
        incidents={folder.name: incident for folder, incident in run.incidents.items()},
        spikes=[(line["step"], line["loss"]) for line in run.steps if "spike" in line][:20],
        stages=resolved.stage_rows(),
        config=(run.folder / "config.yaml").read_text(encoding="utf-8"),
    )


def _charts(run: Run, metric: str) -> list[str]:
    training = curves(run.steps, "loss", "grad_norm")
    norms = {"gradient norm": training.pop("grad_norm")} if "grad_norm" in training else {}
    validation = {name: curve for name, curve in curves(run.evaluations, metric).items() if name == metric}
    recalls = np.linspace(0, 1, 21).tolist()
    precision = {name: (recalls, values) for name, values in run.metrics.get("precision_at_recall", {}).items()}
    wanted = [
        ("Training loss", "step", training if len(training) > 2 else dict(list(training.items())[:1]), True),
        (f"Validation {metric}", "step", validation, False),
        ("Gradient norm", "step", norms, True),
        ("Precision at IoU 0.5", "recall", precision, False),
    ]
    return [charts.lines(*chart) for chart in wanted if chart[2]]
