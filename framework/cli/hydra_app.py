"""`train` as a Hydra application."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from hydra.types import RunMode
from omegaconf import DictConfig

from framework.cli.process import resolved_after_setup, set_up_process
from framework.cli.sweeping import conclude
from framework.config.composer import Composer
from framework.config.grid import expand, settings_in
from framework.config.hydra_internals import get_args_parser, run_single_job
from framework.config.overrides import quoted
from framework.core.console import show_result
from framework.core.errors import ConfigError
from framework.core.lazy import environment
from framework.plan.plan import Plan
from framework.runs.run import Run
from framework.runs.sweep import Job, Sweep
from framework.workflows.sweeps import jobs, search
from framework.workflows.train import summary, train

_HYDRA_VERSION = "1.3"
# For a saved config, which has no `hydra` section of its own.
_AS_IN_OUR_CONFIG = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def run_app(arguments: Sequence[str]) -> None:
    parser = get_args_parser()
    parser.prog = "train"
    options = parser.parse_intermixed_args(arguments)
    if options.experimental_rerun:
        raise ConfigError("--experimental-rerun would load a pickle.", "Use: interlock reproduce RUN")
    hydra.version.setbase(_HYDRA_VERSION)
    JobRuntime().set("name", "train")
    composer = Composer(options.config_dir, options.config_path, options.config_name)
    flags = [
        *(argument for argument in arguments if argument not in options.overrides),
        "--config-path",
        str(composer.home),
    ]
    if options.shell_completion or options.hydra_help or (options.help and not options.overrides):
        _launch(composer, [*options.overrides, *flags])
        return
    overrides = [*([] if composer.is_ours else _AS_IN_OUR_CONFIG), *composer.prepared(options.overrides)]
    if options.help or options.cfg or options.info:
        _launch(composer, [*overrides, *flags])
        return
    sweeps = options.multirun or "hydra.mode=MULTIRUN" in overrides
    config = composer.load(overrides, RunMode.MULTIRUN if sweeps else RunMode.RUN)
    sweeps = sweeps or config.hydra.mode == RunMode.MULTIRUN
    if "search" in config:
        show_result(_search(composer, options, overrides, sweeps))
    elif sweeps:
        show_result(_sweep(composer, options, overrides, flags, config))
    else:
        show_result(_train(composer, config))


def _train(composer: Composer, config: DictConfig) -> str:
    def task(job_config: DictConfig, folder: Path, launched_from: Path) -> str:
        with contextlib.chdir(launched_from):  # paths and modules mean what they did when they were typed
            plan = Plan.of(resolved_after_setup(composer, job_config))
            plan = plan.anchored().with_files_in_run() if config.hydra.job.chdir else plan
        return summary(train(plan, folder))

    return _as_hydra_job(composer, config, task)


def _as_hydra_job(composer: Composer, config: DictConfig, task: Callable[[DictConfig, Path, Path], str]) -> str:
    """Inside `hydra.job.env_set`, `chdir` and Hydra's callbacks. `task` gets the config, its folder and our own."""
    launched_from = Path.cwd()

    def job(job_config: DictConfig) -> str:
        settings = HydraConfig.get()
        output = Path(settings.runtime.output_dir)
        afterwards.callback(_remove_if_empty, output, launched_from)  # Hydra makes it before the config is checked
        return task(job_config, output if settings.job.chdir else Path(settings.run.dir), launched_from)

    with contextlib.ExitStack() as afterwards, composer.explaining():
        return run_single_job(composer.loader, config, job)


def _remove_if_empty(folder: Path, launched_from: Path) -> None:
    """With the parents that it leaves empty, below the working folder."""
    with contextlib.suppress(OSError):
        for path in (folder, *(parent for parent in folder.parents if launched_from in parent.parents)):
            if path != launched_from:
                path.rmdir()


def _sweep(
    composer: Composer, options: argparse.Namespace, overrides: list[str], flags: list[str], config: DictConfig
) -> str:
    with composer.explaining():
        folder = Path(config.hydra.sweep.dir)
    Run(folder).refuse_if_taken()
    sweep = Sweep(folder, [], _config_flags(options))
    for subfolder, settings, values in expand(composer, config):
        sweep.jobs.append(Job(subfolder, settings, jobs.planned(values, " ".join(map("=".join, settings.items())))))
    if len({job.folder for job in sweep.jobs}) < len(sweep.jobs):
        raise ConfigError(
            "hydra.sweep.subdir gives several jobs one folder.", "Leave it out, or add ${hydra.job.num} to it."
        )
    sweep.save()
    pinned = f"hydra.sweep.dir={quoted(str(folder.resolve()))}"  # it may hold the time
    return conclude(sweep, lambda: _launch(composer, [*overrides, pinned, *flags]))


def _run_job(_config: DictConfig) -> None:
    """Called by Hydra's launcher, which may be in another process or on another machine."""
    settings = HydraConfig.get()
    jobs.run_apart(Sweep.open(Path(settings.sweep.dir)), settings.job.num, modules_in=Path(settings.runtime.cwd))


def _search(composer: Composer, options: argparse.Namespace, overrides: list[str], sweeps: bool) -> str:
    config = composer.load(overrides)
    with composer.explaining():
        folder = Path(
            config.hydra.sweep.dir
            if sweeps or any("hydra.sweep.dir=" in text for text in overrides)
            else config.hydra.run.dir
        )
    Run(folder).refuse_if_taken()

    def task(job_config: DictConfig, folder: Path, launched_from: Path) -> str:
        set_up_process({})  # each trial sets its own threads and kernels
        with contextlib.chdir(launched_from):
            values = composer.resolved(job_config)
            sweep = search.plan_search(values, folder, _config_flags(options), settings_in(overrides))
            sweep.save()
            return conclude(sweep, lambda: search.search(sweep, trust=True))

    as_one_job = [f"hydra.run.dir={quoted(str(folder))}", "hydra.mode=RUN"]  # we launch the trials ourselves
    return _as_hydra_job(composer, composer.load([*overrides, *as_one_job]), task)


def _config_flags(options: argparse.Namespace) -> list[str]:
    given = {
        "--config-dir": options.config_dir,
        "--config-path": options.config_path,
        "--config-name": options.config_name,
    }
    return [word for flag, value in given.items() if value for word in (flag, value)]


def _launch(composer: Composer, arguments: list[str]) -> None:
    app = hydra.main(str(composer.home), composer.name, version_base=_HYDRA_VERSION)(_run_job)
    # Hydra reads the process's own arguments, and prints its errors itself unless it is told to raise them.
    command, sys.argv = sys.argv, ["train", *arguments]
    try:
        with environment({"HYDRA_FULL_ERROR": "1"}), composer.explaining():
            app()
    finally:
        sys.argv = command
