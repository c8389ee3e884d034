"""From a failed step to a verdict, for `guard.fit`, `guard.diagnose` and our own loop alike."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from framework.core.console import plural
from framework.core.errors import join_truncated
from framework.core.lazy import Tensor, tf
from framework.core.refused_ops import IN_KERAS, raise_if_refused
from framework.guard.culprits import bad_rows, find_culprits, is_repeatable
from framework.guard.places import Place, Raised, frames_of, place_of
from framework.guard.values import bad_value
from framework.guard.verdict import Cause, Verdict
from framework.guard.watching import FaultOrigin, Watch, as_array, seeing_ops

_REPEATS = 3  # unseeded draws differ in each trial, so one trial may agree by chance
_REPLAY_ADVICE = "Look for what a replay cannot repeat: unseeded draws, state outside variables, fused ops, hardware."
_TRACING_ADVICE = "Correct that code. A graph has no values for Python to look at, and needs each tensor's rank."
ADVICE = {
    "layer": "Keep that op's input inside its domain, as with a clip or a small epsilon.",
    "loss": "Keep that op's input inside its domain, as with a clip or a small epsilon.",
    "gradient": "The loss is finite. A root, norm or power has no finite slope at 0, even on the unused side of a "
    "`where`: add a small epsilon inside it.",
    "optimizer": "Look at the rate's schedule, and at the optimizer's epsilon and constraints.",
}


@dataclasses.dataclass(frozen=True)
class Results:
    """What a pass produced, by name."""

    losses: Mapping[str, Tensor]
    gradients: Mapping[str, Tensor] = dataclasses.field(default_factory=dict)  # from the input's end to the output's
    others: Mapping[str, Tensor] = dataclasses.field(default_factory=dict)  # such as batch-norm statistics


class FailedStep(Protocol):
    """A batch, and the state that it met. Nothing here changes that state."""

    size: int
    live: list[int]  # the rows that count
    xla: bool
    traced: bool  # training runs it as a graph
    fields: dict[str, np.ndarray]  # of the batch, unless they are known to be finite

    def replay(self) -> Results:
        """The step's own code, run eagerly."""

    def fails(self, rows: np.ndarray) -> bool:
        """Whether the step, as training runs it, fails on the batch's rows in this arrangement."""

    def others_pass(self) -> bool | None:
        """Whether it passes on other data. None if there is none."""

    def names(self, rows: list[int]) -> list[str]:
        """Empty if the examples have none."""


@dataclasses.dataclass(frozen=True)
class Evidence:
    watch: Watch
    origin: FaultOrigin | None  # of the value that did the harm
    results: Results = Results({})
    error: Exception | None = None
    error_place: Place = Place()

    @property
    def repeated(self) -> bool:
        return bool(self.origin or self.error)


def gather_evidence(step: FailedStep) -> Evidence:
    watch = Watch(step.fields)
    with seeing_ops(watch.see, step.xla):
        try:
            results = step.replay()
        except tf.errors.ResourceExhaustedError:
            return Evidence(watch, None)  # a replay holds more in memory than the compiled step, which is no fault
        except Exception as error:
            return Evidence(watch, watch.origin_behind(error), error=error, error_place=place_of(frames_of(error)))
    groups = (results.losses, results.others, results.gradients)
    origin = next(filter(None, (watch.origin_of(*group.values()) for group in groups)), watch.written)
    unexpected = (origin for origin in watch.origins if origin.field and origin.used and not origin.expected)
    return Evidence(watch, origin or next(unexpected, None), results)


def explain(step: FailedStep, evidence: Evidence, raised: Exception | None = None) -> Verdict:
    """`raised` is what the step raised in training, if anything."""
    raise_if_refused(raised, IN_KERAS)  # our own loop has done so already
    origin, error = evidence.origin, evidence.error
    if origin and origin.field:
        return _bad_input(step, origin.field)
    if isinstance(raised, tf.errors.OpError) and "Collective ops is aborted" in raised.message:  # as any trial would be
        return _unknown("the devices could not exchange their results.", raised, "Start again in a new process.")
    if raised and step.traced and not isinstance(raised, tf.errors.OpError):  # before any value was looked at
        if error:
            return _exception(evidence.error_place, Raised.of(error), "whatever the examples hold")
        return _unknown("the step runs eagerly, but cannot be traced as a graph.", raised, _TRACING_ADVICE)
    if not all(step.fails(np.arange(step.size)) for _ in range(_REPEATS)):
        return _not_repeated(origin, raised)
    shown = bad_rows(origin.values, step.size) if origin and _has_rows(origin) else []
    rows = find_culprits(step.fails, step.size, step.live, shown, step.others_pass)
    if rows and not is_repeatable(step.fails, step.size, step.live, rows, _REPEATS):
        return _not_repeated(origin, raised)
    names = step.names(rows)
    whom = f"for {_listed(rows, names)}" if rows else "and no example is special"
    # XLA keeps more precision between fused ops, so ignore overflows that occur only in the eager replay.
    if origin and step.xla and origin.is_overflow and origin.dtype == "float16" and rows and set(shown) - set(rows):
        verdict = _unknown(
            f"the compiled step fails {whom}. Op by op, {origin.place} overflows for others too.", raised
        )
    elif origin:
        verdict = _not_finite(origin, evidence.results, whom)
        if error:
            verdict = _with_exception(verdict, Raised.of(error))
    elif error and (raised or (step.xla and isinstance(error, tf.errors.OpError))):  # XLA gives NaN for those
        verdict = _exception(evidence.error_place, Raised.of(error), whom)
    else:
        verdict = _unknown(f"the compiled step fails {whom}, but it passes op by op, so no op can be named.", raised)
    return dataclasses.replace(verdict, examples=rows, records=names)


