"""Keeping the device busy: steps are launched ahead, and their outcomes are read late and in order."""

import collections
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from framework.core.lazy import tf
from framework.core.retrying import retried
from framework.engine.devices import is_out_of_memory
from framework.engine.feed import Feed
from framework.engine.optimizer import rate_at
from framework.engine.prefetching import SplitBatch
from framework.engine.step import Launched, Limits, Outcome, TrainStep
from framework.pipeline.batch import Batch
from framework.pipeline.decoding import is_read_failure


class _Fetched(NamedTuple):
    share: Batch | None  # this worker's
    is_valid: bool  # on every worker


class Launcher:
    def __init__(self, feed: Feed, train_step: TrainStep, total_steps: int) -> None:
        self._feed, self._train_step, self._total = feed, train_step, total_steps
        self._workers = train_step.devices.workers
        self._batches: Iterator[Batch] | None = None
        # From the next step to be read. The first so many of the batches have been launched.
        self._fetched: collections.deque[_Fetched] = collections.deque()
        self._launched: collections.deque[Launched] = collections.deque()
        self._warmed_up = False  # the first step traces and compiles, so it is not timed
        self.input_error: Exception | None = None  # why the last batch that could not be made was not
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
                waited += time.perf_counter() - asked
            share, is_valid = self._fetched[len(self._launched)]
            if share is None or not is_valid:
                break
            rate = rate_at(self._train_step.plan.optimizer, coming, self._total)
            self._launched.append(self._train_step.launch(share, rate, limits))
        outcome = self._train_step.read(self._launched.popleft()) if self._launched else None
        if outcome and not outcome.updated:
            self._launched.clear()  # the device has passed over these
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
        self._batches = None
        self._fetched.clear()

    def _fetch(self, step: int, quarantine: Collection[int]) -> _Fetched:
        def next_batch() -> Batch:
            batches, self._batches = self._batches or self._feed.batches(step, quarantine), None
            batch, self._batches = next(batches), batches  # after an error, the stream starts again at this step
            return batch

        try:
            share = retried(next_batch, is_read_failure)
        except tf.errors.OpError as error:
            if is_out_of_memory(error):  # no record is to blame
                raise
            share, self.input_error = None, error
        return _Fetched(share, not self._workers.any(share is None or not share.is_valid.all()))
