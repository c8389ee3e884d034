"""Completion for bash. The script holds every word, so a Tab starts no Python."""

import argparse
import shlex
import string
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from framework.cli.command import CONFIG_DIR, Parser
from framework.cli.commands import COMMANDS
from framework.cli.hydra_app import train_parser
from framework.cli.syntax import Syntax
from framework.cli.watch import watch_parser
from framework.config.catalog import known_settings
from framework.config.composer import Composer

_SCRIPT = Path(__file__).with_name("completion.bash")
_HOW_TO_INSTALL = """Print a script that completes commands, flags, recipes and keys. To install it:

  interlock completion > ~/.interlock.bash && echo 'source ~/.interlock.bash' >> ~/.bashrc"""


class _Template(string.Template):
    delimiter = "@@"  # the script is full of dollars


def completion(arguments: Sequence[str]) -> str:
    parser = Parser("interlock completion", description=_HOW_TO_INSTALL, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shell", nargs="?", choices=["bash"], help="the only one, and the default")
    parser.add_argument(CONFIG_DIR[0], **CONFIG_DIR[1])
    options = parser.parse_args(arguments)
    parsers = [train_parser(), watch_parser(), parser, *(command.parser() for command in COMMANDS.values())]
    commands = {parser.prog.split()[-1]: Syntax.of(parser) for parser in parsers}
    return _bash_script(commands, Composer(options.config_dir))


def _bash_script(commands: Mapping[str, Syntax], composer: Composer) -> str:
    flags: dict[str, str] = {}
    values: dict[str, str] = {}  # of each flag that takes one
    overrides_from: dict[str, str] = {}  # how many arguments come before them
    for name, syntax in commands.items():
        flags[name] = " ".join(flag for flag in syntax.flags if flag.startswith("--"))
        values |= {f"{name} {flag}": " ".join(takes.choices) for flag, takes in syntax.flags.items() if takes.values}
        if syntax.takes_overrides:
            overrides_from[name] = str(syntax.positionals.index("overrides"))
    return _Template(_SCRIPT.read_text()).substitute(
        commands=shlex.quote(" ".join(commands)),
        flags=_array(flags),
        values=_array(values),
        overrides_from=_array(overrides_from),
        overrides=shlex.quote(" ".join(sorted(set(_overrides(composer))))),
    )


def _overrides(composer: Composer) -> Iterator[str]:
    for group, options in composer.groups().items():
        key = "+recipe" if group == "recipe" else group
        yield from (f"{key}={option}" for option in options)
    for key, words in known_settings().items():
        yield from (f"{key}={word}" for word in words or [""])
    yield from ("hydra.run.dir=", "hydra.sweep.dir=")


def _array(entries: Mapping[str, str]) -> str:
    return "(" + " ".join(f"[{shlex.quote(key)}]={shlex.quote(text)}" for key, text in entries.items()) + ")"
