"""The jobs that Hydra's sweeper is going to launch, composed ahead of it."""

from collections.abc import Iterator, Sequence
from typing import cast

from omegaconf import DictConfig, OmegaConf, open_dict

from framework.config.composer import Composer
from framework.config.hydra_internals import grid_jobs
from framework.config.overrides import is_hydras, key_of, normalised, parse
from framework.core.errors import ConfigError
from framework.core.schema import Config

Grid = Iterator[tuple[str, dict[str, str], Config]]  # each job's folder, overrides and config


def settings_in(overrides: Sequence[str]) -> dict[str, str]:
    pairs = (override.lstrip("+").partition("=") for override in overrides if not key_of(override).startswith("hydra"))
    return {key: value for key, _, value in pairs}


def expand(composer: Composer, config: DictConfig) -> Grid:
    sweeper = config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        raise ConfigError(
            "only Hydra's basic sweeper can be planned ahead.",
            "For Optuna, use search.ranges, as docs/sweeps.md shows.",
        )
    typed = cast(list[str], OmegaConf.to_container(config.hydra.overrides.task))  # ${seed} is each job's own
    arguments = [*(f"{key}={value}" for key, value in (sweeper.params or {}).items()), *typed]
    with composer.explaining():
        for number, overrides in enumerate(grid_jobs(list(map(parse, arguments)))):
            job = composer.loader.load_sweep_config(config, overrides)
            with open_dict(job):
                job.hydra.job.num = job.hydra.job.id = number
            values = composer.resolved(job)
            yield str(job.hydra.sweep.subdir), settings_in(overrides), values


def expand_on(composer: Composer, saved: Config, overrides: Sequence[str]) -> Grid:
    """For overrides that amend a run's config."""
    if any(key_of(override).startswith(("hydra.sweeper", "hydra/sweeper")) for override in overrides):
        raise ConfigError("Hydra's sweepers do not apply to a run's config.", "List the values, as in seed=1,2,3")
    job_overrides = [
        override for override in normalised(overrides, composer.loader.list_groups("")) if not is_hydras(override)
    ]
    for number, chosen in enumerate(grid_jobs(list(map(parse, job_overrides)))):
        yield str(number), settings_in(chosen), composer.amended(saved, chosen)
