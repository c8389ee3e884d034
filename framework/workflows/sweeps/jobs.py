"""Running a sweep's jobs. Each gets a process of its own, since TensorFlow keeps its settings and GPU memory."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from framework.core.console import say, silenced
from framework.core.errors import ConfigError, InterlockError
from framework.core.schema import Config
from framework.engine.signals import stop_requests
from framework.plan.plan import Plan
from framework.runs.run import Run
from framework.runs.sweep import Job, Sweep
from framework.runs.trust import refuse_foreign_code, refuse_writing_elsewhere
from framework.workflows.opening import plan_of
from framework.workflows.resume import resume
from framework.workflows.train import train

DONE = ("finished", "halted", "pruned")
_ENDINGS = {0: None, 2: "refused", 3: "refused", 4: None, 130: None, 143: None}


def planned(config: Config, label: str) -> Config:
    """A job's config, checked, and with its data found."""
    try:
        with silenced():
            return Plan.of(config).anchored().with_files_in_run().config()
    except InterlockError as error:
        raise type(error)(f"in the job with {label}: {error}", "No job was started.") from None


def refuse_untrusted_job(config: Config, trust: bool) -> None:
    refuse_foreign_code(config, trust)
    refuse_writing_elsewhere(config, config.get("callbacks", {}), trust)


def job_numbered(sweep: Sweep, number: int) -> Job:
    if number >= len(sweep.jobs):
        raise ConfigError(f"{sweep.folder} has no job {number}.", f"Name one from 0 to {len(sweep.jobs) - 1}.")
    return sweep.jobs[number]


def run_here(sweep: Sweep, job: Job, trust: bool) -> Run:
    run = sweep.run_of(job)
    refuse_untrusted_job(job.config, trust)
    return resume(run, trust=trust) if run.exists else train(plan_of(job.config, trust), run.folder)


def run_apart(
    sweep: Sweep, number: int, hopeless: Callable[[], bool] = lambda: False, modules_in: Path | None = None
) -> None:
    """Whatever ends the job is recorded. Only a signal to us stops the sweep, as KeyboardInterrupt."""
    job = sweep.jobs[number]
    say(f"\njob {number}: {' '.join(f'{key}={value}' for key, value in job.settings.items())}")
    sweep.note_ending(job, None)
    command = [sys.executable, "-P", "-m", "framework", "resume", str(sweep.folder), "--job", str(number), "--trust"]
    paths = filter(None, [os.environ.get("PYTHONPATH"), modules_in])  # under hydra.job.chdir, the user's are not here
    pruned, variables = False, os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    with stop_requests() as signals, subprocess.Popen(command, stdout=2, env=variables) as process:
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
        refuse_untrusted_job(sweep.jobs[number].config, trust)
    for number in pending:
        run_apart(sweep, number)
