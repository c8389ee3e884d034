"""Keeping the device busy: steps are launched ahead, and their outcomes are read late and in order.

Calling a step blocks its thread, on a CPU to the step's end. So a thread of its own does that and nothing else, while
the loop's thread reads the step before and fetches the next. A GPU's reports are read by a third, many at a time.
"""

import collections
import functools
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from framework.core.lazy import Tensor, tf
from framework.engine.devices.devices import is_out_of_memory
from framework.engine.devices.transfers import Downloads
from framework.engine.train.feed import Feed
from framework.engine.train.optimizer import rate_at
from framework.engine.train.prefetching import SplitBatch
from framework.engine.train.progress import NOTE_NORM_EVERY
from framework.engine.train.step import Arguments, Launched, Limits, Outcome, Report, TrainStep
from framework.pipeline.batch import Batch
from framework.pipeline.stream import RetryingStream

_HELD_BYTES = 2**29  # on each device, by the batches of the steps ahead
_FEWEST_AHEAD = 2


class _Fetched(NamedTuple):
    share: Batch | None  # this worker's
    is_valid: bool  # on every worker


class _Results(NamedTuple):
    """What the host needs of a step that ran on a GPU."""

    report: Report | Exception
    pixels: list[Tensor]  # the batch's statistics, from each device that made some


class _Pending(NamedTuple):
    launched: Future[Launched]
    limits: Limits
    results: Callable[[], _Results] | None  # None on a CPU, where reading costs nothing


