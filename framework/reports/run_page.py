"""`report.html`: all that one needs to judge a run."""

import dataclasses
from collections import defaultdict

from framework.core.console import count
from framework.plan.resolved import ResolvedPlan
from framework.reports import charts
from framework.reports.galleries import Review
from framework.reports.pages import write_page
from framework.reports.score_sections import precision_charts, score_sections
from framework.runs.curves import read_curves
from framework.runs.journal import Journal
from framework.runs.run import Run


def curves(journal: Journal, *prefixes: str) -> dict[str, tuple[list[float], list[float]]]:
    """Each number whose key starts so, over the steps."""
    series: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for line in journal:
        for key, value in line.items():
            if key.startswith(prefixes) and isinstance(value, float):
                series[key][0].append(line["step"])
                series[key][1].append(value)
    return dict(series)


def early_stop(run: Run) -> str | None:
    """When and why a finished run ended before its last step."""
    manifest, last = run.manifest, run.evaluations.last_step()  # patience runs out at an evaluation
    if not 0 < last < manifest["steps"] or not (patience := run.config["train"].get("patience")):
        return None
    return (
        f"stopped early, at step {last:,} of {manifest['steps']:,}: {manifest.get('metric', 'the score')} "
        f"had not improved for {count(patience, 'evaluation')} (train.patience={patience})"
    )


def write_run_page(run: Run, resolved: ResolvedPlan, review: Review | None = None, status: str | None = None) -> None:
    manifest, findings = run.manifest, resolved.findings
    metric = manifest.get("metric") or resolved.plan.task.metric
    status = status or manifest["status"]
    review = dataclasses.replace(review or Review(), curves=read_curves(run.folder, run.metrics.get("step", -1)))
    write_page(
        run.folder / "report.html",
        "run",
        name=run.folder.resolve().name,
        command=str(run),
        status=status,
        early_stop=early_stop(run) if status == "finished" else None,
        manifest=manifest,
        last_step=run.steps.last_step(),
        frozen=manifest.get("frozen_parameters", 0),
        charts=_charts(run, metric),
        **score_sections(resolved, run.metrics, metric, review),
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
    validation = curves(run.evaluations, metric, "loss")
    wanted = [
        ("Training loss", "step", training if len(training) > 2 else dict(list(training.items())[:1]), True),
        *(
            (f"Validation {name}", "step", {name: validation[name]}, False)
            for name in dict.fromkeys(("loss", metric))
            if name in validation
        ),
        ("Gradient norm", "step", norms, True),
    ]
    return [*(charts.lines(*chart) for chart in wanted if chart[2]), *precision_charts(run.metrics)]
