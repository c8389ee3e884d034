"""Dispatch, and the one place where errors become messages and exit statuses."""

import gc
import io
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from framework.core.console import say, show_result, table
from framework.core.errors import ConfigError, InterlockError, suggest
from framework.io.storage import NO_ROOM, to_json
from framework.runs.provenance import versions

if TYPE_CHECKING:
    from framework.cli.command import Command

_TRAIN = ("train", "Check the data, train a model, score it and write a report. -m sweeps.")
_WATCH = ("watch", "Run a Keras script unchanged, and say why its models do not learn.")
_COMPLETION = ("completion", "Print a script that completes commands, flags, recipes and keys in bash.")
_HELP = """usage: interlock COMMAND ...

{commands}

Begin with `interlock inspect FOLDER`, or with docs/tutorial.md. Each command has its own --help."""


def interlock() -> None:
    _as_program(sys.argv[1:])


def train() -> None:
    _as_program(["train", *sys.argv[1:]])


def _as_program(arguments: Sequence[str]) -> None:
    gc.set_threshold(50_000)  # at Python's default, collections add over a second to TensorFlow's import and tracing
    sys.exit(main(arguments))


def main(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end the run
    try:
        _dispatch(*(arguments or ["--help"]))
    except InterlockError as error:
        say(f"error: {error}")
        if "--json" in arguments:
            show_result(to_json({**(error.document or {}), "error": str(error)}, indent=2))
        return error.exit_status
    except SystemExit as done:  # --help, from argparse or Hydra, or the user's own sys.exit
        if isinstance(done.code, int | None):
            return done.code or 0
        raise
    except KeyboardInterrupt:
        say("interrupted.")
        return 130
    except BrokenPipeError:  # in a print of Hydra's or of the user's code, which ended the work
        return 128 + signal.SIGPIPE
    return 0


def _dispatch(name: str, *arguments: str) -> None:
    """Each branch imports only what it needs, so that a typing error is answered at once."""
    try:
        if name == "train":
            from framework.cli.hydra_app import run_app

            run_app(arguments)
        elif name == "watch":
            from framework.cli.watch import watch

            watch(arguments)
        elif name == "completion":
            from framework.cli.completion import completion

            show_result(completion(arguments))
        else:
            from framework.cli.commands import COMMANDS
            from framework.engine.devices.devices import memory_advice

            with memory_advice():
                _run(COMMANDS, name, arguments)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise ConfigError(
                f"the disk is full ({error.strerror}).", "Make room (`interlock cache --clear` may), and try again."
            ) from None
        if not error.filename:
            raise
        raise ConfigError(
            f"cannot use {error.filename}: {error.strerror}.", "Correct that, or choose another path."
        ) from None


def _run(commands: "dict[str, Command]", name: str, arguments: Sequence[str]) -> None:
    if name in ("-h", "--help", "help"):
        rows = [_TRAIN, _WATCH, *((command.name, command.summary) for command in commands.values()), _COMPLETION]
        show_result(_HELP.format(commands=table(("command", "does"), rows)))
    elif name == "--version":
        show_result(str(versions()["interlock-train"]))
    elif name not in commands:
        from framework.cli.habits import COMMAND_FOR, refuse_habits
        from framework.cli.syntax import Syntax

        if name in COMMAND_FOR:
            refuse_habits(Syntax.of(commands[COMMAND_FOR[name]].parser()), arguments, typed_as=name)
        names = ["train", "watch", "completion", *commands]
        raise ConfigError(f"{name} is not a command.", suggest(name, names, "interlock "))
    else:
        options = commands[name].parse(arguments)
        result = commands[name](options)
        show_result(to_json(result.document, indent=2) if getattr(options, "json", False) else result.text)
