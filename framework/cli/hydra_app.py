"""`train` as a Hydra application."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from hydra.types import RunMode
from omegaconf import DictConfig

from framework.cli import wording
from framework.cli.command import TRUST, Parser
from framework.cli.habits import refuse_habits
from framework.cli.help import USAGE, train_help
from framework.cli.launcher import HYDRA_VERSION, launch, launch_numbered, launch_sweep
from framework.cli.origin import FROM, Origin
from framework.cli.process import resolved_after_setup, set_up_process
from framework.cli.sweeps import conclude
from framework.cli.syntax import Syntax
from framework.config.composer import Composer
from framework.config.grid import Grid, expand, expand_on, settings_in
from framework.config.hydra_internals import get_args_parser, run_single_job
from framework.config.overrides import is_hydras, normalised, quoted
from framework.config.variables import refuse_secrets_in_launcher, secrets_by_reference
from framework.core.console import show_result
from framework.core.errors import ConfigError
from framework.core.schema import Config
from framework.io.outputs import claim, note_written
from framework.plan.plan import Plan
from framework.runs.sweep import Job, Sweep
from framework.workflows.sweeps import jobs, search
from framework.workflows.train import train

# For a saved config, which has no `hydra` section of its own.
_AS_IN_OUR_CONFIG = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def train_parser() -> Parser:
    return Parser("train", USAGE, parents=[get_args_parser(), _our_flags()], add_help=False)


def run_app(arguments: Sequence[str]) -> None:
    parser = train_parser()
    refuse_habits(Syntax.of(parser), arguments)
    own_options, arguments = _our_flags().parse_known_args(arguments)
    options = parser.parse_intermixed_args(arguments)
    if options.experimental_rerun:
        raise ConfigError("--experimental-rerun would load a pickle.", "Use: interlock reproduce RUN")
    hydra.version.setbase(HYDRA_VERSION)
    JobRuntime().set("name", "train")
    options.trust = own_options.trust
    composer = Composer(options.config_dir, options.config_path, options.config_name, options.trust)
    flags = [
        *(argument for argument in arguments if argument not in options.overrides),
        "--config-path",
        str(composer.home),
    ]
    if options.help:
        show_result(train_help(composer.groups()))
        return
    if options.shell_completion or options.hydra_help:
        launch(composer, [*options.overrides, *flags])
        return
    origin, only_looks = Origin.of(own_options), options.cfg or options.info
    if origin and not (options.multirun or "hydra.mode=MULTIRUN" in options.overrides):
        raise ConfigError("--from starts the jobs of a sweep.", "Add -m, which runs a single job too.")
    if base := origin and composer.is_ours and not only_looks and origin.base_for(options.overrides):
        show_result(_sweep_of_run(composer, options, base, origin))
        return
    overrides = [*([] if composer.is_ours else _AS_IN_OUR_CONFIG), *composer.prepared(options.overrides)]
    if only_looks:
        launch(composer, [*overrides, *flags])
        return
    sweeps = options.multirun or "hydra.mode=MULTIRUN" in overrides
    config = composer.load(overrides, RunMode.MULTIRUN if sweeps else RunMode.RUN)
    sweeps = sweeps or config.hydra.mode == RunMode.MULTIRUN
    if origin and "search" in config:
        raise ConfigError("a search cannot start --from a run.", "List the values, as in seed=1,2,3")
    if "search" in config:
        show_result(_search(composer, options, overrides, sweeps))
    elif sweeps:
        sweep = _sweep(composer, options, config, expand(composer, config), origin)
        show_result(conclude(sweep, lambda: launch_sweep(composer, sweep, overrides, flags)))
    else:
        show_result(_train(composer, config, overrides))


def _our_flags() -> Parser:
    """Those that Hydra does not know."""
    parser = Parser("train -m", add_help=False, allow_abbrev=False)
    for name, settings in (*FROM, TRUST):
        parser.add_argument(name, **settings)
    return parser


def _train(composer: Composer, config: DictConfig, overrides: list[str]) -> str:
    def task(job_config: DictConfig, folder: Path, launched_from: Path) -> str:
        with contextlib.chdir(launched_from):  # paths and modules mean what they did when they were typed
            plan = Plan.of(resolved_after_setup(composer, job_config))
            plan = plan.anchored().with_files_in_run() if config.hydra.job.chdir else plan
        return wording.training(train(plan, folder))

    return _as_hydra_job(composer, config, overrides, task)


def _as_hydra_job(
    composer: Composer, config: DictConfig, overrides: list[str], task: Callable[[DictConfig, Path, Path], str]
) -> str:
    """Inside `hydra.job.env_set`, `chdir` and Hydra's callbacks. `task` gets the config, its folder and our own."""
    launched_from = Path.cwd()

    def job(job_config: DictConfig) -> str:
        settings = HydraConfig.get()
        output = Path(settings.runtime.output_dir)
        afterwards.callback(_remove_if_empty, output, launched_from)  # Hydra makes it before the config is checked
        for path in _hydras_files(output, settings.output_subdir):
            note_written(path, path)
        return task(job_config, output if settings.job.chdir else Path(settings.run.dir), launched_from)

    with contextlib.ExitStack() as afterwards, composer.explaining(), secrets_by_reference(config, overrides) as kept:
        claim(_hydras_files(Path(config.hydra.run.dir), config.hydra.output_subdir), "Set hydra.output_subdir=null")
        return run_single_job(composer.loader, config if kept == overrides else composer.load(kept), job)


