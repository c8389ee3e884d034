"""What a command takes, as habits and completion need to know it."""

import argparse
import dataclasses
from typing import NamedTuple


class Flag(NamedTuple):
    values: int  # how many words after it are its own
    choices: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Syntax:
    program: str  # as it is typed: `train`, or `interlock predict`
    flags: dict[str, Flag]
    positionals: tuple[str, ...]

    @classmethod
    def of(cls, parser: argparse.ArgumentParser) -> "Syntax":
        actions = [action for action in parser._actions if action.help != argparse.SUPPRESS]
        flags = {
            name: Flag(action.nargs if isinstance(action.nargs, int) else 1, tuple(map(str, action.choices or ())))
            for action in actions
            for name in action.option_strings
        }
        return cls(parser.prog, flags, tuple(action.dest for action in actions if not action.option_strings))

    @property
    def takes_overrides(self) -> bool:
        return "overrides" in self.positionals
