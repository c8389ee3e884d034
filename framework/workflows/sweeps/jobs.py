"""A sweep's jobs: planning them, adding to them, and running each in a process of its own."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

from framework.core.console import say, silenced
from framework.core.errors import ConfigError, DataError, InterlockError
from framework.core.schema import Config
from framework.engine.train.signals import STOP_SIGNALS
from framework.io.storage import to_json
from framework.plan.inherited_code import with_inherited_code
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run
from framework.runs.sweep import DONE, Job, Sweep
from framework.runs.trust import foreign_code, vetted_for_training
from framework.workflows.resume import resume
from framework.workflows.sweeps.branching import branch
from framework.workflows.sweeps.messages import log_of, report_ending, say_error_in, step_bar
from framework.workflows.sweeps.processes import run_process
from framework.workflows.train import train

_ENDINGS = {0: None, 2: "refused", 3: "refused", 4: None} | {128 + number: None for number in STOP_SIGNALS}
RunJobs = Callable[[list[int]], None]


def planned(config: Config, label: str) -> Config:
    """A job's config, checked, and with its data found."""
    try:
        with silenced():
            return Plan.of(config).anchored().with_files_in_run().config()
    except InterlockError as error:
        raise type(error)(f"in the job with {label}: {error}", "No job was started.") from None


def scorable_plan(plan: Plan) -> ResolvedPlan:
    """Refuses data on which no job could be judged. The scan is cached, so the jobs are spared it."""
    resolved = ResolvedPlan.of(plan)
    resolved.findings.refuse_errors("`interlock check`, with the same overrides, shows every finding.")
    resolved.refuse_if_unusable(training=True)
    if not len(resolved.index.scorable("val")):
        raise DataError("there is no validation split to judge the stages on.", "Set data.val_fraction=0.2")
    return resolved


def job_numbered(sweep: Sweep, number: int) -> Job:
    if number >= len(sweep.jobs):
        raise ConfigError(f"{sweep.folder} has no job {number}.", f"Name one from 0 to {len(sweep.jobs) - 1}.")
    return sweep.jobs[number]


def add_seeds(sweep: Sweep, more: int) -> None:
    """Every setting gets the same new seeds, so that they stay paired."""
    firsts: dict[str, Job] = {}
    for job in sweep.jobs:
        first = firsts.setdefault(to_json(sorted((job.settings | {"seed": ""}).items())), job)
        names_seed = any("${seed}" in value.replace("\\", "") for value in job.settings.values())  # Hydra escapes it
        if names_seed or first.config | {"seed": 0} != job.config | {"seed": 0}:
            raise ConfigError(
                f"in {sweep.folder}, other settings follow the seed, so its jobs cannot be copied with new ones.",
                "Run the new seeds as another sweep, and give `interlock compare` both folders.",
            )
    start, taken = max(job.config["seed"] for job in sweep.jobs) + 1, {job.folder for job in sweep.jobs}
    taken |= {path.name for path in sweep.folder.iterdir()}
    folders = (name for name in map(str, itertools.count(len(sweep.jobs))) if name not in taken)
    for seed, job in itertools.product(range(start, start + more), firsts.values()):
        sweep.jobs.append(Job(next(folders), job.settings | {"seed": str(seed)}, job.config | {"seed": seed}))


def run_here(sweep: Sweep, job: Job, trust: bool) -> Run:
    run = sweep.run_of(job)
    if run.exists:
        return resume(run, trust=trust)
    config = vetted_for_training(job.config, trust)
    plan = Plan.of(with_inherited_code(config) if trust else config)
    return branch(sweep, plan, run.folder) if sweep.origin else train(plan, run.folder)


def run_apart(
    sweep: Sweep, number: int, hopeless: Callable[[], bool] = lambda: False, modules_in: Path | None = None
) -> None:
    """Whatever ends the job is recorded. Only a signal to us stops the sweep, as KeyboardInterrupt."""
    job = sweep.jobs[number]
    sweep.note_ending(job, None)
    config = sweep.config_of(job)
    modules_in = modules_in if foreign_code(config) else None
    with step_bar(sweep.run_of(job), f"job {number}") as update:

        def watch() -> bool:
            update()
            return hopeless()

        status = run_process(_resuming(sweep, "--job", str(number)), config, watch, modules_in, log_of(sweep, number))
    sweep.note_ending(job, "pruned" if status is None else _ENDINGS.get(status, "failed"))
    report_ending(sweep, number)


def _resuming(sweep: Sweep, *part: str) -> list[str]:
    return ["resume", str(sweep.folder), *part, *(["--trust"] if sweep.trust else [])]


def prepare_trunk(sweep: Sweep) -> None:
    """In a process of its own too, with the threads and kernels that the run had."""
    if not sweep.origin or sweep.trunk_is_ready:
        return
    run, step, log = Run(sweep.origin["run"]), sweep.origin["step"], log_of(sweep, "from")
    say(f"from: {run} kept no checkpoint of step {step:,}, so that step is reached again, once.")
    run_process(_resuming(sweep, "--trunk"), sweep.trunk.config, log=log)
    if not sweep.trunk_is_ready:
        say_error_in(log)
        raise DataError(
            "the step that the jobs start from was not reached, so no job was started.",
            f"Correct the cause above, and continue with: {sweep.resume_command}",
        )


def pending(sweep: Sweep) -> list[int]:
    return [number for number, job in enumerate(sweep.jobs) if sweep.status_of(job) not in DONE]


def run_in_turn(sweep: Sweep, numbers: Iterable[int]) -> None:
    """An ablation is no use without each of its jobs, so it stops at the first that fails."""
    for number in numbers:
        run_apart(sweep, number)
        if sweep.ablation and sweep.status_of(sweep.jobs[number]) not in DONE:
            return


def require_jobs(sweep: Sweep, jobs: Iterable[Job], run_jobs: RunJobs) -> None:
    """Run those that are not done. None may fail, since what comes next depends on them all."""
    due = {sweep.jobs.index(job): job for job in jobs if sweep.status_of(job) not in DONE}
    if not due:
        return
    sweep.save()
    run_jobs(list(due))
    if failed := next((job for job in due.values() if sweep.status_of(job) not in DONE), None):
        raise DataError(
            f"the sweep cannot go on without its job {sweep.run_of(failed)}: {sweep.status_of(failed)}.",
            f"Correct the cause that the job gave above, and continue with: {sweep.resume_command}",
        )