def _hydras_files(folder: Path, subfolder: str | None) -> list[Path]:
    """Those that it writes for `hydra.output_subdir`, before the job starts."""
    if subfolder is None:
        return []
    return [folder / subfolder / name for name in ("config.yaml", "hydra.yaml", "overrides.yaml")]


def _remove_if_empty(folder: Path, launched_from: Path) -> None:
    """With the parents that it leaves empty, below the working folder."""
    with contextlib.suppress(OSError):
        for path in (folder, *(parent for parent in folder.parents if launched_from in parent.parents)):
            if path != launched_from:
                path.rmdir()


def _sweep(
    composer: Composer, options: argparse.Namespace, config: DictConfig, grid: Grid, origin: Origin | None
) -> Sweep:
    with composer.explaining():
        folder = Path(config.hydra.sweep.dir)
    refuse_secrets_in_launcher(config)
    sweep = Sweep(folder, [], _config_flags(options), trust=True)
    for subfolder, settings, values in grid:
        sweep.jobs.append(Job(subfolder, settings, jobs.planned(values, " ".join(map("=".join, settings.items())))))
    if len({job.folder for job in sweep.jobs}) < len(sweep.jobs):
        raise ConfigError(
            "hydra.sweep.subdir gives several jobs one folder.", "Leave it out, or add ${hydra.job.num} to it."
        )
    sweep.claim()
    if origin:
        origin.attach(sweep, (job.config for job in sweep.jobs))
    sweep.save()
    return sweep


def _sweep_of_run(composer: Composer, options: argparse.Namespace, base: Config, origin: Origin | None) -> str:
    hydras = list(filter(is_hydras, normalised(options.overrides, ())))
    config = composer.load(hydras, RunMode.MULTIRUN)
    sweep = _sweep(composer, options, config, expand_on(composer, base, options.overrides), origin)
    return conclude(sweep, lambda: launch_numbered(sweep, hydras, composer, range(len(sweep.jobs))))


def _search(composer: Composer, options: argparse.Namespace, overrides: list[str], sweeps: bool) -> str:
    config = composer.load(overrides)
    with composer.explaining():
        folder = Path(
            config.hydra.sweep.dir
            if sweeps or any("hydra.sweep.dir=" in text for text in overrides)
            else config.hydra.run.dir
        )
    Sweep(folder, []).claim()

    def task(job_config: DictConfig, folder: Path, launched_from: Path) -> str:
        set_up_process({})  # each trial sets its own threads and kernels
        with contextlib.chdir(launched_from):
            values = composer.resolved(job_config)
            sweep = search.plan_search(values, folder, _config_flags(options), settings_in(overrides))
            sweep.save()
            return conclude(sweep, lambda: search.search(sweep, trust=True))

    as_one_job = [
        *overrides,
        f"hydra.run.dir={quoted(str(folder))}",
        "hydra.mode=RUN",
    ]  # we launch the trials ourselves
    return _as_hydra_job(composer, composer.load(as_one_job), as_one_job, task)


def _config_flags(options: argparse.Namespace) -> list[str]:
    given = {
        "--config-dir": options.config_dir,
        "--config-path": options.config_path,
        "--config-name": options.config_name,
    }
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    return [*flags, "--trust"] if options.trust else flags
