"""Imports TensorFlow once, and forks a process for each job of a sweep. `workflows/sweeps/processes.py` starts it."""

import gc
import importlib
import os
import signal
import sys
from multiprocessing.connection import Connection

import numpy as np

from framework.cli.main import main
from framework.core.lazy import find_devices_quietly, logs_held_back

_PRELOADED = ("tensorflow", "keras", "framework.cli.commands", "matplotlib.figure", "jinja2")


def serve(pipe: Connection) -> None:
    """Each request is a command's arguments and folder. The answers are the process's id, and then its exit status."""
    gc.set_threshold(50_000)
    # Signals to the whole group are for the job and the sweep. This process ends when its pipe is closed.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    with logs_held_back():
        for name in _PRELOADED:
            importlib.import_module(name)
    if _has_started_devices():
        return
    gc.freeze()  # a collection in a child would copy every page
    try:
        while True:
            arguments, folder = pipe.recv()
            signal.pthread_sigmask(signal.SIG_BLOCK, handlers)  # or the child would ignore an early one
            if not (pid := os.fork()):
                break
            signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)
            pipe.send(pid)
            pipe.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    except (EOFError, ConnectionError):
        return

    pipe.close()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)
    os.chdir(folder)
    np.random.seed()  # as in a new process
    find_devices_quietly()
    sys.argv = ["interlock", *arguments]
    sys.exit(main(arguments))


def _has_started_devices() -> bool:
    """Neither CUDA nor TensorFlow's thread pools survive a fork. A plugin might start them as it is imported."""
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    return context is not None and (context._physical_devices is not None or context._context_handle is not None)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
