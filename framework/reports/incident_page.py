"""`incident.html`: the verdict, and pictures of what it rests on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from framework.reports import charts
from framework.reports.pages import write_page

_FACTS = ("records", "examples", "rows", "stage", "element", "field", "position", "value", "parameters")
_MORE_FACTS = ("layer", "loss_term", "variable", "op", "exception", "line", "mixed_records")


def write_incident_page(
    path: Path,
    incident: Mapping[str, Any],
    traceback: str = "",
    *,
    trace: Sequence[Mapping[str, Any]] = (),
    fields: Sequence[Sequence[Any]] = (),
    pictures: Sequence[Mapping[str, Any]] = (),
) -> None:
    """`trace` shows one example after each stage; `fields` and `pictures` show a batch."""
    last = incident["step"]
    histories = [
        charts.lines(title, "step", {title: (range(last - len(incident[key]), last), incident[key])}, log=True)
        for key, title in (("gradient_norms", "Gradient norm"), ("losses", "Loss"))
        if incident.get(key)
    ]
    facts = [
        [key.replace("_", " "), ", ".join(map(str, value)) if isinstance(value, list) else value]
        for key in (*_FACTS, *_MORE_FACTS)
        if (value := incident.get(key)) not in (None, [], {})
    ]
    shown = {"trace": trace, "fields": fields, "pictures": pictures, "charts": histories}
    write_page(path, "incident", incident=incident, facts=facts, traceback=traceback, **shown)
