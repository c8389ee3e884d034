"""What a command is, and the arguments that several share."""

import argparse
import contextlib
import dataclasses
import datetime
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from framework.cli.habits import refuse_habits
from framework.cli.process import resolved_after_setup, set_up_process
from framework.cli.syntax import Syntax
from framework.config.composer import Composer
from framework.config.overrides import ENV_SET, key_of, normalised, parse, variables_set_by
from framework.core.errors import ConfigError
from framework.core.lazy import environment
from framework.core.schema import Auto
from framework.models.backbones.hub import is_hub_checkpoint
from framework.plan.plan import Plan
from framework.runs.run import Run
from framework.workflows.opening import Amend
from framework.workflows.published import run_folder

Argument = tuple[str, dict[str, Any]]
Options = argparse.Namespace


def argument(name: str, help_text: str, **settings: Any) -> Argument:
    return name, {"help": help_text, **settings}


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be {least} or more")
        return int(text)

    return whole_number


RUN = argument("run", "the run's folder", type=Path)
MODEL = argument("run", "the run's folder, or a published detector such as facebook/detr-resnet-50", type=Path)
OVERRIDES = argument("overrides", "KEY=VALUE, as for train", nargs="*")
CONFIG_DIR = argument("--config-dir", "a folder of your own recipes and config groups")
JSON = argument("--json", "print one JSON document", action="store_true")
TRUST = argument("--trust", "let a stored config run its code and read the environment", action="store_true")


@dataclasses.dataclass(frozen=True)
class Result:
    text: str
    document: Any = None


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}.", self.format_usage().strip())


@dataclasses.dataclass(frozen=True)
class Command:
    name: str
    summary: str
    arguments: tuple[Argument, ...]
    run: Callable[[Options], Result]

    def parser(self) -> Parser:
        parser = Parser(f"interlock {self.name}", description=self.summary, allow_abbrev=False)
        for name, settings in self.arguments:
            parser.add_argument(name, **settings)
        return parser

    def parse(self, arguments: Sequence[str]) -> Options:
        parser = self.parser()
        refuse_habits(Syntax.of(parser), arguments)
        return parser.parse_intermixed_args(arguments)

    def __call__(self, options: Options) -> Result:
        variables = variables_set_by(getattr(options, "overrides", []))
        with environment(variables), contextlib.redirect_stdout(sys.stderr):  # a user's own code may print
            return self.run(options)


COMMANDS: dict[str, Command] = {}


def command(*arguments: Argument) -> Callable[[Callable[[Options], Result]], Command]:
    """`check_command` becomes `interlock check`, with the docstring as its summary."""

    def register(run: Callable[[Options], Result]) -> Command:
        name = run.__name__.removesuffix("_command")
        # A folder of configs may be a run or a sweep.
        implied = (TRUST,) if CONFIG_DIR in arguments and TRUST not in arguments else ()
        COMMANDS[name] = Command(name, run.__doc__ or "", (*arguments, *implied), run)
        return COMMANDS[name]

    return register


def _settings(options: Options) -> list[str]:
    handled = ("hydra.run.dir", ENV_SET)
    return [override for override in getattr(options, "overrides", []) if not key_of(override).startswith(handled)]


def composer_from(options: Options) -> Composer:
    return Composer(options.config_dir, trust=options.trust)


def plan_from(options: Options) -> Plan:
    composer = composer_from(options)
    return Plan.of(resolved_after_setup(composer, composer.load(composer.prepared(_settings(options)))))


def run_from(options: Options) -> Run:
    """The process gets the threads and kernels that the run had."""
    run = Run.open(options.run)
    set_up_process(amend_from(options)(run.config))
    return run


def model_from(options: Options, threads: int | Auto = "auto") -> Run:
    """A run, or a published model that stands in for one. The threads that trained it do not bind its use."""
    if is_hub_checkpoint(str(options.run)):
        set_up_process({"runtime": {"threads": threads}})
        return Run.open(run_folder(options.run))
    run = Run.open(options.run)
    config = run.config
    config["runtime"]["threads"] = threads
    set_up_process(amend_from(options)(config))
    return run


def amend_from(options: Options) -> Amend:
    overrides = _settings(options)
    return functools.partial(composer_from(options).amended, overrides=overrides) if overrides else dict


def chosen_folder(options: Options) -> Path | None:
    named = [override for override in getattr(options, "overrides", []) if key_of(override) == "hydra.run.dir"]
    chosen = Path(str(parse(normalised(named, ())[-1]).value())) if named else None
    return getattr(options, "out", None) or chosen


def output_folder(options: Options, purpose: str) -> Path:
    return chosen_folder(options) or Path(datetime.datetime.now().strftime(f"outputs/%Y-%m-%d/%H-%M-%S-%f-{purpose}"))
