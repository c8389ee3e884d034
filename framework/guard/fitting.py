"""`guard.fit`: Keras's own `fit` and its own compiled step, with a check after each step and a way back."""

import collections
import contextlib
import inspect
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from framework.core.console import say
from framework.core.errors import ConfigError, DataError, InterlockError, NumericError
from framework.core.lazy import keras, tf
from framework.guard.arrays import with_array_rows
from framework.guard.blame import explain, gather_evidence
from framework.guard.datasets import refusal_behind
from framework.guard.diagnosis import spoilt_weights
from framework.guard.divergence import Trend, judge
from framework.guard.evidence import save_evidence
from framework.guard.fit_checkup import FitCheckup
from framework.guard.outliers import PastStep, outlier_among
from framework.guard.phases import Phase, Phases
from framework.guard.places import Raised
from framework.guard.state import Variables, norm_in, noting_new_variables, restore
from framework.guard.steps import KerasStep, is_finite, losses_in, whole_batch
from framework.guard.streams import MOST_SKIPPED_IN_A_ROW, pipeline_verdict, skippable_inputs, why_stream_is_lost
from framework.guard.values import Fields, field_arrays, not_finite
from framework.guard.verdict import Verdict
from framework.guard.watching import as_array
from framework.io.outputs import claim

_REMEMBERED, _SETTLED, _BATCHES_KEPT = 50, 10, 8  # steps
_SLOWER = "Lower the learning rate, warm it up, or give the optimizer a global_clipnorm."


def fit(
    model: Any,
    *args: Any,
    folder: str | Path = "outputs/fit",
    on_fault: Literal["halt", "skip"] = "halt",
    **kwargs: Any,
) -> Any:
    """`model.fit(*args, **kwargs)`, and its history.

    A step that fails is undone and explained in `folder/incidents/STEP/`. Then `halt` raises `InterlockError`, and
    `skip` goes on without that batch. `history.incidents` lists those, and `history.findings` the warnings.
    """
    if on_fault not in ("halt", "skip"):
        raise ConfigError(f"guard.fit: on_fault is 'halt' or 'skip', not {on_fault!r}.")
    if not getattr(model, "compiled", False):
        raise ConfigError("guard.fit takes a compiled Keras model.", "Call model.compile(...) first.")
    if verdict := spoilt_weights(model):
        raise NumericError(verdict.summary, verdict.advice, document=verdict.document())
    claim([_free_folder(Path(folder), 1)], "Give guard.fit another folder=.")
    positional = list(inspect.signature(keras.Model.fit).bind_partial(model, *args).arguments)[1:]
    given = dict(**dict(zip(positional, args, strict=True)), **kwargs)
    guard = _Guard(model, Path(folder), on_fault == "skip", given)
    arguments = given | (skippable_inputs(given) if on_fault == "skip" else {})
    with Phases(model, guard.run, guard.compiled).installed(given.get("callbacks")) as callbacks:
        arguments["callbacks"] = callbacks
        leading = [arguments.pop(name) for name in positional]
        history = model.fit(*leading, **arguments)
    guard.refuse_if_all_skipped()
    history.incidents, history.findings = guard.incidents, guard.checkup.finish()
    return history


