"""What differs between the machine that made a run and this one."""

from framework.engine.devices.devices import Devices
from framework.io.storage import plain
from framework.runs import provenance
from framework.runs.run import Run
from framework.runs.saved_config import flatten


def environment_changes(run: Run, devices: Devices) -> list[str]:
    now = flatten(
        plain({"versions": provenance.versions(), "hardware": provenance.hardware(), "devices": devices.facts()})
    )
    then = {"devices.tf32": True} | flatten(run.manifest)  # before it was a setting, it was on
    return [f"{key}: {then.get(key)} -> {value}" for key, value in now.items() if then.get(key) != value]
