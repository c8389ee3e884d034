"""Runs side by side: grouped by their settings, ranked, and paired by seed against the first."""

import dataclasses
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError, join_truncated
from framework.core.paths import subfolders
from framework.core.storage import to_json
from framework.runs.run import Run
from framework.runs.saved_config import flatten
from framework.runs.sweep import Sweep
from framework.workflows.sweeps.statistics import interval

_METRICS = ("map50", "accuracy", "iou", "psnr")
_NO_EFFECT = ("seed", "data.root", "snapshots.", "cache.", "train.checkpoint_every")


def score_in(metrics: dict[str, Any]) -> tuple[str | None, float | None]:
    return next(((name, metrics[name]) for name in _METRICS if name in metrics), (None, None))


@dataclasses.dataclass(frozen=True)
class _Entry:
    run: Run
    status: str
    seed: int
    settings: dict[str, Any]
    rerun: str

    @property
    def score(self) -> float | None:
        return score_in(self.run.metrics)[1] if self.status == "finished" else None


def compare(paths: Sequence[Path]) -> dict[str, Any]:
    entries = _of_sweep(Sweep.open(paths[0])) if len(paths) == 1 and Sweep.is_at(paths[0]) else _of_runs(paths)
    metrics = {score_in(entry.run.metrics)[0] for entry in entries} - {None}
    if len(metrics) > 1:
        raise ConfigError(
            f"these runs are scored differently: by {join_truncated(sorted(map(str, metrics)))}.",
            "Compare runs of one task.",
        )
    keys = dict.fromkeys(key for entry in entries for key in entry.settings)
    differing = [key for key in keys if len({to_json(entry.settings.get(key)) for entry in entries}) > 1]
    grouped: dict[str, list[_Entry]] = {}
    for entry in entries:
        grouped.setdefault(to_json([entry.settings.get(key) for key in differing]), []).append(entry)
    baseline = next((members for members in grouped.values() if _by_seed(members)), [])
    groups = [_group(members, baseline, differing) for members in grouped.values()]
    groups.sort(key=lambda group: (group["mean"] is None, -(group["mean"] or 0)))
    return {
        "metric": next(iter(metrics), None),
        "settings": differing,
        "groups": groups,
        "conclusion": _conclusion(groups),
        "rerun_best": groups[0]["rerun"] if baseline else None,
    }


def _of_sweep(sweep: Sweep) -> list[_Entry]:
    """A sweep knows the overrides themselves, which read better than all that follows from them."""
    if not sweep.jobs:
        raise ConfigError(f"{sweep.folder} has no job yet.", f"Run it: {sweep.resume_command}")
    entries = []
    for job in sweep.jobs:
        overrides = [
            f"{'+' * (key == 'recipe')}{key}={value}".removesuffix("=" * key.startswith("~"))
            for key, value in job.settings.items()
        ]
        settings = {key: value for key, value in job.settings.items() if key != "seed"}
        entries.append(
            _Entry(
                sweep.run_of(job),
                sweep.status_of(job),
                job.config["seed"],
                settings,
                shlex.join(["train", *sweep.flags, *overrides]),
            )
        )
    return entries


def _of_runs(paths: Sequence[Path]) -> list[_Entry]:
    entries = []
    for path in paths:
        inside = [] if Run(path).exists else [folder for folder in subfolders(path) if Run(folder).exists]
        for run in map(Run.open, inside or [path]):
            config, manifest = run.config, run.manifest
            settings = {key: value for key, value in flatten(config).items() if not key.startswith(_NO_EFFECT)}
            settings["data"] = manifest["data_fingerprint"]
            entries.append(
                _Entry(
                    run, manifest["status"], config["seed"], settings, f"train --config-path {run} --config-name config"
                )
            )
    return entries


def _by_seed(members: list[_Entry]) -> dict[int, float]:
    return {entry.seed: entry.score for entry in members if entry.score is not None}


def _group(members: list[_Entry], baseline: list[_Entry], differing: list[str]) -> dict[str, Any]:
    scores, reference = _by_seed(members), _by_seed(baseline)
    differences = (
        [] if members is baseline else [scores[seed] - reference[seed] for seed in scores if seed in reference]
    )
    bounds = interval(differences)
    if not scores:
        verdict = join_truncated(
            dict.fromkeys("not scored" if entry.status == "finished" else entry.status for entry in members)
        )
    elif members is baseline or not bounds:
        verdict = "baseline" if members is baseline else "too few shared seeds to tell"
    else:
        verdict = "better" if bounds[0] > 0 else "worse" if bounds[1] < 0 else "within noise"
    return {
        "settings": {key: members[0].settings.get(key) for key in differing},
        "seeds": len(scores),
        "mean": statistics.fmean(scores.values()) if scores else None,
        "spread": statistics.stdev(scores.values()) if len(scores) > 1 else None,
        "difference": statistics.fmean(differences) if differences else None,
        "interval": bounds,
        "verdict": verdict,
        "rerun": max(members, key=lambda entry: (entry.score is not None, entry.score or 0)).rerun,
        "runs": [
            {"path": entry.run.folder, "seed": entry.seed, "status": entry.status, "score": entry.score}
            for entry in members
        ],
    }


def _conclusion(groups: list[dict[str, Any]]) -> str:
    best = groups[0]
    if best["mean"] is None:
        return "No run has finished with a score."
    if sum(group["mean"] is not None for group in groups) == 1:
        return "Only one setting has a score, so there is nothing to rank."
    lead = groups[1] if best["verdict"] == "baseline" else best
    who = (
        "The baseline's lead over the next"
        if best["verdict"] == "baseline"
        else "The best setting's lead over the baseline"
    )
    if lead["interval"] is None:
        return f"{who} may be noise: one seed cannot tell. Add seed=1,2,3."
    size = "within noise" if lead["verdict"] == "within noise" else "more than noise"
    return f"{who} is {size}, at 95% over paired seeds."
