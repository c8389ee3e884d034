"""`incident.html`: the verdict, and the guilty example after each stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.pipeline.stage_runner import StageOutput
from framework.reports import charts
from framework.reports.pages import write_page
from framework.reports.traces import show_trace

_FACTS = ("stage", "field", "position", "value", "parameters", "layer", "loss_term", "variable", "mixed_records")


def write_incident_page(path: Path, incident: dict[str, Any], trace: Sequence[StageOutput]) -> None:
    last = incident["step"]
    histories = [
        charts.lines(title, "step", {title: (range(last - len(incident[key]), last), incident[key])}, log=True)
        for key, title in (("gradient_norms", "Gradient norm"), ("losses", "Loss"))
        if incident.get(key)
    ]
    facts = {key.replace("_", " "): incident[key] for key in _FACTS if incident.get(key) not in (None, [], {})}
    write_page(path, "incident", incident=incident, facts=facts, trace=show_trace(trace), charts=histories)
