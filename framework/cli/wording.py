"""Results as terminal text."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from framework.core.console import count, score_text, table
from framework.core.errors import join_truncated, missing_extra
from framework.core.scores import basis_text, scored_text
from framework.io.text import read_yaml
from framework.reports.audit_page import in_words, suspects_by_kind
from framework.reports.comparison_page import comparison_rows, unfinished
from framework.reports.evaluation_page import stress_rows, stress_verdict
from framework.reports.pages import cell, class_rows, headline_scores, set_rows
from framework.reports.run_page import early_stop
from framework.reports.score_sections import error_rows
from framework.reports.tune_page import stage_rows
from framework.runs.documents import AblatedStage, AblationReport, Comparison, Scores, TuneReport
from framework.runs.run import Run
from framework.runs.trust import needs_trust
from framework.sources.layout.guesses import Guess
from framework.workflows.check import Checked

_CLASSES_LISTED = 100
_NOTABLE_WAIT = 0.1  # of the time


def training(run: Run) -> str:
    if not run.exists or run.manifest["status"] != "finished":
        return "this worker has finished; the chief writes the run."
    metrics, manifest = run.metrics, run.manifest
    lines = [f"finished {run}"]
    if stop := early_stop(run):
        lines.append(f"  {stop}")
    if names := list(headline_scores(metrics, manifest.get("metric"))):
        when = f"at step {metrics['step']:,} of {run.evaluations.last_step():,}"
        lines += [f"  val, {when}: {scored_text(metrics, names[0])}, on {basis_text(metrics)}"]
        lines += [f"    {scored_text(metrics, name)}" for name in names[1:]]
    else:
        lines.append("  nothing was scored")
    for name, of_set in metrics.get("per_set", {}).items():
        if of_set.get(manifest["metric"]) is not None:
            lines += [f"    in {name}: {scored_text(of_set, manifest['metric'])}, on {basis_text(of_set)}"]
    lines += _by_class(metrics)
    if run.incidents:
        lines += [f"  incidents  {len(run.incidents)}, under {run.folder / 'incidents'}"]
    if manifest["input_wait"] > _NOTABLE_WAIT:
        lines += [f"  input      waited for {manifest['input_wait']:.0%} of the time"]
    if "slowest_stage" in manifest:
        lines[-1] += "; the slowest stage is {}, at {:.1f} ms an example".format(*manifest["slowest_stage"])
    lines += [f"  report     {run.folder / 'report.html'}", f"  weights    {run.checkpoints.best}"]
    return "\n".join([*lines, f"  next       {run.command('predict', 'IMAGES')}"])


def checked(result: Checked, folder: Path) -> str:
    resolved = result.resolved
    lines = [resolved.findings.summary(), f"training: {resolved.describe_schedule()}."]
    if result.duration:
        lines.append(f"  That takes {result.duration}. train.epochs or train.steps makes it shorter or longer.")
    return "\n".join([*lines, f"passed. With pictures: {folder / 'check.html'}"])


def _by_class(metrics: Scores) -> list[str]:
    header, *rows = class_rows(metrics.get("per_class") or {})
    if not rows:
        return []
    lines = ["", table(header, [list(map(cell, row)) for row in rows[:_CLASSES_LISTED]])]
    if len(rows) > _CLASSES_LISTED:
        lines.append(f"  and {len(rows) - _CLASSES_LISTED:,} more, in the report")
    return [*lines, ""]


def scores(metrics: Scores) -> str:
    listed = (f"\n  {scored_text(metrics, name)}" for name, value in metrics.items() if isinstance(value, float))
    lines = [f"{metrics['split']}, {basis_text(metrics)}, weights of step {metrics['step']:,}:{''.join(listed)}"]
    for header, *rows in (set_rows(metrics), class_rows(metrics.get("per_class") or {})):
        lines += [table(header, [list(map(cell, row)) for row in rows])] if rows else []
    if per_size := metrics.get("per_size"):
        lines.append(table(("size", "map"), [(size, cell(score)) for size, score in per_size.items()]))
    if "errors" in metrics:
        header, *rows = error_rows(metrics)
        lines.append(table(header, [list(map(cell, row)) for row in rows]))
    if metrics.get("stress"):
        header, *rows = stress_rows(metrics)
        lines += [table(header, rows), "\n".join(stress_verdict(metrics))]
    return "\n\n".join(lines)


def comparison(document: Comparison, folder: Path) -> str:
    header, *rows = comparison_rows(document)
    lines = [table(header, [[_clipped(cell(value)) for value in row] for row in rows]), ""]
    lines += [f"{run['path']}: {run['status']}" for run in unfinished(document)]
    lines += [document["conclusion"], *document["advice"]]
    if not document["ranked"]:
        lines.append(f"To rank them anyway: interlock compare {Run(folder)} --force")
    elif document["mismatch"]:
        lines.append(f"The ranking was forced: {document['mismatch']}")
    lines += [f"To rerun the best: {document['rerun_best']}"] if document["rerun_best"] else []
    return "\n".join([*lines, f"With plots: {folder / 'compare.html'}, and as .csv and .json"])


def ablation(report: AblationReport) -> str:
    def row(stage: AblatedStage) -> list[str]:
        loss, is_open = stage["loss"], stage["verdict"] == "no evidence"
        figures = [_signed(stage["effect"]), _signed(stage["low"]), _signed(stage["high"]), str(stage["seeds"])]
        in_loss = f"{_signed(loss['effect'])} ({_signed(loss['low'])} to {_signed(loss['high'])})" if loss else "-"
        return [stage["stage"], stage["verdict"], *figures, (is_open and stage["limited_by"]) or "-", in_loss]

    stages = report["stages"]
    header = ("stage", "verdict", "effect", "low", "high", "seeds", "limited by", "effect on loss")
    lines = [table(header, map(row, stages)), ""]
    if report["score"] is not None:
        lines.append(f"With every stage, {report['metric']} is {score_text(report['score'])}.")
    lines.append(f"A positive effect is a gain. The chance of any false verdict is at most {report['error_rate']:.0%}.")
    if "margin" in report:
        lines[-1] += f" Negligible is within ±{report['margin']:.2g}."
    if report["untested"]:
        lines.append("Not tested: " + ", ".join(f"{name} ({why})" for name, why in report["untested"].items()) + ".")
    if halted := max(stage["halted"] for stage in stages):
        lines.append(f"Left out {count(halted, 'pair')} of runs, of which one halted.")
    if any(stage["verdict"] == "no evidence" and stage["limited_by"] == "seeds" for stage in stages):
        lines.append(f"To spend more on the open ones: {Run(report['sweep']).command('resume', '--seeds', '6')}")
    return "\n".join([*lines, f"The best preset: {_preset(report['preset'])}", f"Or: {report['rerun_best']}"])


def tuning(report: TuneReport) -> str:
    header, *rows = stage_rows(report)
    lines = [table(header, rows), "", report["conclusion"]]
    lines.append(f"It took {report['trainings']:.3g} of {report['budget']} trainings. With pictures: {report['page']}")
    return "\n".join([*lines, f"The preset: {_preset(report['preset'])}"])


def _preset(path: Path) -> str:
    use = f"--config-dir {Run(path.parents[1])} augment={path.stem}"
    if needs_trust({"augment": read_yaml(path)}):
        use += " --trust"
    return f"{path}. Use it with {use}"


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+.4f}" if abs(value) >= 1e-4 else f"{value:+.2g}" if value else "0"


def audit(document: dict[str, Any], folder: Path) -> str:
    entries, unranked = document["records"], document["unranked"]
    rows = [
        (one["record"], f"{one['score']:.2f}", one["kind"], in_words(one["label"]), in_words(one["suggestion"]))
        for one in entries[:10]
    ]
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in suspects_by_kind(document).items()) or "none"
    lines = [table(("record", "score", "kind", "label", "suggestion (model-labelled)"), rows), ""]
    lines += [f"ranked {count(len(entries), 'record')}; suspect: {kinds}. No label was changed."]
    if unranked:
        lines += [f"  not ranked  {len(unranked):,} excluded, dropped or quarantined: {join_truncated(unranked, 3)}"]
    lines += [f"  pictures    {folder / 'audit.html'}", f"  table       {folder / 'audit.csv'}"]
    return "\n".join([*lines, "  next        keep the rows that you agree with, then: interlock convert --apply FILE"])


def conversion(document: dict[str, Any]) -> str:
    splits = ", ".join(f"{split} {counts['records']:,}" for split, counts in document["splits"].items())
    lines = [f"wrote {document['out']} as {document['format']}: {splits}"]
    lines += [table(("change", "action", "count"), document["counts"]) if document["counts"] else "  nothing changed"]
    return "\n".join([*lines, f"Every change: {document['changelog']}", f"Read it with: {document['overrides']}"])


def predictions(entries: list[dict[str, Any]], folder: Path, found: Callable[[dict[str, Any]], str]) -> str:
    shown = entries if len(entries) <= 20 else entries[:5]
    lines = [table(("image", "found"), [(_place(entry), found(entry)) for entry in shown])]
    if len(shown) < len(entries):
        lines.append(f"  and {len(entries) - len(shown):,} more")
    lines.append(f"{count(len(entries), 'image')}: {folder / 'predictions.json'}, with any pictures beside it")
    return "\n".join(lines)


def _place(entry: dict[str, Any]) -> str:
    return f"{entry['image']} at {entry['time']:.2f} s" if "time" in entry else str(entry["image"])


def _split_counts(splits: dict[str, Any]) -> str:
    parts = []
    for split, counts in splits.items():
        boxes = f" with {count(counts['boxes'], 'box')}" if counts.get("boxes") else ""
        parts.append(f"{split} {count(counts['records'], 'record')}{boxes}")
    return ", ".join(parts)


def inspection(document: dict[str, Any]) -> str:
    counts = _split_counts(document["splits"]) or "no records"
    if not document["complete"]:
        counts = f"at least: {counts}"
    lines = [f"{document['path']}: {document['format']}", f"  {counts}"]
    if keys := document["keys"]:
        columns = ("key", "dtype", "shape", "range", "sample")
        lines += ["", table(columns, [[_clipped(cell(entry.get(column))) for column in columns] for entry in keys])]
    if labels := document.get("labels"):
        lines += ["", f"labels: {join_truncated((f'{label} ({uses:,})' for label, uses in labels.items()), 20)}"]
    if record := document.get("record"):
        lines += ["", *(f"{key}: {value}" for key, value in record.items())]
    rivals = [one for one in document["candidates"][1:] if one["explains"] or one["format"] != "image_folder"]
    if rivals:  # any folder of images is a candidate for `image_folder`, which is no news
        header = ("data=", "reads", "files used", "explains the data")
        lines += ["", table(header, map(_candidate_row, document["candidates"]))]
    lines += ["", *(f"guessed: {Guess(**made)}" for made in document["guesses"])]
    lines += [f"problem: {problem}" for problem in document["problems"][:8]]
    if len(document["problems"]) > 8:
        lines.append(f"and {len(document['problems']) - 8:,} more, which --json lists")
    if "sheet" in document:
        lines.append(f"contact sheet: {document['sheet']}")
    if document["overrides"]:
        lines += _next_commands(document)
    elif document["candidates"]:
        lines.append("No reading explains it.")
    return "\n".join(lines)


def _next_commands(document: dict[str, Any]) -> list[str]:
    overrides = shlex.join(document["suggested"])
    lines = [f"Check it, and then train. This suits a machine with {document['machine']}:"]
    lines += [f"  interlock check {overrides}", f"  train {overrides}"]
    for other in document["alternatives"]:
        lines += [f"Or, for {other['task']}:", f"  train {shlex.join(other['suggested'])}"]
    if extra := document["missing_extra"]:
        lines.append(str(missing_extra("Starting from pretrained weights", extra)))
    return lines


def _candidate_row(candidate: dict[str, Any]) -> tuple[str, ...]:
    verdict = "yes" if candidate["explains"] else _clipped(f"no: {candidate['problems'][0].splitlines()[0]}")
    return candidate["format"], _split_counts(candidate["splits"]) or "nothing", f"{candidate['files_used']:,}", verdict


def _clipped(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."
