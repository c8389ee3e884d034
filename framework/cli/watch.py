"""`interlock watch`: its arguments. The script then takes over this process, so its status and signals are its own."""

import argparse
import datetime
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from framework.cli.command import Parser
from framework.core.errors import ConfigError
from framework.io.outputs import claim
from framework.reports.findings_page import FindingsPage


def watch_parser() -> Parser:
    parser = Parser("interlock watch", description="Run a script with every Keras `fit` guarded.", allow_abbrev=False)
    parser.add_argument("--out", type=Path, help="the folder for findings.json and findings.html")
    parser.add_argument("--check", action="append", default=[], help="a TrainingCheck of your own, as module.Class")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = watch_parser()
    options = parser.parse_args(arguments)
    if not options.script.is_file():
        raise ConfigError(f"there is no script at {options.script}.", parser.format_usage().strip())
    # After the script, --out is still ours if the script has no such option.
    if not options.out and b"--out" not in options.script.read_bytes():
        late = Parser("interlock watch", add_help=False, allow_abbrev=False)
        late.add_argument("--out", type=Path)
        options.arguments = late.parse_known_args(options.arguments, options)[1]
    return options


def watch(arguments: Sequence[str]) -> NoReturn:
    options = parse(arguments)
    folder = options.out or Path(datetime.datetime.now().strftime("outputs/%Y-%m-%d/%H-%M-%S-%f-watch"))
    if options.out:
        page = FindingsPage(folder)
        claim(page.files)
        page.save()
    handed_over = [str(folder.absolute()), ",".join(options.check), str(options.script), *options.arguments]
    os.execv(sys.executable, [sys.executable, "-m", "framework.cli.watched", *handed_over])
