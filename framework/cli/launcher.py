"""Handing a planned sweep's jobs to Hydra's launcher."""

import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from framework.config.composer import Composer
from framework.config.overrides import is_hydras, quoted
from framework.core.lazy import environment
from framework.runs.sweep import Sweep
from framework.workflows.sweeps import jobs

HYDRA_VERSION = "1.3"


def launch(composer: Composer, arguments: list[str]) -> None:
    app = hydra.main(str(composer.home), composer.name, version_base=HYDRA_VERSION)(_run_job)
    # Hydra reads the process's own arguments, and prints its errors itself unless it is told to raise them.
    command, sys.argv = sys.argv, ["train", *arguments]
    try:
        with environment({"HYDRA_FULL_ERROR": "1"}), composer.explaining():
            app()
    finally:
        sys.argv = command


def launch_numbered(sweep: Sweep, overrides: Sequence[str], config_dir: str | None, numbers: Sequence[int]) -> None:
    """For jobs that no grid describes. Hydra sweeps their numbers, with its own settings from `overrides`."""
    composer = Composer(config_dir)
    own = [pinned_folder(sweep), "hydra.sweep.subdir=${job}", f"+job={','.join(map(str, numbers))}"]
    flags = ["--multirun", "--config-path", str(composer.home), *(["--config-dir", config_dir] if config_dir else [])]
    launch(composer, [*filter(is_hydras, overrides), *own, *flags])


def pinned_folder(sweep: Sweep) -> str:
    """The setting itself may hold the time."""
    return f"hydra.sweep.dir={quoted(str(sweep.folder.resolve()))}"


def _run_job(config: DictConfig) -> None:
    """Called by Hydra's launcher, which may be in another process or on another machine."""
    settings = HydraConfig.get()
    number = config.get("job", settings.job.num)
    jobs.run_apart(Sweep.open(Path(settings.sweep.dir)), number, modules_in=Path(settings.runtime.cwd))
