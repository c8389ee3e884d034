"""A second CPU device that waits as TensorFlow makes a GPU wait.

Launching a step only queues it. A copy to or from the device blocks its thread until all that is queued has run. The
copies are seen inside TensorFlow and NumPy, and not in our own code, so one that we do not know of counts too.
"""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from framework.core.lazy import import_quietly, tf
from framework.engine.devices.devices import GPU_STEPS_AHEAD, Devices
from framework.engine.train.step import TrainStep

DEVICE = "/job:localhost/replica:0/task:0/device:CPU:1"


class Accelerator(Devices):
    on_gpu = True


ACCELERATOR = Accelerator((DEVICE,), xla=False, precision="float32", sync_batch_norm=False, steps_ahead=GPU_STEPS_AHEAD)


class Stream:
    """The device's queue of work, in which each step takes `step_seconds`."""

    def __init__(self, step_seconds: float) -> None:
        self.step_seconds, self.steps = step_seconds, 0
        self.began = self.ends = 0.0
        self.waits: collections.Counter[tuple[str, str]] = collections.Counter()  # by kind of copy, and thread

    def queue_step(self) -> None:
        start = max(time.perf_counter(), self.ends)
        self.began, self.ends, self.steps = self.began or start, start + self.step_seconds, self.steps + 1

    def upload(self) -> None:
        self._count("upload")
        self._wait()

    def download(self) -> None:
        """TensorFlow syncs the device, and its copy then waits for whatever has been queued meanwhile."""
        self._count("download")
        self._wait()
        self._wait()

    def _count(self, kind: str) -> None:
        self.waits[kind, threading.current_thread().name.partition("_")[0]] += 1

    def _wait(self) -> None:
        if (seconds := self.ends - time.perf_counter()) > 0:
            time.sleep(seconds)


@contextlib.contextmanager
def waiting_like_a_gpu(train_step: TrainStep, stream: Stream) -> Iterator[None]:
    """`train_step` must be on `DEVICE`."""
    context = import_quietly("tensorflow.python.eager.context")
    constants = import_quietly("tensorflow.python.framework.constant_op")
    eager_ops = import_quietly("tensorflow.python.pywrap_tfe")
    eager_tensor = import_quietly("tensorflow.python.framework.ops").EagerTensor

    def is_there(value: Any) -> bool:
        return isinstance(value, eager_tensor) and value.backing_device == DEVICE

    def before_reading(value: Any, *_: Any) -> None:
        if is_there(value):
            stream.download()

    def before_converting(value: Any, *_: Any) -> None:
        if context.context().device_name == DEVICE and np.asarray(value).dtype.kind == "f":  # int32 stays on the host
            stream.upload()

    def before_running(*arguments: Any) -> None:
        tensors = [one for one in _one_level_flat(arguments) if isinstance(one, eager_tensor) and one.dtype != tf.int32]
        if context.context().device_name != DEVICE:
            before_reading(next(filter(is_there, tensors), None))
        elif not all(map(is_there, tensors)):
            stream.upload()

    def queued(*arguments: Any) -> Any:
        results = call_step(*arguments)
        stream.queue_step()
        return results

    call_step = train_step._call_step
    hooks = [
        (np, "asarray", before_reading),
        (eager_tensor, "_numpy", before_reading),
        (constants, "convert_to_eager_tensor", before_converting),
        (eager_ops, "TFE_Py_FastPathExecute", before_running),
        (context.Context, "call_function", before_running),
    ]
    with contextlib.ExitStack() as patches:
        for owner, name, hook in hooks:
            patches.enter_context(mock.patch.object(owner, name, _preceded(getattr(owner, name), hook)))
        patches.enter_context(mock.patch.object(train_step, "_call_step", queued))
        yield


def _preceded(function: Callable[..., Any], hook: Callable[..., None]) -> Callable[..., Any]:
    def hooked(*arguments: Any, **options: Any) -> Any:
        hook(*arguments, *options.values())
        return function(*arguments, **options)

    return hooked


def _one_level_flat(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from argument if isinstance(argument, list | tuple) else [argument]
