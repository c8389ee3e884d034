"""Exports and their scores as terminal text."""

import shlex
from typing import Any

from framework.core.console import score_text, table
from framework.core.scores import basis_text
from framework.reports.export_scores import export_rows, export_verdict
from framework.runs.documents import Scores
from framework.runs.run import Run
from framework.workflows.export.samples import is_published


def written(run: Run, document: dict[str, Any]) -> str:
    path, script = (shlex.quote(str(document[key])) for key in ("path", "script"))
    lines = [f"wrote {path}"]
    if not document["int8"]:
        lines.append(f"It agrees with `predict` on {document['checked_on']}.")
    if document["scale"]:
        lines.append(f"It takes every image as `predict --scale {document['scale']}` does.")
    if scores := document["evaluation"]:
        lines.append(_cost_of_int8(scores))
    elif not is_published(run):
        lines.append(f"Score it:  {run.command('evaluate', '--export', str(document['path']))}")
    files = " ".join(name.upper() for name in document["card"]["inputs"])
    return "\n  ".join([*lines, f"Use it:    python {script} {files}"])


def _cost_of_int8(scores: Scores) -> str:
    exported = scores["export"]
    names = [name for name in dict.fromkeys((exported["metric"], "map50")) if exported["scores"].get(name) is not None]
    changes = ", ".join(
        f"{name} goes from {score_text(scores[name])} to {score_text(exported['scores'][name])} "
        f"({exported['scores'][name] - scores[name]:+.4f})"
        for name in names
    )
    return f"With int8, {changes or 'nothing can be scored'} on {scores['split']}, {basis_text(scores)}."


def beside_checkpoint(scores: Scores) -> str:
    header, *rows = export_rows(scores)
    title = f"{scores['split']}, {basis_text(scores)}, weights of step {scores['step']:,}:"
    return "\n".join([title, table(header, rows), "", *export_verdict(scores)])
