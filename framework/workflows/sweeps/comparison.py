"""Runs side by side: grouped by their settings, ranked, and paired by seed against the first."""

import dataclasses
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

from framework.core.errors import ConfigError, join_truncated
from framework.core.paths import subfolders
from framework.core.storage import to_json
from framework.plan.criterion import Criterion
from framework.runs.documents import Comparison, Direction, Group, Scores
from framework.runs.run import Run
from framework.runs.saved_config import flatten
from framework.runs.sweep import Sweep
from framework.workflows.sweeps.statistics import interval

_FIRST_METRICS = ("map50", "accuracy", "iou", "psnr")  # of runs whose manifest names none
_MORE_IS_BETTER: Direction = "max"
_NO_EFFECT = ("seed", "data.root", "snapshots.", "cache.", "train.checkpoint_every", "callbacks.")


def criterion_in(run: Run) -> Criterion | None:
    """None until the run has been scored."""
    scores, manifest = run.metrics or next(iter(run.evaluations), {}), run.manifest if run.exists else {}
    names = (manifest["metric"],) if "metric" in manifest else _FIRST_METRICS
    return next((Criterion(name, manifest.get("direction", _MORE_IS_BETTER)) for name in names if name in scores), None)


def score_in(run: Run, scores: Scores) -> float | None:
    criterion = criterion_in(run)
    return scores.get(criterion.metric) if criterion else None


@dataclasses.dataclass(frozen=True)
class _Entry:
    run: Run
    status: str
    seed: int
    settings: dict[str, object]
    rerun: str

    @property
    def score(self) -> float | None:
        return score_in(self.run, self.run.metrics) if self.status == "finished" else None


def compare(paths: Sequence[Path]) -> Comparison:
    entries = _of_sweep(Sweep.open(paths[0])) if len(paths) == 1 and Sweep.is_at(paths[0]) else _of_runs(paths)
    criteria = {criterion for entry in entries if (criterion := criterion_in(entry.run))}
    if len(criteria) > 1:
        named = sorted(f"{metric} ({direction})" for metric, direction in criteria)
        raise ConfigError(
            f"these runs are scored differently: by {join_truncated(named)}.",
            "Compare runs of one task, with one eval.metric.",
        )
    metric, direction = next(iter(criteria)) if criteria else (None, _MORE_IS_BETTER)
    sign = 1 if direction == "max" else -1
    keys = dict.fromkeys(key for entry in entries for key in entry.settings)
    differing = [key for key in keys if len({to_json(entry.settings.get(key)) for entry in entries}) > 1]
    grouped: dict[str, list[_Entry]] = {}
    for entry in entries:
        grouped.setdefault(to_json([entry.settings.get(key) for key in differing]), []).append(entry)
    baseline = next((members for members in grouped.values() if _by_seed(members)), [])
    groups = [_group(members, baseline, differing, sign) for members in grouped.values()]
    groups.sort(key=lambda group: (group["mean"] is None, -sign * (group["mean"] or 0)))
    return {
        "metric": metric,
        "direction": direction,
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
        settings: dict[str, object] = {key: value for key, value in job.settings.items() if key != "seed"}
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


def _group(members: list[_Entry], baseline: list[_Entry], differing: list[str], sign: int) -> Group:
    """`sign` is 1 if more is better, and -1 if less is."""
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
        least, most = sorted(sign * bound for bound in bounds)
        verdict = "better" if least > 0 else "worse" if most < 0 else "within noise"
    return {
        "settings": {key: members[0].settings.get(key) for key in differing},
        "seeds": len(scores),
        "mean": statistics.fmean(scores.values()) if scores else None,
        "spread": statistics.stdev(scores.values()) if len(scores) > 1 else None,
        "difference": statistics.fmean(differences) if differences else None,
        "interval": bounds,
        "verdict": verdict,
        "rerun": max(members, key=lambda entry: (entry.score is not None, sign * (entry.score or 0))).rerun,
        "runs": [
            {"path": entry.run.folder, "seed": entry.seed, "status": entry.status, "score": entry.score}
            for entry in members
        ],
    }


def _conclusion(groups: list[Group]) -> str:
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
