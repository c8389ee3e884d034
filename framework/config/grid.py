"""The jobs that Hydra's sweeper is going to launch, composed ahead of it."""

from collections.abc import Iterator, Sequence

from omegaconf import DictConfig, open_dict

from framework.config.composer import Composer, Config
from framework.config.hydra_internals import grid_jobs
from framework.config.overrides import key_of, parse
from framework.core.errors import ConfigError


def settings_in(overrides: Sequence[str]) -> dict[str, str]:
    pairs = (override.lstrip("+").partition("=") for override in overrides if not key_of(override).startswith("hydra"))
    return {key: value for key, _, value in pairs}


def expand(composer: Composer, config: DictConfig) -> Iterator[tuple[str, dict[str, str], Config]]:
    """Each job's folder, overrides and config."""
    sweeper = config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        raise ConfigError(
            "only Hydra's basic sweeper can be planned ahead.",
            "For Optuna, use search.ranges, as docs/sweeps.md shows.",
        )
    arguments = [*(f"{key}={value}" for key, value in (sweeper.params or {}).items()), *config.hydra.overrides.task]
    with composer.explaining():
        for number, overrides in enumerate(grid_jobs(list(map(parse, arguments)))):
            job = composer.loader.load_sweep_config(config, overrides)
            with open_dict(job):
                job.hydra.job.num = job.hydra.job.id = number
            values = composer.resolved(job)
            yield str(job.hydra.sweep.subdir), settings_in(overrides), values
