"""A process for each job, since TensorFlow keeps its settings and GPU memory.

Importing it takes longer than a small job does. So on Linux one server imports it, starts no device, and forks for
each job: see `cli/fork_server.py`.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from pathlib import Path
from typing import Protocol

from framework.core.schema import Config
from framework.engine.train.signals import stop_requests
from framework.plan.environment import variables_for

_PYTHON = [sys.executable, "-P", "-m"]
_POLL = 0.5  # seconds


class _Process(Protocol):
    def wait(self, timeout: float | None = None) -> int: ...

    def terminate(self) -> None: ...


class _ForkServer:
    """It serves one job at a time, and stands for that job's process."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables, self._pid = variables, 0
        self._pipe, theirs = Pipe()
        with theirs:
            command = [*_PYTHON, "framework.cli.fork_server", str(theirs.fileno())]
            self._server = subprocess.Popen(command, stdout=2, env=variables, pass_fds=[theirs.fileno()])

    def start(self, arguments: list[str]) -> bool:
        """False if the server has gone, as it does when forking would not be safe."""
        try:
            self._pipe.send((arguments, Path.cwd()))
            self._pid = self._pipe.recv()
        except (EOFError, OSError):
            return False
        return True

    def wait(self, timeout: float | None = None) -> int:
        if not self._pipe.poll(timeout):
            raise subprocess.TimeoutExpired("job", timeout or 0)
        try:
            return int(self._pipe.recv())
        except (EOFError, OSError):  # the server was killed, and nobody would hear of the job's end
            self.terminate()
            return 1

    def terminate(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGTERM)

    def close(self) -> None:
        self._pipe.close()
        self._server.kill()
        self._server.wait()


_servers: list[_ForkServer] = []  # one at most: it is kept for the next job, which a launcher may bring at any time


@atexit.register
def close_server() -> None:
    while _servers:
        _servers.pop().close()


def _start(arguments: list[str], variables: dict[str, str]) -> _Process:
    if sys.platform == "linux" and variables.get("INTERLOCK_FORK") != "0":
        if not _servers or _servers[0].variables != variables:
            close_server()
            _servers.append(_ForkServer(variables))
        if _servers[0].start(arguments):
            return _servers[0]
    return subprocess.Popen([*_PYTHON, "framework", *arguments], stdout=2, env=variables)


def run_process(
    arguments: list[str], config: Config, hopeless: Callable[[], bool] = lambda: False, modules_in: Path | None = None
) -> int | None:
    """The exit status of `interlock ARGUMENTS`, or None if it was stopped as `hopeless`.

    A signal to us stops it too, and is raised as KeyboardInterrupt once it has saved.
    """
    paths = filter(None, [os.environ.get("PYTHONPATH"), modules_in])  # under hydra.job.chdir, the user's are not here
    variables = os.environ | variables_for(config) | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    status, pruned = None, False
    with stop_requests() as signals:
        process = _start(arguments, variables)
        while status is None:
            if stop := signals or (pruned := hopeless()):
                process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(None if stop else _POLL)
    if signals:
        raise KeyboardInterrupt
    return None if pruned else status
