"""`interlock ablate`, from its arguments to a planned sweep."""

import functools
from pathlib import Path

from framework.cli.command import Options, Result, composer_from, output_folder
from framework.cli.launcher import launch_numbered
from framework.cli.origin import Origin
from framework.cli.process import resolved_after_setup, set_up_process
from framework.cli.sweeps import conclude_ablation
from framework.config.grid import settings_in
from framework.config.overrides import ENV_SET, is_hydras, key_of, normalised, parse
from framework.config.variables import refuse_secrets_in_launcher
from framework.core.errors import ConfigError
from framework.runs.sweep import Sweep
from framework.workflows.sweeps.ablation import plan_ablation


def start_ablation(options: Options) -> Result:
    composer, origin = composer_from(options), Origin.of(options)
    overrides = normalised(options.overrides, composer.loader.list_groups(""))
    if swept := next((override for override in overrides if parse(override).is_sweep_override()), None):
        raise ConfigError(
            f"ablate takes one config, but {swept.lstrip('+')} is a sweep.",
            "Give one value. `seed` is the first seed, and --seeds the most to use.",
        )
    job_overrides, hydras = [text for text in overrides if not is_hydras(text)], list(filter(is_hydras, overrides))
    refuse_secrets_in_launcher(composer.load(hydras))  # a launcher that is misspelt or missing is refused now too
    folder = _folder(options, hydras)
    Sweep(folder, []).claim()  # before the data is scanned
    if base := origin and origin.base_for(job_overrides):
        config = composer.amended(base, job_overrides)
        set_up_process(config)
    else:
        job_overrides = composer.prepared(job_overrides)
        config = resolved_after_setup(composer, composer.load(job_overrides))
    ablation = plan_ablation(config, settings_in(job_overrides), options.stages, options.seeds)
    flags = ["--config-dir", options.config_dir] if options.config_dir else []
    sweep = Sweep(folder, [], [*flags, *(["--trust"] if options.trust else [])], ablation=ablation, trust=True)
    sweep.claim()
    if origin:
        origin.attach(sweep, [ablation.config])
    sweep.save()
    if all(key_of(text).startswith(("hydra.run.dir", "hydra.sweep.dir", ENV_SET)) for text in hydras):
        return conclude_ablation(sweep)
    return conclude_ablation(sweep, functools.partial(launch_numbered, sweep, hydras, composer))


def _folder(options: Options, hydras: list[str]) -> Path:
    named = [Path(str(parse(text).value())) for text in hydras if key_of(text) == "hydra.sweep.dir"]
    return named[-1] if named and not options.out else output_folder(options, "ablate")
