"""What is written about each step: its line in `steps.jsonl`, TensorBoard's curves, and the progress bar."""

import collections
import contextlib
import errno
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from framework.core.console import progress, say
from framework.core.lazy import tf
from framework.core.scores import basis_text, scored_text
from framework.engine.train.step import Outcome
from framework.pipeline.batch import Batch
from framework.runs.documents import Scores, StepLine
from framework.runs.run import Run

_CURVE_EVERY = 25
_CLASSES_LISTED = 16
_PAUSE_SECONDS = 0.05
_BACKLOG = 100  # steps: beyond it, the loop waits for the disk


def short(value: float) -> float:
    """As few digits as tell one float32 from every other."""
    return float(str(np.float32(value)))


def step_line(step: int, batch: Batch, outcome: Outcome, quarantine: Collection[int], spike: list[int]) -> StepLine:
    """Enough, with the config and the data, to rebuild the batch and to verify it."""
    pixels, partners = batch.pixels, batch["records"][:, 1:]
    line: StepLine = {
        "step": step,
        "records": batch.records,
        "batch_digest": batch.digest,
        "loss": short(outcome.loss),
        **{f"loss_{name}": short(value) for name, value in outcome.terms.items()},  # type: ignore[typeddict-item]
        "example_losses": [float(f"{loss:.3g}") for loss in (outcome.example_losses * len(batch)).tolist()],
        "grad_norm": short(outcome.gradient_norm) if outcome.updated else None,
        "learning_rate": short(outcome.rate),
        "pixels": {
            "min": short(pixels[:, 0].min()),
            "mean": short(pixels[:, 1].mean()),
            "max": short(pixels[:, 2].max()),
        },
    }
    if (partners >= 0).any():
        line["mixed"] = partners[partners >= 0].tolist()
    if not batch.weight.all():
        line["blanked"] = sorted(set(quarantine) & set(batch["records"].ravel().tolist()))
    if len(counts := batch.class_counts.sum(0)):
        line["labels"] = {"count": round(float(counts.sum())), "classes": int((counts > 0).sum())}
        if len(counts) <= _CLASSES_LISTED:
            line["labels"]["per_class"] = np.rint(counts).astype(int).tolist()
    if spike:
        line["spike"] = spike
    return line


class RunLogger:
    """It writes from a thread, which wakes by the clock: one that each step woke would take the GIL between steps."""

    def __init__(self, run: Run, first_step: int, steps: int) -> None:
        self._run, self._last = run, steps
        self._bar = progress("train", unit=" steps", initial=first_step, total=steps)
        self._board = tf.summary.create_file_writer(str(run.folder / "tensorboard"))
        self._waiting: collections.deque[Callable[[], None]] = collections.deque()
        self._writing, self._closing = threading.Lock(), threading.Event()
        self._failure: Exception | None = None
        threading.Thread(target=self._keep_writing, name="logger", daemon=True).start()

    def step(self, line: Callable[[], StepLine]) -> None:
        self.afterwards(lambda: self._write(line()))

    def afterwards(self, work: Callable[[], None]) -> None:
        """Do this once all that came before is written. If it fails, a later call raises."""
        self._waiting.append(work)
        if self._failure or len(self._waiting) > _BACKLOG:
            self.flush()

    def flush(self) -> None:
        with self._writing:
            if self._failure:
                raise self._failure
            try:
                while self._waiting:
                    self._waiting.popleft()()
            except Exception as error:  # nothing may be written after the gap
                self._failure = error
                raise

    def evaluation(self, metrics: Scores, shown: str) -> None:
        self.flush()
        if metrics["step"] == self._last:
            self._bar.close()
        score = f"{shown} has no ground truth" if metrics.get(shown) is None else scored_text(metrics, shown)
        say(f"step {metrics['step']:,}: val {score} on {basis_text(metrics)}")
        scores = {name: value for name, value in metrics.items() if not isinstance(value, dict | list)}
        self._run.evaluations.append(scores)
        self._curves("val", scores)

    def close(self) -> None:
        self._closing.set()
        with contextlib.suppress(OSError, tf.errors.OpError):  # the disk is full, and that is being reported already
            self.flush()
            self._board.close()
        self._bar.close()

    def _keep_writing(self) -> None:
        with contextlib.suppress(Exception):  # the loop's thread raises it
            while not self._closing.wait(_PAUSE_SECONDS):
                self.flush()

    def _write(self, line: StepLine) -> None:
        self._run.steps.append(line)
        self._bar.set_postfix_str(f"loss {line['loss']:.3f}", refresh=False)
        self._bar.update()
        if line["step"] % _CURVE_EVERY == 0 or line["step"] in (1, self._last):
            self._curves("train", line)

    def _curves(self, prefix: str, entry: Mapping[str, Any]) -> None:
        summary = tf.compat.v1.Summary()  # one op for all: `tf.summary.scalar` takes a millisecond for each
        for name, value in entry.items():
            if isinstance(value, float):
                summary.value.add(tag=f"{prefix}/{name}", simple_value=value)
        try:
            with self._board.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), entry["step"])
        except tf.errors.OpError as error:
            raise OSError(errno.ENOSPC, error.message) from None
