"""Keeping the device busy: steps are launched ahead, and their outcomes are read late and in order.

Calling a step blocks its thread, on a CPU to the step's end. So a thread of its own does that and nothing else, while
the loop's thread reads the step before and fetches the next.
"""

import collections
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from framework.core.lazy import tf
from framework.engine.devices.devices import is_out_of_memory
from framework.engine.train.feed import Feed
from framework.engine.train.optimizer import rate_at
from framework.engine.train.prefetching import SplitBatch
from framework.engine.train.step import Arguments, Launched, Limits, Outcome, TrainStep
from framework.pipeline.batch import Batch
from framework.pipeline.stream import RetryingStream


class _Fetched(NamedTuple):
    share: Batch | None  # this worker's
    is_valid: bool  # on every worker


class Launcher:
    def __init__(self, feed: Feed, train_step: TrainStep, total_steps: int) -> None:
        self._feed, self._train_step, self._total = feed, train_step, total_steps
        self._workers = train_step.devices.workers
        self._stream = RetryingStream()
        # Batches from the next step on. Those at the front are already launched.
        self._fetched: collections.deque[_Fetched] = collections.deque()
        self._launched: collections.deque[Future[Launched]] = collections.deque()
        self._thread, self._last_returned = ThreadPoolExecutor(1, "steps"), 0.0
        self._warmed_up = False  # the first step traces and compiles, so it is not timed
        self.input_error: Exception | None = None  # from the last batch that could not be made
        self.seconds = {"input": 0.0, "step": 0.0}

    @property
    def is_idle(self) -> bool:
        """Whether the state on the device is that after the last step taken."""
        return not self._launched

    def take(
        self, step: int, last: int, limits: Limits, quarantine: Collection[int]
    ) -> tuple[Batch | None, Outcome | None]:
        """The next step's batch and outcome, after launching all up to `last`. A bad batch is never launched."""
        began, waited = time.perf_counter(), 0.0
        for coming in range(step + len(self._launched), last + 1):
            if len(self._fetched) == len(self._launched):
                asked = time.perf_counter()
                self._fetched.append(self._fetch(coming, quarantine))
                if not self._launched or self._launched[-1].done():  # or else the device had work meanwhile
                    waited += time.perf_counter() - max(asked, self._last_returned)
            share, is_valid = self._fetched[len(self._launched)]
            if share is None or not is_valid:
                break
            rate = rate_at(self._train_step.plan.optimizer, coming, self._total)
            self._queue(self._train_step.arguments(share, rate, limits), is_alone=last == step)
        outcome = self._train_step.read(self._launched.popleft().result(), self._drain) if self._launched else None
        if self._warmed_up:
            self.seconds["input"] += waited
            self.seconds["step"] += time.perf_counter() - began - waited
        self._warmed_up = True
        share = self._fetched.popleft().share
        if isinstance(share, SplitBatch) and not (outcome and outcome.is_valid):
            share = share.on_the_host()  # to be investigated
        return self._workers.joined(share), outcome  # only now, since some of its facts come from the device

    def reset(self) -> None:
        """Drop the batches in hand, so that the next are made anew."""
        wait(self._launched)
        self._stream = RetryingStream()
        self._fetched.clear()

    def _queue(self, arguments: Arguments, is_alone: bool) -> None:
        # Tracing needs Keras's settings, which belong to the loop's thread. So do a cluster's collectives.
        if self._warmed_up and not self._train_step.devices.cluster and (self._launched or not is_alone):
            self._launched.append(self._thread.submit(self._launch, arguments))
        else:
            done: Future[Launched] = Future()
            done.set_result(self._launch(arguments))
            self._launched.append(done)

    def _launch(self, arguments: Arguments) -> Launched:
        launched, self._last_returned = self._train_step.launch(arguments), time.perf_counter()
        return launched

    def _drain(self) -> None:
        while self._launched:
            self._launched.popleft().result()

    def _fetch(self, step: int, quarantine: Collection[int]) -> _Fetched:
        try:
            share = self._stream.next(lambda: self._feed.batches(step, quarantine))
        except tf.errors.OpError as error:
            if is_out_of_memory(error):  # no record is to blame
                raise
            share, self.input_error = None, error
        return _Fetched(share, not self._workers.any(share is None or not share.is_valid.all()))
