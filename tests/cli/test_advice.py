"""What a message tells the user to type must exist."""

import ast
import re
from pathlib import Path

import framework
from framework.cli.commands import COMMANDS
from framework.core.schema import settings_of
from framework.plan.plan import SECTIONS
from framework.runs.run import Run

NODES = [
    node for path in Path(framework.__file__).parent.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))
]
TEXTS = [node.value for node in NODES if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def found(pattern):
    matches = {match for text in TEXTS for match in re.findall(pattern, text)}
    assert len(matches) > 3
    return matches


def test_every_setting_that_a_message_names_exists():
    named = found(rf"(?<![\w.])({'|'.join(SECTIONS)})\.(\w+)=")
    assert {f"{section}.{name}" for section, name in named if name not in settings_of(SECTIONS[section])} == set()


def test_every_command_that_a_message_names_exists_with_its_flags():
    apart = {"watch": {"--out", "--check"}, "completion": {"--config-dir"}}
    for name, rest in found(r"(?:`|: |  )interlock ([a-z]+)([^`\n]*)"):
        flags = apart.get(name) or {flag for flag, _ in COMMANDS[name].arguments}
        assert set(re.findall(r"--[\w-]+", rest)) <= flags


def test_a_command_on_a_run_is_quoted_and_has_trust_only_if_the_run_needs_it():
    run = Run("my run")
    run.folder.mkdir()
    (run.folder / "manifest.json").write_text("{}")
    for target, trust in (("framework.models.Classifier", ""), ("mine.Model", " --trust")):
        (run.folder / "config.yaml").write_text(f"model: {{_target_: {target}}}")
        assert run.command("resume", "~augment.flip") == f"interlock resume 'my run' '~augment.flip'{trust}"
