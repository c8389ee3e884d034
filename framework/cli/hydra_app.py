"""`train` as a Hydra application."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from framework.cli.sweeping import conclude
from framework.config.composer import Composer
from framework.config.grid import expand, settings_in
from framework.config.overrides import quoted
from framework.core.console import show_result
from framework.core.errors import ConfigError
from framework.plan.plan import Plan
from framework.runs.run import Run
from framework.runs.sweep import Job, Sweep
from framework.workflows.sweeps import jobs, search
from framework.workflows.train import summary, train

# For a saved config, which has no `hydra` section of its own.
_AS_IN_OUR_CONFIG = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def run_app(arguments: Sequence[str]) -> None:
    parser = get_args_parser()
    parser.prog = "train"
    options = parser.parse_intermixed_args(arguments)
    if options.experimental_rerun:
        raise ConfigError("--experimental-rerun would load a pickle.", "Use: interlock reproduce RUN")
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
        show_result(_train(composer, [*overrides, *flags], config))


def _train(composer: Composer, arguments: list[str], config: DictConfig) -> str:
    plan = Plan.of(composer.resolved(config))  # first, since Hydra makes the folder before it calls us
    folders: list[Path] = []

    def note_folder(_config: DictConfig) -> None:
        folders.append(Path(HydraConfig.get().run.dir))

    _launch(composer, arguments, note_folder)
    try:
        return summary(train(plan, folders[0]))
    finally:
        with contextlib.suppress(OSError):
            folders[0].rmdir()  # only if nothing came to be written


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
    return conclude(sweep, lambda: _launch(composer, [*overrides, pinned, *flags], _run_job))


def _run_job(_config: DictConfig) -> None:
    """Called by Hydra's launcher, which may be in another process or on another machine."""
    settings = HydraConfig.get()
    jobs.run_apart(Sweep.open(Path(settings.sweep.dir)), settings.job.num)


def _search(composer: Composer, options: argparse.Namespace, overrides: list[str], sweeps: bool) -> str:
    config = composer.load(overrides)
    with composer.explaining():
        folder = Path(
            config.hydra.sweep.dir
            if sweeps or any("hydra.sweep.dir=" in text for text in overrides)
            else config.hydra.run.dir
        )
    Run(folder).refuse_if_taken()
    sweep = search.plan_search(composer.resolved(config), folder, _config_flags(options), settings_in(overrides))
    sweep.save()
    return conclude(sweep, lambda: search.search(sweep, trust=True))


def _config_flags(options: argparse.Namespace) -> list[str]:
    given = {
        "--config-dir": options.config_dir,
        "--config-path": options.config_path,
        "--config-name": options.config_name,
    }
    return [word for flag, value in given.items() if value for word in (flag, value)]


def _launch(composer: Composer, arguments: list[str], task: Callable[[DictConfig], None] = _run_job) -> None:
    app = hydra.main(str(composer.home), composer.name, version_base="1.3")(task)
    # Hydra reads the process's own arguments, and prints its errors itself unless it is told to raise them.
    as_hydra_expects = (
        mock.patch.object(sys, "argv", ["train", *arguments]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
    )
    with as_hydra_expects[0], as_hydra_expects[1], composer.explaining():
        app()
