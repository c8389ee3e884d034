"""Resolving a config, and launching its jobs, without storing a secret from the environment."""

import contextlib
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from omegaconf import DictConfig, Node, OmegaConf
from omegaconf.resolvers import oc

from framework.config.hydra_internals import enclosing
from framework.config.overrides import ENV_SET, key_of, parse, quoted
from framework.core.errors import ConfigError
from framework.core.lazy import environment
from framework.core.schema import Config
from framework.core.secrets import keep_out_of_messages, may_be_secret
from framework.runs.references import Reference, map_texts, texts_in
from framework.runs.saved_config import escaped
from framework.runs.trust import is_trusted

_ENV_COPY = "hydra.job.env_copy"


class References:
    """While OmegaConf resolves, a word stands in for each reference. So it is found wherever it ends up."""

    def __init__(self) -> None:
        self._stem = f"ref{uuid.uuid4().hex}n"
        self._interpolations: list[str] = []
        self._secrets: dict[str, str] = {}  # by the word for each

    def held(self, config: Config) -> Config:
        """With words for the references that it has already, whose variables need not be set."""
        return dict(map_texts(config, lambda _, text: self._word(text) if isinstance(text, Reference) else text))

    def resolve(self, resolved: Callable[[], Config]) -> Config:
        with self._standing_in():
            config = resolved()
        if self._secrets:
            config = self._as_really_resolved(config, resolved(), "")
        return dict(map_texts(config, lambda _, text: self._reference(text)))

    @contextlib.contextmanager
    def _standing_in(self) -> Iterator[None]:
        def env(name: Any, *default: Any, _node_: Node) -> str | None:
            name = self._revealed(str(name))
            value = oc.env(name, *default)
            if name not in os.environ or not may_be_secret(name, str(value), _has_known_use(_node_)):
                return value
            keep_out_of_messages(name, str(value))
            word = self._word(f"${{oc.env:{name}}}")
            self._secrets[word] = str(value)
            return word

        OmegaConf.register_new_resolver("oc.env", env, replace=True)
        try:
            yield
        finally:
            OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)

    def _as_really_resolved(self, hidden: Any, real: Any, where: str) -> Any:
        """Another resolver may have been given a word in place of the value."""
        if isinstance(hidden, dict) and isinstance(real, dict) and hidden.keys() == real.keys():
            return {key: self._as_really_resolved(hidden[key], real[key], f"{where}.{key}") for key in hidden}
        if isinstance(hidden, list) and isinstance(real, list) and len(hidden) == len(real):
            return [self._as_really_resolved(*pair, where) for pair in zip(hidden, real, strict=True)]
        if repr(self._revealed(hidden) if isinstance(hidden, str) else hidden) == repr(real):
            return hidden
        if isinstance(hidden, str) and hidden in self._secrets:
            decoded = Reference(f"${{oc.decode:{self._reference(hidden)}}}")
            if decoded.value(where) == real:
                return self._word(decoded)
        raise ConfigError(
            f"{where[1:]} is computed from a variable that may be a secret, so it cannot be saved with a run.",
            "Give it as ${oc.env:NAME}, and compute the value in your own code.",
        )

    def _word(self, interpolation: str) -> str:
        self._interpolations.append(interpolation)
        return f"{self._stem}{len(self._interpolations) - 1}x"

    def _revealed(self, text: str) -> str:
        return re.sub(rf"{self._stem}\d+x", lambda word: self._secrets.get(word[0], word[0]), text)

    def _reference(self, text: str) -> str:
        if self._stem not in text:
            return text
        word = rf"(\\*){self._stem}(\d+)x"
        return Reference(re.sub(word, lambda found: 2 * found[1] + self._interpolations[int(found[2])], escaped(text)))


def _has_known_use(node: Node) -> bool:
    """Whether it is a setting of ours or of Keras's, rather than an argument of the user's code."""
    for depth, (key, parent) in enumerate(enclosing(node)):
        if depth == 0 and key in ("_target_", "fn", "root"):
            return True
        if key == "arguments":
            return False
        if isinstance(parent, DictConfig) and "_target_" in parent:
            return is_trusted(str(parent._target_))
    return True


@contextlib.contextmanager
def secrets_by_reference(config: DictConfig, overrides: Sequence[str]) -> Iterator[list[str]]:
    """Overrides with which Hydra's own files hold no secret. This process's environment has them meanwhile."""
    job: Any = OmegaConf.to_container(config.hydra.job)
    given = {name: str(value) for name, value in job["env_set"].items()}
    literal = {name: value for name, value in given.items() if name in job["env_copy"] or "${" not in value}
    secrets = {name: value for name, value in literal.items() if may_be_secret(name, value)}
    for name, value in secrets.items():
        keep_out_of_messages(name, value)
    kept = list(overrides)
    if secrets:
        kept = [text for override in overrides for text in _without(secrets, override)]
        kept += [f"++{ENV_SET}.{name}=${{oc.env:{name}}}" for name in secrets]
        kept += [f"{_ENV_COPY}=[{','.join(name for name in job['env_copy'] if name not in secrets)}]"]
    with environment(secrets):
        yield kept


def _without(names: dict[str, str], override: str) -> list[str]:
    """The overrides that do what this one does, but for setting these variables."""
    key = key_of(override)
    if key == ENV_SET and not override.startswith("~"):
        values: Any = parse(override).value()
        return [f"++{key}.{name}={quoted(str(value))}" for name, value in values.items() if name not in names]
    return [] if key.removeprefix(f"{ENV_SET}.") in names else [override]


def refuse_secrets_in_launcher(config: DictConfig) -> None:
    """A launcher writes its settings to its scripts, resolved."""
    for key, text in texts_in(OmegaConf.to_container(config.hydra.launcher), "hydra.launcher"):
        for name in re.findall(r"\$\{oc\.env:(\w+)", text):
            if may_be_secret(name, os.environ.get(name, ""), known_use=True):
                raise ConfigError(
                    f"{key} would save {name} in the sweep's folder.",
                    "Leave it out: jobs inherit this shell's environment.",
                )
