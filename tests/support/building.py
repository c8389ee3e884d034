"""The framework's inner objects, from overrides."""

import shlex

from framework.config.composer import Composer
from framework.engine.rig import Rig
from framework.plan.plan import Plan
from framework.plan.setup import Setup


def plan(overrides):
    return Plan.of(Composer().compose(shlex.split(overrides)))


def setup(overrides):
    return Setup.of(plan(overrides))


def survey(overrides):
    return setup(overrides).survey


def rig(overrides, training=False):
    return Rig(setup(overrides), training)


def found(overrides):
    """Findings as (code, action, record), and their messages."""
    findings = setup(overrides).findings.document()["findings"]
    return [(one["code"], one["action"], one["record"]) for one in findings], " | ".join(
        one["message"] for one in findings
    )
