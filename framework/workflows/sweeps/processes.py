"""A process for each job, since TensorFlow keeps its settings and GPU memory.

Importing it takes longer than a small job does. So on Linux, jobs are forked from multiprocessing's fork server, which
has imported `cli/preload.py`.
"""

import atexit
import contextlib
import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from framework.core.lazy import environment, find_devices_quietly
from framework.core.schema import Config
from framework.engine.train.signals import STOP_SIGNALS, stop_requests
from framework.plan.environment import variables_for

_POLL = 0.5  # seconds
_SERVER_KILLED = 255  # the exit code that multiprocessing then gives
_server_variables: dict[str, str] = {}  # the server is kept for the next job, which a launcher may bring at any time


def run_process(
    arguments: list[str],
    config: Config,
    hopeless: Callable[[], bool] = lambda: False,
    modules_in: Path | None = None,
    log: Path | None = None,
) -> int | None:
    """The exit status of `interlock ARGUMENTS`, or None if it was stopped as `hopeless`. It prints to `log`.

    A signal to us stops it too, and is raised as KeyboardInterrupt once it has saved.
    """
    paths = filter(None, [os.environ.get("PYTHONPATH"), modules_in])  # under hydra.job.chdir, the user's are not here
    variables = os.environ | variables_for(config) | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    pruned = False
    with stop_requests() as signals:
        process = _start(arguments, variables, log)
        while process.is_alive():
            if stop := signals or (pruned := hopeless()):
                process.terminate()
            process.join(None if stop else _POLL)
    if process.pid and process.exitcode == _SERVER_KILLED:  # nobody would hear of the job's end
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
    if signals:
        raise KeyboardInterrupt
    return None if pruned else process.exitcode


def close_server() -> None:
    if _server_variables:
        _server_variables.clear()
        forkserver._forkserver._stop()  # type: ignore[attr-defined]


def _start(arguments: list[str], variables: dict[str, str], log: Path | None) -> BaseProcess:
    if sys.platform == "linux" and variables.get("INTERLOCK_FORK") != "0":
        if variables != _server_variables:
            close_server()
            _server_variables.update(variables)
        forkserver.set_forkserver_preload(["framework.cli.preload"])
        with contextlib.suppress(EOFError, OSError):  # the server ends when forking would not be safe
            return _start_with("forkserver", arguments, variables, log)
    return _start_with("spawn", arguments, variables, log)


def _start_with(method: str, arguments: list[str], variables: dict[str, str], log: Path | None) -> BaseProcess:
    context: Any = multiprocessing.get_context(method)
    process: BaseProcess = context.Process(target=_run_job, args=(arguments, variables, log))
    # The working folder may be a stranger's run, so Python must not import from it.
    with environment(variables | {"PYTHONSAFEPATH": "1"}), _caller_hidden():
        process.start()
    return process


@contextlib.contextmanager
def _caller_hidden() -> Iterator[None]:
    """Or the child would run the user's script again, and fail on joblib's start method, which it does not know."""
    script, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
    sys.modules["__main__"] = ModuleType("__main__")
    multiprocessing.set_start_method(None, force=True)
    try:
        yield
    finally:
        sys.modules["__main__"] = script
        multiprocessing.set_start_method(method, force=True)


def _run_job(arguments: list[str], variables: dict[str, str], log: Path | None) -> None:
    """In the child, which is made to behave as a new `python -m framework` would."""
    if "PYTHONSAFEPATH" not in variables:
        del os.environ["PYTHONSAFEPATH"]
    if log:
        with log.open("a") as file:
            os.dup2(file.fileno(), 2)
    os.dup2(2, 1)  # standard output is for the sweep's result
    sys.argv = ["interlock", *arguments]
    sys.path[:0] = filter(None, variables["PYTHONPATH"].split(os.pathsep))
    multiprocessing.set_start_method(None, force=True)
    np.random.seed()
    find_devices_quietly()
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        runpy.run_module("framework", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # trackers flush there, and a forked child would skip it
