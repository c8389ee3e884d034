"""Runs side by side: grouped by their settings, ranked, and paired by seed or fold against the first."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path

from framework.core.errors import ConfigError, join_truncated
from framework.core.schema import Config
from framework.io.storage import to_json
from framework.runs.documents import Comparison, Estimate, Group, NoiseEstimate
from framework.runs.run import Run
from framework.runs.saved_config import flatten, is_data_root
from framework.runs.sweep import Sweep
from framework.runs.trust import needs_trust
from framework.workflows.sweeps import pairing
from framework.workflows.sweeps.conclusion import advice, conclusion
from framework.workflows.sweeps.pairing import Pair, ScoredRun
from framework.workflows.sweeps.statistics import Difference

_FOLD = "data.fold"
_NO_EFFECT = ("seed", "snapshots.", "cache.", "train.checkpoint_every", "callbacks.")
# A saved config holds what `auto` made of the training records, and each fold has others.
_FITTED: tuple[str, ...] = ("guard.max_skipped", "eval.every", "train.epochs", "task.centre", "task.spread")
_FITTED += ("task.max_detections", "model.anchors", "model.strides", "input.scale", "input.frame_side", "validate.")


@dataclasses.dataclass(frozen=True)
class _Entry:
    run: Run
    status: str
    config: Config
    settings: dict[str, object]
    rerun: str
    scored: ScoredRun | None

    @property
    def seed(self) -> int:
        return int(self.config["seed"])

    @property
    def fold(self) -> int | None:
        data = self.config.get("data", {})
        return data.get("fold") if data.get("folds") else None

    @property
    def score(self) -> float | None:
        return self.scored.score if self.scored else None


Members = list[_Entry]  # they differ only in seed and fold


def compare(paths: Sequence[Path], force: bool = False) -> Comparison:
    """Settings that were scored on different records or classes are not ranked, unless by `force`."""
    sweep = Sweep.open(paths[0]) if len(paths) == 1 and Sweep.is_at(paths[0]) else None
    entries = _of_sweep(sweep) if sweep else _of_runs(paths)
    criteria = {criterion for entry in entries if (criterion := pairing.criterion_in(entry.run))}
    if len(criteria) > 1:
        named = sorted(f"{metric} ({direction})" for metric, direction in criteria)
        raise ConfigError(
            f"these runs are scored differently: by {join_truncated(named)}.",
            "Compare runs of one task, with one eval.metric.",
        )
    metric, direction = next(iter(criteria)) if criteria else (None, pairing.MORE_IS_BETTER)
    sign, by_fold = 1 if direction == "max" else -1, len({entry.fold for entry in entries} - {None}) > 1
    keys = dict.fromkeys(key for entry in entries for key in entry.settings if key != _FOLD)
    differing = [key for key in keys if _differs(key, entries, within_folds=not sweep and key.startswith(_FITTED))]
    grouped: dict[str, Members] = {}
    for entry in entries:
        grouped.setdefault(to_json([entry.settings.get(key) for key in differing]), []).append(entry)

    mismatch = _mismatch(list(grouped.values()))
    ranked = force or not mismatch
    baseline = next((members for members in grouped.values() if ranked and _scored(members)), [])
    groups = [_group(members, baseline, differing, sign, by_fold) for members in grouped.values()]
    if ranked:
        groups.sort(key=lambda group: (group["mean"] is None, -sign * (group["mean"] or 0)))
    verdict = conclusion(groups, by_fold, metric) if ranked else f"Nothing is ranked: {mismatch}"
    if drafted := [entry.run for entry in entries if entry.scored and entry.run.metrics.get("model_labelled")]:
        verdict += f" Val is all model-labelled in {join_truncated(drafted, 3)}, so those are no true scores."
    can_grow = sweep and not sweep.base_config
    return {
        "metric": metric,
        "direction": direction,
        "settings": differing,
        "over": "folds" if by_fold else "seeds",
        "ranked": ranked,
        "mismatch": mismatch,
        "groups": groups,
        "conclusion": verdict,
        "advice": advice(groups, Run(sweep.folder) if sweep and can_grow else None) if ranked else [],
        "rerun_best": groups[0]["rerun"] if baseline else None,
    }


def _differs(key: str, entries: list[_Entry], within_folds: bool) -> bool:
    values = {(entry.fold if within_folds else None, to_json(entry.settings.get(key))) for entry in entries}
    return len(values) > len({fold for fold, _ in values})


def _of_sweep(sweep: Sweep) -> list[_Entry]:
    """A sweep knows the overrides themselves, which read better than all that follows from them."""
    if not sweep.jobs:
        raise ConfigError(f"{sweep.folder} has no job yet.", f"Run it: {sweep.resume_command}")
    entries, folds = [], {job.settings.get(_FOLD) for job in sweep.jobs}
    for job in sweep.jobs:
        run, given = sweep.run_of(job), {key: value for key, value in job.settings.items() if key != "seed"}
        settings: dict[str, object] = {key: "removed" if key[0] == "~" else value for key, value in given.items()}
        rerun = sweep.command_for({key: value for key, value in given.items() if key != _FOLD or len(folds) == 1})
        entries.append(_Entry(run, sweep.status_of(job), job.config, settings, rerun, ScoredRun.of(run)))
    return entries


def _of_runs(paths: Sequence[Path]) -> list[_Entry]:
    entries = []
    for path in paths:
        inside = [] if Run(path).exists else sorted(found.parent for found in path.glob("*/manifest.json"))
        for run in map(Run.open, inside or [path]):
            config, manifest = run.config, run.manifest
            settings = {key: value for key, value in flatten(config).items() if _has_effect(key)}
            settings["data"] = manifest["data_fingerprint"]
            rerun = f"train --config-path {run} --config-name config"
            if needs_trust(config):
                rerun += " --trust"
            entries.append(_Entry(run, manifest["status"], config, settings, rerun, ScoredRun.of(run)))
    return entries


def _has_effect(key: str) -> bool:
    return not (key.startswith(_NO_EFFECT) or is_data_root(key))


def _scored(members: Members) -> dict[int | None, dict[int, ScoredRun]]:
    """By fold, and then by seed."""
    folds: dict[int | None, dict[int, ScoredRun]] = {}
    for entry in members:
        if entry.scored:
            folds.setdefault(entry.fold, {})[entry.seed] = entry.scored
    return folds


def _mismatch(groups: list[Members]) -> str | None:
    """Folds differ in their records by design, but each setting needs the same folds."""
    scored = [folds for members in groups if (folds := _scored(members))]
    if len(scored) < 2:
        return None
    if other := next((folds for folds in scored if folds.keys() != scored[0].keys()), None):
        one, two = (", ".join(sorted(map(str, folds))).replace("None", "none") for folds in (scored[0], other))
        return f"the settings were scored on different records: one on the folds {one}, and another on {two}."
    by_fold = ([run for folds in scored for run in folds[fold].values()] for fold in scored[0])
    return next(filter(None, map(pairing.first_mismatch, by_fold)), None)


def _group(members: Members, baseline: Members, differing: list[str], sign: int, by_fold: bool) -> Group:
    """`sign` is 1 if more is better, and -1 if less is."""
    folds, reference = _scored(members), {} if members is baseline else _scored(baseline)
    each = [[run.score for run in seeds.values()] for seeds in folds.values()]
    scores = (
        list(map(statistics.fmean, each)) if by_fold else [score for group_scores in each for score in group_scores]
    )
    paired = [
        pairs
        for fold, seeds in folds.items()
        if (pairs := [(run, reference[fold][seed]) for seed, run in seeds.items() if seed in reference.get(fold, ())])
    ]
    found, steadier = _differences(paired, members[0].config["data"]["folds"] if by_fold and paired else None)
    estimate = _estimate(found, sign)
    if estimate:
        base = [theirs for pairs in paired for _, theirs in pairs]
        gains = pairing.possible_gains((sign * bound for bound in estimate["interval"]), base)
        estimate["interval"] = sign * gains[0], sign * gains[1]
    if not scores:
        statuses = ("not scored" if entry.status == "finished" else entry.status for entry in members)
        verdict = join_truncated(dict.fromkeys(statuses))
    elif estimate:
        verdict = estimate["verdict"]
    else:
        few = f"too few shared {'folds' if by_fold else 'seeds'} to tell"
        verdict = "baseline" if members is baseline else few if baseline else "not ranked"
    return {
        "settings": {key: members[0].settings.get(key) for key in differing},
        "seeds": len({seed for seeds in folds.values() for seed in seeds}),
        "folds": len(folds) if by_fold else None,
        "mean": statistics.fmean(scores) if scores else None,
        "spread": statistics.stdev(scores) if len(scores) > 1 else None,
        "records": sum(len(next(iter(seeds.values())).records) for seeds in folds.values()),
        "run_interval": _mean_interval([run for seeds in folds.values() for run in seeds.values()]),
        "difference": found.mean if found else None,
        "interval": estimate["interval"] if estimate else None,
        "verdict": verdict,
        "noise": _noise(found) if found and estimate and not by_fold else None,
        "loss": _estimate(steadier, -1),
        "rerun": members[0].rerun,  # not the best seed's, whose luck would not come again
        "runs": [
            {
                "path": entry.run.folder,
                "seed": entry.seed,
                "fold": entry.fold,
                "status": entry.status,
                "score": entry.score,
            }
            for entry in members
        ],
    }


def _mean_interval(runs: list[ScoredRun]) -> tuple[float, float] | None:
    """None where a run is older than intervals."""
    bounds = [run.scores.get("intervals", {}).get(run.criterion.metric) for run in runs]
    if not (bounds and all(bounds)):
        return None
    return statistics.fmean(low for low, _ in bounds), statistics.fmean(high for _, high in bounds)


def _differences(paired: list[list[Pair]], folds: int | None) -> tuple[Difference | None, Difference | None]:
    """In the score, and in the steadier one. `paired` has each fold's pairs."""
    if not paired:
        return None, None
    found = [pairing.difference(pairs, pairs[0][0].criterion.metric) for pairs in paired]
    if not folds:
        return found[0], pairing.steadier_difference(paired[0])
    steadier = [difference.mean for difference in map(pairing.steadier_difference, paired) if difference]
    return (
        Difference.over_folds([difference.mean for difference in found], folds),
        Difference.over_folds(steadier, folds) if len(steadier) == len(paired) else None,
    )


def _estimate(found: Difference | None, sign: int) -> Estimate | None:
    if not (found and (bounds := found.interval())):
        return None
    least, most = sorted(sign * bound for bound in bounds)
    verdict = "better" if least > 0 else "worse" if most < 0 else "within noise"
    return {"difference": found.mean, "interval": bounds, "verdict": verdict}


def _noise(found: Difference) -> NoiseEstimate:
    return {
        "seeds": found.seed_margin(),
        "split": None if found.split_error is None else found.split_margin(),
        "limited_by": found.limited_by(),
        "more_seeds": found.more_seeds(),
    }
