"""A sweep whose jobs Optuna chooses, one after another. Its study is a journal file in the sweep's folder."""

import copy
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from framework.core.console import silenced
from framework.core.errors import ConfigError, missing_extra
from framework.core.schema import Config, Count, SettingError, Whole, as_mapping, build
from framework.plan.plan import Plan
from framework.runs.references import Reference
from framework.runs.run import Run
from framework.runs.sweep import DONE, Job, Sweep
from framework.runs.trust import vetted_for_training
from framework.workflows.sweeps.jobs import planned, run_apart
from framework.workflows.sweeps.pairing import score_in


@dataclasses.dataclass(frozen=True, kw_only=True)
class Span:
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    whole: bool = False
    choices: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if not self.choices and (
            self.low is None or self.high is None or self.low >= self.high or (self.log and self.low <= 0)
        ):
            raise SettingError("it needs choices, or a low below its high. With log, both are above 0")

    def suggest(self, trial: Any, key: str) -> Any:
        if self.choices:
            return self.choices[trial.suggest_categorical(key, range(len(self.choices)))]
        return (trial.suggest_int if self.whole else trial.suggest_float)(key, self.low, self.high, log=self.log)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings:
    ranges: dict[str, Any]
    """Nested as the config is, down to `{low, high, log, whole}` or `{choices}`."""
    trials: Count = 20
    """How many jobs to run."""
    prune_after: Whole | None = 4
    """Once this many have finished, stop a job that scores worse than their median at the same step. Null for never."""

    @functools.cached_property
    def spans(self) -> dict[str, Span]:
        return dict(_spans(self.ranges, ""))


def _spans(node: Any, prefix: str) -> Iterator[tuple[str, Span]]:
    for key, value in as_mapping(node, f"search.ranges.{prefix}".rstrip(".")).items():
        if isinstance(value, dict) and value.keys() & {"low", "high", "choices"}:
            yield prefix + key, build(Span, value, f"search.ranges.{prefix}{key}")
        else:
            yield from _spans(value, f"{prefix}{key}.")


def _with(config: Config, values: dict[str, Any]) -> Config:
    config = copy.deepcopy(config)
    for key, value in values.items():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            if not isinstance(node.get(section), dict):  # the plan will say if it cannot be a section
                node[section] = {}
            node = node[section]
        node[name] = value
    return config


def plan_search(config: Config, folder: Path, flags: list[str], settings: dict[str, str]) -> Sweep:
    wanted, base = config["search"], {key: value for key, value in config.items() if key != "search"}
    spans = build(SearchSettings, wanted, "search").spans
    if not spans:
        raise ConfigError(
            "search.ranges is empty.",
            "Add one, as in 'search.ranges.optimizer.learning_rate={low:1e-4,high:1e-2,log:true}'",
        )
    if chosen := spans.keys() & {"eval.metric", "eval.direction"}:
        raise ConfigError(f"search.ranges.{min(chosen)} would rank trials by different scores.", "Give it one value.")
    base = planned(base, "no searched setting")
    for key, span in spans.items():
        for value in span.choices or (span.low, span.high):
            planned(_with(base, {key: value}), f"{key}={value}")
    _optuna()
    settings = {key: value for key, value in settings.items() if key.partition(".")[0] != "search"}
    return Sweep(folder, [], flags, {"search": wanted, "config": base, "settings": settings}, trust=True)


def search(sweep: Sweep, trust: bool) -> None:
    assert sweep.search
    optuna, settings, base = _optuna(), build(SearchSettings, sweep.search["search"], "search"), sweep.search["config"]
    base = vetted_for_training(base, trust)
    states, study = optuna.trial.TrialState, _open_study(sweep, settings, base)

    def complete(trial: int, hopeless: Callable[[], bool] = lambda: False) -> None:
        number = next((number for number, job in enumerate(sweep.jobs) if job.folder == str(trial)), None)
        if number is None:  # we were killed between asking and saving
            study.tell(trial, state=states.FAIL)
            return
        job = sweep.jobs[number]
        vetted_for_training(job.config, trust)
        if sweep.status_of(job) not in DONE:
            run_apart(sweep, number, hopeless)
        status, score = sweep.status_of(job), score_in(sweep.run_of(job), sweep.run_of(job).metrics)
        study.tell(
            trial, score, states.COMPLETE if score is not None else states.PRUNED if status == "pruned" else states.FAIL
        )

    for unfinished in study.get_trials(states=[states.RUNNING]):
        complete(unfinished.number)
    while len(sweep.jobs) < settings.trials:
        trial = study.ask()
        values = {key: span.suggest(trial, key) for key, span in settings.spans.items()}
        shown = {key: _as_typed(value) for key, value in values.items()}
        sweep.jobs.append(Job(str(trial.number), sweep.search["settings"] | shown, _with(base, values)))
        sweep.save()
        complete(trial.number, functools.partial(_is_hopeless, trial, sweep.run_of(sweep.jobs[-1]), set()))


def _open_study(sweep: Sweep, settings: SearchSettings, base: Config) -> Any:
    optuna, after = _optuna(), settings.prune_after
    journal = optuna.storages.journal.JournalFileBackend(str(sweep.folder / "study.log"))
    seed = (base["seed"] + len(sweep.jobs)) % 2**32  # a restart must not repeat draws
    with silenced():
        direction = Plan.of(base).criterion.direction
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(journal),
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.NopPruner() if after is None else optuna.pruners.MedianPruner(after),
        study_name="interlock",
        direction="minimize" if direction == "min" else "maximize",
        load_if_exists=True,
    )


def _as_typed(value: Any) -> str:
    """In the grammar of overrides, so that the command that reruns a trial works."""
    if isinstance(value, Reference):
        return f"'{value}'"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_as_typed, value)) + "]"
    is_word = isinstance(value, str) and re.fullmatch(r"(?ai)(?!(true|false|null)$)[a-z_][\w./-]*", value)
    return str(value) if is_word else json.dumps(value, ensure_ascii=False)


def _is_hopeless(trial: Any, run: Run, reported: set[int]) -> bool:
    for line in run.evaluations:
        if line["step"] not in reported and (score := score_in(run, line)) is not None:
            reported.add(line["step"])
            trial.report(score, line["step"])
            if line["step"] < run.manifest["steps"] and trial.should_prune():
                return True
    return False


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise missing_extra("a search", "search") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
