"""Running a sweep's jobs. Each gets a process of its own, since TensorFlow keeps its settings and GPU memory."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

from framework.core.console import say, silenced
from framework.core.errors import ConfigError, InterlockError
from framework.engine.signals import stop_requests
from framework.plan.plan import Plan
from framework.runs.run import Run
from framework.runs.sweep import Sweep
from framework.runs.trust import refuse_foreign_code
from framework.workflows.opening import plan_of
from framework.workflows.resume import resume
from framework.workflows.train import train

DONE = ("finished", "halted", "pruned")
_ENDINGS = {0: None, 2: "refused", 3: "refused", 4: None, 130: None, 143: None}


def planned(config: dict[str, Any], label: str) -> dict[str, Any]:
    """A job's config, checked, and with its data found."""
    try:
        with mock.patch.dict(os.environ), silenced():  # one job's runtime settings must not reach the next
            plan = Plan.of(config)
            checked, root = plan.config(), plan.data.resolve().root
    except InterlockError as error:
        raise type(error)(f"in the job with {label}: {error}", "No job was started.") from None
    checked["data"]["root"] = root
    return checked


def run_here(sweep: Sweep, number: int, trust: bool) -> Run:
    if number >= len(sweep.jobs):
        raise ConfigError(f"{sweep.folder} has no job {number}.", f"Name one from 0 to {len(sweep.jobs) - 1}.")
    job = sweep.jobs[number]
    run = sweep.run_of(job)
    return resume(run, trust=trust) if run.exists else train(plan_of(job.config, trust), run.folder)


def run_apart(sweep: Sweep, number: int, hopeless: Callable[[], bool] = lambda: False) -> None:
    """Whatever ends the job is recorded. Only a signal to us stops the sweep, as KeyboardInterrupt."""
    job = sweep.jobs[number]
    say(f"\njob {number}: {' '.join(f'{key}={value}' for key, value in job.settings.items())}")
    sweep.note_ending(job, None)
    command = [sys.executable, "-P", "-m", "framework", "resume", str(sweep.folder), "--job", str(number), "--trust"]
    pruned = False
    with stop_requests() as signals, subprocess.Popen(command, stdout=2) as process:
        while process.poll() is None:
            if signals or (pruned := pruned or hopeless()):
                process.send_signal(signal.SIGTERM)
                process.wait()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    if signals:
        raise KeyboardInterrupt
    sweep.note_ending(job, "pruned" if pruned else _ENDINGS.get(process.returncode, "failed"))


def finish(sweep: Sweep, trust: bool) -> None:
    pending = [number for number, job in enumerate(sweep.jobs) if sweep.status_of(job) not in DONE]
    for number in pending:
        refuse_foreign_code(sweep.jobs[number].config, trust)
    for number in pending:
        run_apart(sweep, number)
