"""From a saved run back to a plan. A saved config can name code, which runs only on the user's word."""

from collections.abc import Callable

from framework.core.schema import Config
from framework.plan.plan import Plan
from framework.runs.trust import code_names, refuse_foreign_code

Amend = Callable[[Config], Config]  # applies the user's overrides to a config


def plan_of(saved: Config, trust: bool, amend: Amend = dict) -> Plan:
    config = amend(saved)
    refuse_foreign_code(config, trust, typed=set(code_names(config)) - set(code_names(saved)))
    return Plan.of(config)
