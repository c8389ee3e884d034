"""An export's scores beside its checkpoint's, for the terminal and the report."""

from framework.core.console import count, score_text
from framework.runs.documents import Scores


def export_rows(scores: Scores) -> list[list[str]]:
    """The header, then a row for each score that both have."""
    rows = [["score", "checkpoint", "export", "change"]]
    for name, after in scores["export"]["scores"].items():
        if isinstance(after, float) and isinstance(before := scores.get(name), float):
            rows.append([name, score_text(before), score_text(after), f"{after - before:+.4f}"])
    return rows


def export_verdict(scores: Scores) -> list[str]:
    exported = scores["export"]
    path, origin = exported["path"], exported["run"]
    if not origin:
        lines = [f"{path} does not say which run it is from."]
    elif exported["same_weights"]:
        lines = [f"{path} is an export of this checkpoint."]
    else:
        lines = [f"{path} is from another run or checkpoint: step {origin['step']:,} of {origin['name']}."]
    if exported["milliseconds"] is not None:
        lines.append(f"It takes {exported['milliseconds']:,.1f} ms for an image here, without reading the file.")
    if exported["resized"]:
        lines.append(f"It was given {count(exported['resized'], 'image')} resized, to suit its size or scale.")
    return lines