def _has_rows(origin: FaultOrigin) -> bool:
    """A vector in a layer is as likely to run along channels."""
    return origin.place.kind == "loss" or (origin.place.kind == "layer" and origin.values.ndim > 1)


def _listed(rows: list[int], names: list[str]) -> str:
    if names:
        return join_truncated(names)
    return f"{plural(len(rows), 'example')} {join_truncated(rows)} of the batch"


def _bad_input(step: FailedStep, field: str) -> Verdict:
    bad = bad_value(field, step.fields[field])
    assert bad
    rows = bad_rows(step.fields[field], step.size)
    names = step.names(rows)
    summary = f"the batch is bad as it reaches the model: {bad}."
    if rows:
        summary += f" It is {_listed(rows, names)}."
    return Verdict(
        cause="record",
        summary=summary,
        advice="To see which stage spoils it, put guard.dataset(ds, NAME) after each one.",
        examples=rows,
        records=names,
        details=bad.details(),
    )


def _not_finite(origin: FaultOrigin, results: Results, whom: str) -> Verdict:
    place = origin.place
    terms, variables = (
        [name for name, values in group.items() if not _is_finite(values)]
        for group in (results.losses, results.gradients)
    )
    hidden = bool(variables) and not terms and not (origin.escaped and place.kind == "layer")
    cause: Cause = "loss" if place.kind == "metric" else place.kind
    details: dict[str, Any] = {"op": origin.op, "line": place.line, "overflow": origin.is_overflow}
    where = str(place)
    if place.kind == "layer":
        details["layer"] = place.name
    elif cause == "loss" and (term := place.name or next(iter(terms), None)):
        details["loss_term"], where = term, f"the loss term {term}"
    if cause == "optimizer" and origin.is_overflow:
        cause, where = "gradient", f"the gradient is finite, but so large that {where}"
    elif origin.backward or hidden:
        cause, where = "gradient", f"the gradient through {where}"
        details["variable"] = variables[-1] if variables else None  # the nearest, since gradients flow backwards
    source = origin.op + (f" at {place.line}" if place.line else "")
    if origin.is_overflow:
        precision = "mixed_float16" if origin.dtype == "float16" else origin.dtype
        summary = f"{where} overflowed in {precision} {whom}: {source} gave infinity from finite inputs."
        advice = "Scale its input down."
        if origin.dtype == "float16":
            advice = "Scale its input down, or use mixed_bfloat16 or float32, which reach further."
        return Verdict(cause=cause, summary=summary, advice=advice, details=details)
    value = "NaN" if np.isnan(origin.values).any() else "infinity"
    how = f"met {value} in a constant or variable" if origin.given else f"gave {value} from finite inputs"
    summary = f"the batch is finite, but {where} is not, {whom}: {source} {how}."
    return Verdict(cause=cause, summary=summary, advice=ADVICE[cause], details=details)


def _is_finite(values: Tensor) -> bool:
    values = values.values if isinstance(values, tf.IndexedSlices) else values
    return bool(np.isfinite(as_array(values)).all())


def _exception(place: Place, raised: Raised, whom: str) -> Verdict:
    cause: Cause = "loss" if place.kind == "metric" else place.kind
    named = {"layer": place.name} if cause == "layer" else {"loss_term": place.name} if cause == "loss" else {}
    return Verdict(
        cause=cause,
        summary=f"{place} fails, {whom}. It raised {raised}.",
        advice="Correct that code, or what it is given.",
        details=named | raised.details(),
        traceback=raised.traceback,
    )


def _with_exception(verdict: Verdict, raised: Raised) -> Verdict:
    return dataclasses.replace(
        verdict,
        summary=f"{verdict.summary} That raised {raised}.",
        details=verdict.details | {"exception": raised.type, "line": verdict.details.get("line") or raised.line},
        traceback=raised.traceback,
    )


def _not_repeated(origin: FaultOrigin | None, error: Exception | None) -> Verdict:
    seen = f" In one replay, {origin.op} in {origin.place} was not finite." if origin else ""
    return _unknown(
        f"the step failed, but it can pass when it is run again from the same batch and state.{seen}", error
    )


def _unknown(summary: str, error: Exception | None, advice: str = _REPLAY_ADVICE) -> Verdict:
    verdict = Verdict(cause="unknown", summary=summary, advice=advice)
    return _with_exception(verdict, Raised.of(error)) if error else verdict