class Launcher:
    def __init__(self, feed: Feed, train_step: TrainStep, total_steps: int) -> None:
        self._feed, self._train_step = feed, train_step
        self._workers, self.steps_ahead = train_step.devices.workers, train_step.devices.steps_ahead
        self._stream, self._downloads = RetryingStream(), Downloads[_Results]()
        # Batches from the next step on. Those at the front are already launched.
        self._fetched: collections.deque[_Fetched] = collections.deque()
        self._pending: collections.deque[_Pending] = collections.deque()
        self._thread, self._last_returned = ThreadPoolExecutor(1, "steps"), 0.0
        self._controls = functools.lru_cache(4)(functools.partial(_uploaded_controls, train_step, total_steps))
        self._warmed_up = False  # the first step traces and compiles, so it is not timed
        self.input_error: Exception | None = None  # from the last batch that could not be made
        self.seconds = {"input": 0.0, "step": 0.0}

    @property
    def is_idle(self) -> bool:
        """Whether the state on the device is that after the last step taken."""
        return not self._pending

    def take(
        self, step: int, last: int, limits: Limits, tightest: Limits, quarantine: Collection[int]
    ) -> tuple[Batch | None, Outcome | None]:
        """The next step's batch and outcome, after launching all up to `last`. A bad batch is never launched.

        `limits` are this step's. Those of later steps depend on losses that are not known yet, so steps go ahead under
        the `tightest` that they could have. One that those refuse is taken again under its own.
        """
        began = time.perf_counter()
        waited = self._launch_up_to(step, last, tightest if last > step else limits, quarantine)
        was_provisional = bool(self._pending) and self._pending[0].limits != limits
        share, outcome = self._read()
        if was_provisional and outcome and not outcome.is_valid and math.isfinite(outcome.loss + outcome.gradient_norm):
            self._launch_up_to(step, step, limits, quarantine)
            share, outcome = self._read()
        if self._warmed_up:
            self.seconds["input"] += waited
            self.seconds["step"] += time.perf_counter() - began - waited
        self._warmed_up = True
        self._fetched.popleft()
        if isinstance(share, SplitBatch) and not (outcome and outcome.is_valid):
            share = share.on_the_host()  # to be investigated
        return self._workers.joined(share), outcome  # only now, since some of its facts come from the device

    def reset(self) -> None:
        """Drop the batches in hand, so that the next are made anew."""
        wait([pending.launched for pending in self._pending])
        self._stream = RetryingStream()
        self._fetched.clear()

    def _launch_up_to(self, step: int, last: int, limits: Limits, quarantine: Collection[int]) -> float:
        """Returns the seconds that the device waited for the pipeline."""
        waited = 0.0
        for coming in range(step + len(self._pending), last + 1):
            if len(self._fetched) == len(self._pending):
                asked = time.perf_counter()
                self._fetched.append(self._fetch(coming, quarantine))
                if not self._pending or self._pending[-1].launched.done():  # or else the device had work meanwhile
                    waited += max(_made_at(self._fetched[-1].share) - max(asked, self._last_returned), 0)
            share, is_valid = self._fetched[len(self._pending)]
            if share is None or not is_valid:
                break
            table, row = divmod(coming - 1, NOTE_NORM_EVERY)
            arguments = Arguments(self._train_step.shares(share), self._controls(table, limits)[row])
            launched = self._queue(arguments, is_alone=last == step)
            self._pending.append(_Pending(launched, limits, self._download(launched, share)))
        return waited

    def _queue(self, arguments: Arguments, is_alone: bool) -> Future[Launched]:
        if not self._warmed_up and self._train_step.plan.runtime.steps_ahead == "auto":
            held = sum(one.shape.num_elements() * one.dtype.size for one in tf.nest.flatten(arguments.shares[0]))
            self.steps_ahead = min(self.steps_ahead, max(_HELD_BYTES // held, _FEWEST_AHEAD))
        # Tracing needs Keras's settings, which belong to the loop's thread. So do a cluster's collectives.
        if self._warmed_up and not self._train_step.devices.cluster and (self._pending or not is_alone):
            return self._thread.submit(self._launch, arguments)
        done: Future[Launched] = Future()
        done.set_result(self._launch(arguments))
        return done

    def _launch(self, arguments: Arguments) -> Launched:
        launched, self._last_returned = self._train_step.launch(arguments), time.perf_counter()
        return launched

    def _download(self, launched: Future[Launched], share: Batch) -> Callable[[], _Results] | None:
        """Half of the steps ahead come together, while the device works on the other half."""
        if not self._train_step.devices.on_gpu:
            return None
        parts = share.parts if isinstance(share, SplitBatch) else [share]
        pixels = [part.tensors["pixels"] for part in parts if "pixels" in part.tensors]
        return self._downloads.add(lambda: _Results(launched.result().report, pixels), self.steps_ahead // 2)

    def _read(self) -> tuple[Batch | None, Outcome | None]:
        """The next step's share, with its statistics on the host, and its outcome if it was launched."""
        share = self._fetched[0].share
        if share is None or not self._pending:
            return share, None
        pending = self._pending.popleft()
        launched = pending.launched.result()
        if pending.results:
            report, pixels = pending.results()
            launched, share = launched._replace(report=report), share.with_pixel_stats(pixels)
        return share, self._train_step.read(launched, self._drain)

    def _drain(self) -> None:
        self._downloads.discard()
        while self._pending:
            self._pending.popleft().launched.result()

    def _fetch(self, step: int, quarantine: Collection[int]) -> _Fetched:
        try:
            share = self._stream.next(lambda: self._feed.batches(step, quarantine))
        except tf.errors.OpError as error:
            if is_out_of_memory(error):  # no record is to blame
                raise
            share, self.input_error = None, error
        return _Fetched(share, not self._workers.any(share is None or not share.is_valid.all()))


def _uploaded_controls(train_step: TrainStep, total_steps: int, table: int, limits: Limits) -> list[Tensor]:
    """One table serves until the weights' norm is next noted, which stops the device and changes the limits anyway."""
    steps = range(1, total_steps + 1)[table * NOTE_NORM_EVERY :][:NOTE_NORM_EVERY]
    return train_step.controls([rate_at(train_step.plan.optimizer, step, total_steps) for step in steps], limits)


def _made_at(share: Batch | None) -> float:
    """The wait for an upload is a wait for the device, and not for the pipeline."""
    return share.made_at if share and share.made_at else time.perf_counter()
