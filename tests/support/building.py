"""The framework's inner objects, from overrides."""

import shlex

from framework.config.composer import Composer
from framework.engine.rig import Rig
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan


def plan(overrides):
    return Plan.of(Composer().compose(shlex.split(overrides)))


def resolved(overrides):
    return ResolvedPlan.of(plan(overrides))


def index(overrides):
    return resolved(overrides).index


def rig(overrides, training=False):
    return Rig(resolved(overrides), training)


def found(overrides):
    """Findings as (code, action, record), and their messages."""
    findings = resolved(overrides).findings.document()["findings"]
    return [(one["code"], one["action"], one["record"]) for one in findings], " | ".join(
        one["message"] for one in findings
    )
