"""Imported once by the fork server of a sweep, and by nothing else. See `workflows/sweeps/processes.py`."""

import gc
import importlib
import signal
import sys

from framework.core.lazy import logs_held_back
from framework.engine.train.signals import STOP_SIGNALS

# Signals to the whole group are for the sweep and its job, which unblocks them. The server ends with the sweep.
signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
gc.set_threshold(50_000)
with logs_held_back():
    for name in ("tensorflow", "keras", "framework.cli.commands", "matplotlib.figure", "jinja2"):
        importlib.import_module(name)

# Neither CUDA nor TensorFlow's thread pools survive a fork. A plugin might start them as it is imported.
context = sys.modules["tensorflow.python.eager.context"].context_safe()
if context is not None and (context._physical_devices is not None or context._context_handle is not None):
    sys.exit()
gc.freeze()  # a collection in a child would copy every page
