"""Composing a config from `conf/`, `recipes/`, the user's own folder and overrides."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.config import overrides as grammar
from framework.config.hydra_internals import config_loader
from framework.config.registration import CONF, RECIPES, register
from framework.config.stored_files import trusting
from framework.config.variables import References
from framework.core.console import say, silenced, warn
from framework.core.errors import ConfigError, InterlockError, first_line, suggest
from framework.core.lazy import environment
from framework.core.schema import Config, build, build_target
from framework.index.catalog.opening import open_source
from framework.io.paths import expanded
from framework.pipeline.frame_cache import CacheSettings
from framework.plan.inherited_code import with_inherited_code
from framework.runs.migration import migrate
from framework.runs.saved_config import escaped
from framework.runs.trust import vetted
from framework.sources import Mixture, Source
from framework.sources.remote import local_copy
from framework.tasks import RECIPE_FOR


class Composer:
    def __init__(
        self,
        config_dir: str | None = None,
        config_path: str | None = None,
        name: str | None = None,
        trust: bool = False,
    ) -> None:
        """The arguments are Hydra's `--config-dir`, `--config-path` and `--config-name`, and our `--trust`."""
        register()
        self.config_dir, self.trust = config_dir, trust
        self.name = name or "config"
        self.home = _folder(config_path, "--config-path") if config_path else CONF
        self.is_ours = self.home == CONF and self.name.removesuffix(".yaml") == "config"
        extra_folder = _folder(config_dir, "--config-dir") if config_dir else None
        if extra_folder:
            _warn_of_clashes(extra_folder)
        self.loader = config_loader(self.home, extra_folder)

    def prepared(self, overrides: Sequence[str]) -> list[str]:
        """The overrides as Hydra is to get them."""
        prepared = grammar.normalised(overrides, self.loader.list_groups(""))
        keys = set(map(grammar.key_of, prepared))
        if self.is_ours and not keys & {"recipe", "recipes", "task"}:
            recipe = self._recipe_for(prepared)
            say(f"recipe: none was named, so this is +recipe={recipe}")
            prepared.insert(0, f"+recipe={recipe}")
        return prepared

    def groups(self) -> dict[str, list[str]]:
        """What each GROUP=NAME can choose from, the user's own configs included."""
        names = sorted(set(self.loader.list_groups("")) - {"hydra"})
        return {name: self.loader.get_group_options(name) for name in names}

    def load(self, prepared: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Unresolved, and with Hydra's own settings."""
        with self.explaining():
            return self.loader.load_configuration(self.name, list(prepared), mode, from_shell=True)

    def compose(self, overrides: Sequence[str]) -> Config:
        return self.resolved(self.load(self.prepared(overrides)))

    def resolved(self, config: DictConfig, only: Collection[str] = (), held: References | None = None) -> Config:
        """What may be a secret stays a reference to its environment variable."""

        def resolve() -> Config:
            values = {str(key): config[key] for key in config if key != "hydra" and (key in only or not only)}
            return {
                key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
                if OmegaConf.is_config(value)
                else value
                for key, value in values.items()
            }

        with _as_hydras_config(config), self.explaining():
            plain = (held or References()).resolve(resolve)
        if self.trust and not held:
            plain = with_inherited_code(plain)
        return migrate(plain) if (self.home / "manifest.json").is_file() else plain  # --config-path names a run

    def amended(self, saved: Config, overrides: Sequence[str]) -> Config:
        """A run's config with overrides applied. Choosing from a group replaces that whole section."""
        references = References()
        config, groups = OmegaConf.create(escaped(references.held(saved))), self.loader.list_groups("")
        parsed = [grammar.parse(text) for text in grammar.normalised(overrides, groups)]
        with self.explaining():
            for override in sorted(parsed, key=lambda override: override.is_force_add() or override.is_delete()):
                key = override.key_or_group
                if override.is_sweep_override() or key == "recipe" or key.startswith("hydra"):
                    raise ConfigError(
                        f"{override.input_line} does not apply to an existing run.", "Use it with `train`."
                    )
                if override.is_delete():
                    _delete(config, key)
                elif override.is_force_add():
                    OmegaConf.update(config, key, override.value(), force_add=True)
                else:
                    config[key] = OmegaConf.to_container(self.load([str(override.input_line)])[key])
        if "${demo_task:" in str(config.get("data")):  # resolving it imports the task
            vetted({"task": OmegaConf.to_container(config.task)}, self.trust, saved)
        return self.resolved(cast(DictConfig, config), held=references)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Hydra's and OmegaConf's errors in our form. Hydra reads files only in here, and is told what to trust."""
        try:
            with trusting(self.trust):
                yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            if group == "hydra/launcher" and (extra := re.match("joblib|submitit", name)):
                advice = f'In a clone of Interlock, run: pip install ".[{extra[0]}]"'
            else:
                advice = suggest(name, error.options or [], "+recipe=" if group == "recipe" else f"{group}=")
            problem = f"{group}={name} does not exist." if group and error.options else first_line(error)
            raise ConfigError(problem, advice) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError, RecursionError) as error:
            lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines() if line.strip()]
            kept = [line for line in lines if not line.startswith(("object_type", "reference_type", "See http"))]
            raise ConfigError(*dict.fromkeys(kept)) from None

    def _recipe_for(self, prepared: list[str]) -> str:
        named = next((name for name in RECIPE_FOR.values() if f"model={name}" in prepared), None)
        about_data = [
            override for override in prepared if grammar.key_of(override).partition(".")[0] in ("data", "cache")
        ]
        try:
            with environment(grammar.variables_set_by(prepared)):  # a user's source may start TensorFlow
                config = self.resolved(self.load(about_data))
                source = build_target(Source, config["data"], "data")
                source = next(iter(source.sources.values())) if isinstance(source, Mixture) else source
                source = local_copy(source, build(CacheSettings, config["cache"], "cache").remote_gb)
                with silenced():
                    kind = open_source(source).contents.task if source.root else ""
                return named or RECIPE_FOR.get(kind, "ssd_mobilenet")
        except InterlockError:  # the real pass will say what is wrong
            return named or "ssd_mobilenet"


@contextlib.contextmanager
def _as_hydras_config(config: DictConfig) -> Iterator[None]:
    """For ${hydra:runtime.cwd} and its like."""
    current = HydraConfig.instance()
    theirs = current.cfg
    if "hydra" in config:
        current.set_config(config)
    try:
        yield
    finally:
        current.cfg = theirs


def _delete(config: Any, key: str) -> None:
    section, _, name = key.rpartition(".")
    parent = OmegaConf.select(config, section)
    if not isinstance(parent, DictConfig) or name not in parent:
        raise ConfigError(f"there is no {key} to remove.", suggest(name, map(str, parent or ()), f"~{section}."))
    del parent[name]


def _folder(text: str, flag: str) -> Path:
    folder = expanded(text).resolve()
    if not folder.is_dir():
        raise ConfigError(f"{flag} is {text}, but {folder} is not a folder.", "Give the folder that holds the configs.")
    return folder


def _warn_of_clashes(folder: Path) -> None:
    for path in [*folder.glob("*.yaml"), *folder.glob("*/*.yaml")]:
        relative = path.relative_to(folder)
        if relative.parts[0] == "recipe" and (RECIPES / path.name).exists():
            say(f"recipe: {path} takes the place of the built-in {path.stem}.")
        elif (CONF / relative).exists() and CONF / relative != path:
            warn(f"{path} is not used, since a built-in config has that name. Rename it, or use --config-path.")
