"""Writes docs/config.md and docs/config/ from the dataclasses and their docstrings: python docs/reference.py"""

import ast
import dataclasses
import inspect
import itertools
import json
import typing
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from framework import checks, models, sources, tasks, transforms
from framework.core.schema import dump, settings_of
from framework.plan.plan import SECTIONS
from framework.workflows.sweeps.search import SearchSettings

DOCS = Path(__file__).parent
INTRODUCTION = """# Config reference

`python docs/reference.py` writes these pages from the code. Set any key as `section.key=value`. An `auto` setting is
decided once from the data, and a run's `config.yaml` holds the answer. `seed` (0) fixes every random draw.
"""
FAMILIES = {  # by page: the key, the package, and the class that all extend
    "data": ("data", sources, sources.Source),
    "augment": ("augment.NAME", transforms, transforms.Transform),
    "validate": ("validate.CODE", checks, checks.Check),
    "model": ("model", models, models.Model),
    "task": ("task", tasks, tasks.Task),
}


def docstrings(kind: type) -> dict[str, str]:
    """The strings that follow the fields, in this class and those above it."""
    found = {}
    for ancestor in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        for field, following in itertools.pairwise(ast.parse(inspect.getsource(ancestor)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                found[field.target.id] = " ".join(following.value.value.split())
    return found


def words_of(hint: object) -> list[str]:
    if typing.get_origin(hint) is typing.Literal:
        return [word for word in typing.get_args(hint) if isinstance(word, str) and word != "auto"]
    return [word for part in typing.get_args(hint) for word in words_of(part)]


def default_of(field: dataclasses.Field) -> str:
    value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    text = "" if value is dataclasses.MISSING else json.dumps(dump(value), separators=(",", ":")).replace('"', "")
    return "required" if not text else f"`{text}`" if len(text) < 40 else "see the meaning"


def table(kind: type, base: type | None = None) -> Iterator[str]:
    """Without the settings that are as `base` has them."""
    inherited = {name: default_of(field) for name, field in settings_of(base).items()} if base else {}
    settings = {name: field for name, field in settings_of(kind).items() if inherited.get(name) != default_of(field)}
    if settings:
        yield from ["| Key | Default | Meaning |", "|---|---|---|", *rows(kind, settings), ""]


def rows(kind: type, settings: dict[str, dataclasses.Field], prefix: str = "") -> Iterator[str]:
    meanings, hints = docstrings(kind), typing.get_type_hints(kind)
    for name, field in settings.items():
        if dataclasses.is_dataclass(field.default):
            part = type(field.default)
            yield from rows(part, settings_of(part), f"{prefix}{name}.")
            continue
        words = ", ".join(f"`{word}`" for word in words_of(hints[name]))
        yield f"| `{prefix}{name}` | {default_of(field)} | {meanings[name]}{f' Takes {words}.' if words else ''} |"


def family(key: str, package: ModuleType, base: type) -> list[str]:
    lines = [f"# `{key}`", "", f"`_target_` names a class in `{package.__name__}`. All take these:", "", *table(base)]
    for kind in (getattr(package, name) for name in package.__all__):
        if inspect.isclass(kind) and issubclass(kind, base) and inspect.getmodule(kind) is not inspect.getmodule(base):
            lines += [f"## {kind.__name__}", "", " ".join(kind.__doc__.split()), "", *table(kind, base)]
    return lines


def pages() -> dict[Path, str]:
    sections = {name: family(*parts) for name, parts in FAMILIES.items()}
    for name, kind in (SECTIONS | {"search": SearchSettings}).items():
        sections[name] = [f"# `{name}`", "", *table(kind)]
    links = [f"- [`{name}`](config/{name}.md)" for name in sections]
    texts = {DOCS / "config" / f"{name}.md": "\n".join(lines) for name, lines in sections.items()}
    return texts | {DOCS / "config.md": "\n".join([INTRODUCTION, *links, ""])}


if __name__ == "__main__":
    (DOCS / "config").mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text)