class _Guard:
    def __init__(self, model: Any, folder: Path, skip: bool, given: dict[str, Any]) -> None:
        self._model, self._folder, self._skip, self._given = model, folder, skip, given
        self._step = self._compiled_at = 0
        self._expected: set[str] = set()  # fields whose NaN the model's own code looks for
        self._opening: list[float] = []
        self._losses: collections.deque[float] = collections.deque(maxlen=_REMEMBERED)
        self._past: collections.deque[tuple[int, float, Any]] = collections.deque(maxlen=_BATCHES_KEPT)
        self._first_norm = self._norm = 0.0
        self.incidents: list[dict[str, Any]] = []
        self.checkup = FitCheckup(model)

    def compiled(self) -> None:
        """Another loss, or more trainable weights, are no sign of divergence."""
        self._compiled_at, self._first_norm, self._norm = self._step, 0.0, 0.0
        self._opening.clear()
        self._losses.clear()
        self.checkup.compiled()

    def refuse_if_all_skipped(self) -> None:
        if self.incidents and not self._past:
            first = self.incidents[0]
            problem = f"every batch was skipped, so nothing was trained. At step {first['step']:,}, {first['summary']}"
            raise NumericError(problem, first["advice"], document=first)

    def run(self, phase: Phase, batches: Iterator[Any]) -> Any:
        for done in range(self._model.steps_per_execution):
            try:
                batch = next(batches)
            except StopIteration:
                if done:
                    break
                raise
            except tf.errors.OpError as error:
                self._step += phase.name == "training"
                self._pipeline_failed(phase, error)
            else:
                self._step += phase.name == "training"
                self._take_step(phase, batch, batches)
        return phase.logs

    def _take_step(self, phase: Phase, batch: Any, batches: Iterator[Any]) -> None:
        model, logs, raised = self._model, None, None
        known = phase.variables or Variables.of(model)
        before, scale = known.snapshot(), known.scale()
        with contextlib.nullcontext() if phase.variables else noting_new_variables(before):
            try:
                logs = phase.compiled(batch)
            except (tf.errors.ResourceExhaustedError, InterlockError):
                raise
            except Exception as error:
                raised = error
        phase.variables = phase.variables or Variables.of(model)
        self._first_norm = self._first_norm or norm_in(before, model.trainable_weights)
        measures = phase.variables.measure().numpy()
        failed = bool(raised) or not is_finite(logs, measures)
        # A scale that is made in this step has no earlier value to fall from.
        overflowed = phase.variables.scale() < scale or len(phase.variables.scales) > len(known.scales)
        unexpected = not_finite(whole_batch(model, batch)) - self._expected
        if failed or overflowed or unexpected:
            others = [*phase.recent] or ([] if self._skip or not failed else _next_if_any(batches))
            step = KerasStep(model, batch, phase.variables, before, phase.compiled, phase.eager, others)
            after = phase.variables.snapshot()
            if verdict := self._investigate(phase, step, failed, unexpected, raised, float(measures[0])):
                verdict, fields = self._with_outlier(verdict, step.fields)
                self._report(phase, with_array_rows(verdict, fields, self._given, phase.name), fields, raised)
                return
            restore(after)
        self._accept(phase, batch, logs, float(measures[0]))

    def _investigate(
        self, phase: Phase, step: KerasStep, failed: bool, unexpected: set[str], raised: Exception | None, norm: float
    ) -> Verdict | None:
        """None for a loss scale that was merely too high, and for NaN that the model takes as a missing value."""
        if not failed and not unexpected and not step.fails(np.arange(step.size)):
            return None
        restore(step.before)
        if verdict := spoilt_weights(self._model):  # as a callback may leave them
            return verdict
        evidence = gather_evidence(step)
        origin = evidence.origin
        if not failed and not evidence.error and (not origin or (origin.is_overflow and origin.backward)):
            self._expected |= unexpected
            return None
        if phase.name == "evaluation":
            return explain(step, evidence, raised)
        trend = self._trend(self._norm)
        verdict = judge(step, trend, raised, evidence)
        if verdict.cause == "unknown" and math.isinf(norm) and not verdict.examples:
            return trend.verdict("the update would take the weights past 1e19")
        return verdict

    def _with_outlier(self, verdict: Verdict, fields: Fields) -> tuple[Verdict, Fields]:
        """What looks like too high a rate may be the doing of one record, some steps ago."""
        if verdict.cause != "divergence":
            return verdict, fields
        past = [PastStep(number, loss, field_arrays(batch)) for number, loss, batch in self._past]
        found = outlier_among([*past, PastStep(self._step, math.nan, fields)])
        return (found[0], found[1].fields) if found else (verdict, fields)

    def _trend(self, norm: float) -> Trend:
        usual = max(map(abs, self._opening[: max(self._step - self._compiled_at - _SETTLED, 1)]), default=0.0)
        return Trend(losses=[*self._losses], usual_loss=usual, growth=norm / max(self._first_norm, 1), advice=_SLOWER)

    def _accept(self, phase: Phase, batch: Any, logs: Any, norm: float) -> None:
        phase.logs, phase.skipped_in_a_row = logs, 0
        phase.accepted += 1
        phase.recent.append(batch)
        if phase.name == "evaluation":
            self.checkup.validated(self._step, whole_batch(self._model, batch))
            return
        self._norm = norm
        losses = {name: float(np.mean(as_array(value))) for name, value in losses_in(logs).items()}
        self._losses.append(losses.get("loss", sum(losses.values())))
        if len(self._opening) < _REMEMBERED:
            self._opening.append(self._losses[-1])
        self._past.append((self._step, self._losses[-1], whole_batch(self._model, batch)))
        trend = self._trend(norm)
        self.checkup.trained(self._past[-1][2], losses, trend.usual_loss)
        if trend.rise > 100 and trend.growth > 10:
            self.checkup.diverging(lambda: self._with_outlier(trend.verdict("all is still finite"), {})[0])

    def _pipeline_failed(self, phase: Phase, error: Exception) -> None:
        lost = why_stream_is_lost(error)
        if refusal := refusal_behind(error):
            self._report(phase, refusal.verdict, refusal.fields, None, lost)
        else:
            self._report(phase, pipeline_verdict(Raised.of(error)), {}, error, lost)

    def _report(self, phase: Phase, verdict: Verdict, fields: Fields, raised: Exception | None, lost: str = "") -> None:
        """`lost` says why the batches after this one cannot be read."""
        folder = _free_folder(self._folder, self._step)
        document = {"step": self._step, "phase": phase.name, **verdict.document()}
        save_evidence(folder, document, verdict, fields)
        when = f"at step {self._step:,}" if phase.name == "training" else f"in the validation after step {self._step:,}"
        self.incidents.append(document)
        phase.skipped += 1
        phase.skipped_in_a_row += 1
        blown_up = verdict.cause == "divergence" or "outlier_step" in verdict.details
        untraceable = bool(raised) and not isinstance(raised, tf.errors.OpError) and not self._model.run_eagerly
        hopeless = blown_up or untraceable or lost or phase.skipped_in_a_row > MOST_SKIPPED_IN_A_ROW
        if self._skip and not hopeless:
            say(f"{when}, {verdict.summary}\n  Skipped that batch; see {folder / 'incident.html'}")
            return
        raise (DataError if verdict.cause in ("record", "stage") else NumericError)(
            f"{when}, {verdict.summary}",
            verdict.advice,
            f"Skipping batches cannot get past this. {lost}".strip() if self._skip else "",
            f"The model and optimizer are as they were before this step. The evidence: {folder / 'incident.html'}",
            document=document,
        ) from raised


def _free_folder(folder: Path, step: int) -> Path:
    """An incident never takes the place of anything."""
    names = (f"{step}-{number}" if number > 1 else str(step) for number in itertools.count(1))
    return next(path for name in names if not os.path.lexists(path := folder / "incidents" / name))


def _next_if_any(batches: Iterator[Any]) -> list[Any]:
    """To compare with, when the very first batch fails and the run is about to halt."""
    with contextlib.suppress(tf.errors.OpError):
        return list(itertools.islice(batches, 2))
    return []
