"""Training a config, and the config without each stage in turn, until each stage's effect is known."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from framework.core.console import count, say, silenced
from framework.core.errors import ConfigError, DataError, InterlockError, NumericError, first_line, suggest
from framework.core.schema import Config
from framework.io.outputs import LEDGER, note_written
from framework.io.storage import read_json, write_json, write_text
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.documents import AblatedStage, AblationReport
from framework.runs.migration import migrate
from framework.runs.saved_config import load, to_yaml
from framework.runs.sweep import DONE, Ablation, Job, Sweep
from framework.transforms import Rescale, Transform
from framework.workflows.sweeps import pairing
from framework.workflows.sweeps.jobs import planned
from framework.workflows.sweeps.pairing import Pair, ScoredRun
from framework.workflows.sweeps.sequential import Standing, judge, planned_looks
from framework.workflows.sweeps.statistics import ERROR_RATE, Difference

BUDGET = 12  # seeds for each stage
_HEADING = "# From an ablation."
RunJobs = Callable[[list[int]], None]


def plan_ablation(
    config: Config, settings: dict[str, str], stages: Sequence[str] = (), budget: int = BUDGET
) -> Ablation:
    """Without `stages`, all that can be left out are tested."""
    if "search" in config:
        raise ConfigError("ablate takes one config, and this one has search.ranges.", "Remove them.")
    plan = Plan.of(config)
    config = plan.anchored().with_files_in_run().config()
    reasons = {name: _why_untestable(config, name, stage) for name, stage in plan.augment.items()}
    testable = [name for name, reason in reasons.items() if not reason]
    for name in stages:
        if name not in testable:
            problem = reasons.get(name, "it is not a stage of this config")
            raise ConfigError(f"augment.{name} cannot be ablated: {problem}.", suggest(name, testable))
    if not testable:
        raise ConfigError("this config has no augmentation stage to leave out.", "Add some, as with augment=standard")
    chosen = [name for name in testable if name in stages or not stages]
    kept = {name: reason or "--stages does not name it" for name, reason in reasons.items() if name not in chosen}
    _refuse_unscored_data(plan)
    return Ablation(config, settings, chosen, kept, planned_looks(budget))


def _why_untestable(config: Config, name: str, stage: Transform) -> str | None:
    if isinstance(stage, Rescale) or stage.in_evaluation:
        return "it sets the pixels' range, in evaluation too"
    if not stage.probability:
        return "its probability is 0"
    try:
        planned(_without(config, name), f"~augment.{name}")
    except InterlockError as error:
        return first_line(error).rstrip(".")
    return None


def _refuse_unscored_data(plan: Plan) -> None:
    """The scan is cached, so the jobs are spared it."""
    resolved = ResolvedPlan.of(plan)
    resolved.findings.refuse_errors("`interlock check`, with the same overrides, shows every finding.")
    with silenced():
        resolved.refuse_if_unusable(training=True)
    if not len(resolved.index.scorable("val")):
        raise DataError("there is no validation split to judge the stages on.", "Set data.val_fraction=0.2")


def _without(config: Config, *stages: str | None) -> Config:
    config = copy.deepcopy(config)
    config["augment"] = {name: values for name, values in config["augment"].items() if name not in stages}
    return config


def _removal(*stages: str | None) -> dict[str, str]:
    return {f"~augment.{stage}": "" for stage in stages if stage}


@dataclasses.dataclass
class _Study:
    """An ablation's jobs as they stand on disk. An arm is the stage that is left out, or None for the whole config."""

    sweep: Sweep
    plan: Ablation

    def __post_init__(self) -> None:
        self.scored = functools.cache(self._scored)

    def job(self, arm: str | None, place: int) -> Job:
        """The arm's job with the seed in that place."""
        seed = self.plan.config["seed"] + place
        settings = self.plan.settings | _removal(arm) | {"seed": str(seed)}
        known = next((job for job in self.sweep.jobs if job.settings == settings), None)
        return known or Job(str(len(self.sweep.jobs)), settings, _without(self.plan.config, arm) | {"seed": seed})

    def number_of(self, arm: str | None, place: int) -> int:
        """The job is added if it is new."""
        if (job := self.job(arm, place)) not in self.sweep.jobs:
            self.sweep.jobs.append(job)
        return self.sweep.jobs.index(job)

    def is_done(self, arm: str | None, place: int) -> bool:
        return (job := self.job(arm, place)) in self.sweep.jobs and self.sweep.status_of(job) in DONE

    def pairs(self, stage: str, seeds: int) -> list[Pair]:
        """A pair of which one run halted is left out."""
        both = ((self.scored(None, place), self.scored(stage, place)) for place in range(seeds))
        return [(whole, without) for whole, without in both if whole and without]

    def standing(self, stage: str) -> Standing:
        places = range(self.plan.looks[-1].seeds)
        done = next((n for n in places if not (self.is_done(None, n) and self.is_done(stage, n))), len(places))
        return judge(self.plan.looks, ERROR_RATE / len(self.plan.stages), done, functools.partial(self._effect, stage))

    def _effect(self, stage: str, seeds: int) -> Difference | None:
        pairs = self.pairs(stage, seeds)
        if problem := pairing.first_mismatch(run for pair in pairs for run in pair):
            raise DataError(f"augment.{stage} cannot be judged: {problem}", "Correct the data, and ablate again.")
        return pairing.difference(pairs, pairs[0][0].criterion.metric) if pairs else None

    def _scored(self, arm: str | None, place: int) -> ScoredRun | None:
        return ScoredRun.of(self.sweep.run_of(self.job(arm, place)))


