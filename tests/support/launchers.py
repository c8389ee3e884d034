"""A callback's hook that stands in for a cluster's scheduler."""

import signal
import time
from pathlib import Path

import psutil


def warn_once(epoch, logs):
    """Tells this job's own submitit process that time is nearly up, and waits to be asked to stop."""
    if Path("warned").exists():
        return
    Path("warned").touch()
    heard, training = [], signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *arguments: heard.append(training(*arguments)))
    submitit = next(parent for parent in psutil.Process().parents() if "submitit.core._submit" in parent.cmdline())
    submitit.send_signal(signal.SIGUSR2)
    for _ in range(300):
        if not heard:
            time.sleep(0.1)
