"""`model.weights=RUN` brings that run's architecture, which may name code, as a user's backbone does."""

from pathlib import Path

from framework.core.errors import ConfigError, join_truncated
from framework.core.schema import Config, build, build_target
from framework.models import Model
from framework.pipeline.framing import Framing
from framework.plan.inheritance import kind_of_weights, settings_from_run
from framework.runs.trust import ADVICE, unsafe_to_open, vetted


def refuse_inherited_code(model: Model, framing: Framing) -> None:
    if settings := _inherited_code(model, framing):
        named = join_truncated(f"{key}={text}" for key, text in unsafe_to_open({"model": settings}))
        raise ConfigError(f"model.weights={model.weights} brings code from outside Interlock: {named}.", ADVICE)


def with_inherited_code(config: Config) -> Config:
    """For a user who trusts the run. The config then names that code itself."""
    values = config.get("model")
    if not (isinstance(values, dict) and _is_run(values.get("weights"))):
        return config
    model, framing = build_target(Model, values, "model"), build(Framing, config.get("input", {}), "input")
    return config | {"model": values | vetted(_inherited_code(model, framing), trust=True)}


def _inherited_code(model: Model, framing: Framing) -> Config:
    if not _is_run(model.weights):
        return {}
    settings = settings_from_run(model, framing)
    return {name: value for name, value in settings.items() if unsafe_to_open({"model": {name: value}})}


def _is_run(weights: object) -> bool:
    return isinstance(weights, str) and kind_of_weights(weights) == "run" and Path(weights).exists()