def ablate(sweep: Sweep, run_jobs: RunJobs) -> AblationReport:
    """Goes on from wherever the sweep stands. Each round gives the stages that are still open their next look."""
    assert sweep.ablation
    study = _Study(sweep, sweep.ablation)
    while wanted := {stage: seeds for stage in study.plan.stages if (seeds := study.standing(stage).wants)}:
        say(f"\nablate: up to {count(max(wanted.values()), 'seed')} for {', '.join(wanted)}")
        arms = [(None, most := max(wanted.values())), *wanted.items()]
        due = [(arm, place) for place in range(most) for arm, seeds in arms if place < seeds]
        numbers = [study.number_of(arm, place) for arm, place in due if not study.is_done(arm, place)]
        sweep.save()
        run_jobs(numbers)
        if failed := next((sweep.jobs[n] for n in numbers if sweep.status_of(sweep.jobs[n]) not in DONE), None):
            raise DataError(
                f"the ablation cannot go on without its job {sweep.run_of(failed)}: {sweep.status_of(failed)}.",
                f"Correct the cause that the job gave above, and continue with: {sweep.resume_command}",
            )
    return _report(study)


def _report(study: _Study) -> AblationReport:
    sweep, plan = study.sweep, study.plan
    whole = [run for place in range(plan.looks[-1].seeds) if (run := study.scored(None, place))]
    if not whole:
        first = sweep.run_of(sweep.jobs[0])
        if sweep.status_of(sweep.jobs[0]) == "halted":
            raise NumericError("the whole config halted with every seed.", f"See why: {first.command('replay')}")
        raise DataError(f"the runs have no score: see {first.folder / 'metrics.json'}", "Choose another eval.metric.")
    metric, direction = whole[0].criterion
    stages = [_stage(study, stage, 1 if direction == "max" else -1) for stage in plan.stages]
    harmful = [stage["stage"] for stage in stages if stage["verdict"] == "hurts"]
    report: AblationReport = {
        "stages": stages,
        "metric": metric,
        "direction": direction,
        "score": sum(run.score for run in whole) / len(whole),
        "error_rate": ERROR_RATE,
        "budget": plan.looks[-1].seeds,
        "jobs": len(sweep.jobs),
        "untested": plan.untested,
        "preset": _write_preset(sweep.preset, plan.config, harmful),
        "rerun_best": sweep.command_for(plan.settings | _removal(*harmful)),
        "sweep": sweep.folder,
    }
    write_json(sweep.folder / "ablation.json", report)
    return report


def _stage(study: _Study, stage: str, sign: int) -> AblatedStage:
    """`sign` is 1 if more is better. Effects are given so that a positive one is a gain, in any score."""

    def gain(found: Difference | None, sign: int) -> tuple[float | None, float | None, float | None]:
        bounds = found.interval(standing.error_rate) if found else None
        low, high = sorted(sign * bound + 0.0 for bound in bounds) if bounds else (None, None)  # adding 0 mends -0
        return sign * found.mean + 0.0 if found else None, low, high

    standing = study.standing(stage)
    pairs = study.pairs(stage, standing.seeds)
    effect, low, high = gain(standing.effect, sign)
    in_loss = gain(pairing.steadier_difference(pairs), -1)
    return {
        "stage": stage,
        "verdict": {1: "helps", -1: "hurts", 0: "no evidence"}[sign * standing.sign],
        "effect": effect,
        "low": low,
        "high": high,
        "seeds": len(pairs),
        "halted": standing.seeds - len(pairs),
        "limited_by": standing.effect.limited_by(standing.error_rate) if standing.effect else None,
        "loss": dict(zip(("effect", "low", "high"), in_loss, strict=True)) if in_loss[1] is not None else None,
    }


def _write_preset(path: Path, config: Config, harmful: list[str]) -> Path:
    note = f"Without what hurt: {', '.join(harmful)}." if harmful else "No stage was shown to hurt, so all are kept."
    if not (path.parent / LEDGER).exists() and _is_unedited(path, config):  # earlier releases kept no ledger
        note_written(path, path)
    write_text(path, f"{_HEADING} {note}\n{to_yaml(_without(config, *harmful)['augment'])}")
    return path


def _is_unedited(preset: Path, config: Config) -> bool:
    """Whether it holds just the stages that the ablation's last report kept."""
    report = preset.parents[2] / "ablation.json"
    if not (report.is_file() and preset.is_file() and preset.read_bytes().startswith(_HEADING.encode())):
        return False
    harmful = [stage["stage"] for stage in read_json(report)["stages"] if stage["verdict"] == "hurts"]
    return bool(migrate({"augment": load(preset)})["augment"] == _without(config, *harmful)["augment"])
