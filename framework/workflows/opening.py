"""From a saved run back to a plan. A saved config can name code, which runs only on the user's word."""

from collections.abc import Callable, Collection
from typing import Any

from framework.core.errors import ConfigError, join_truncated
from framework.plan.plan import Plan, code_names

Amend = Callable[[dict[str, Any]], dict[str, Any]]  # applies the user's overrides to a config
_TRUSTED = ("framework.", "keras.")


def plan_of(saved: dict[str, Any], trust: bool, amend: Amend = dict) -> Plan:
    config = amend(saved)
    refuse_foreign_code(config, trust, typed=set(code_names(config)) - set(code_names(saved)))
    return Plan.of(config)


def refuse_foreign_code(config: dict[str, Any], trust: bool, typed: Collection[tuple[str, str]] = ()) -> None:
    """What the user has just `typed` in overrides needs no trust."""
    foreign = [
        f"{key}={name}"
        for key, name in code_names(config)
        if (key, name) not in typed and not name.startswith(_TRUSTED)
    ]
    if foreign and not trust:
        raise ConfigError(
            f"the saved config names code outside Interlock, which opening it would run: {join_truncated(foreign)}.",
            "If you trust this run, add --trust.",
        )
