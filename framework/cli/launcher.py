"""Handing a planned sweep's jobs to Hydra's launcher."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from framework.config.composer import Composer
from framework.config.overrides import is_hydras, key_of, quoted
from framework.config.variables import secrets_by_reference
from framework.core.lazy import environment
from framework.runs.sweep import Sweep
from framework.workflows.sweeps import jobs

HYDRA_VERSION = "1.3"
_REQUEUES = 20  # Hydra's default for Slurm is none, which ends every job at its time limit


def launch(composer: Composer, arguments: list[str]) -> None:
    app = hydra.main(str(composer.home), composer.name, version_base=HYDRA_VERSION)(_run_job)
    # Hydra reads the process's own arguments, and prints its errors itself unless it is told to raise them.
    command, sys.argv = sys.argv, ["train", *arguments]
    try:
        with environment({"HYDRA_FULL_ERROR": "1"}), composer.explaining():
            app()
    finally:
        sys.argv = command


def launch_sweep(composer: Composer, sweep: Sweep, overrides: Sequence[str], flags: Sequence[str]) -> None:
    config, limit = composer.load(overrides, RunMode.MULTIRUN), "hydra.launcher.max_num_timeout"
    if OmegaConf.select(config, limit) == 0 and limit not in map(key_of, overrides):
        overrides = [*overrides, f"{limit}={_REQUEUES}"]
    with secrets_by_reference(config, overrides) as kept:
        launch(composer, [*kept, pinned_folder(sweep), *flags])


def launch_numbered(sweep: Sweep, overrides: Sequence[str], composer: Composer, numbers: Sequence[int]) -> None:
    """For jobs that no grid describes. Hydra sweeps their numbers, with its own settings from `overrides`."""
    config_dir = composer.config_dir
    sweep_overrides = ["hydra.sweep.subdir=${job}", f"+job={','.join(map(str, numbers))}"]
    flags = ["--multirun", "--config-path", str(composer.home), *(["--config-dir", config_dir] if config_dir else [])]
    launch_sweep(composer, sweep, [*filter(is_hydras, overrides), *sweep_overrides], flags)


def pinned_folder(sweep: Sweep) -> str:
    """The setting itself may hold the time."""
    return f"hydra.sweep.dir={quoted(str(sweep.folder.resolve()))}"


def _run_job(config: DictConfig) -> None:
    """Called by Hydra's launcher, which may be in another process or on another machine."""
    settings = HydraConfig.get()
    number = config.get("job", settings.job.num)
    sweep = dataclasses.replace(Sweep.open(Path(settings.sweep.dir)), trust=True)  # only a new sweep is launched
    jobs.run_apart(sweep, number, modules_in=Path(settings.runtime.cwd))
