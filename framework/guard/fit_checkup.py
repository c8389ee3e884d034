"""When and on what `guard.fit` looks for the faults that never give a NaN."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from framework.core.console import warn
from framework.core.lazy import keras, tf
from framework.guard import health
from framework.guard.health import Symptom
from framework.guard.state import Variables, restore
from framework.guard.steps import batch_size, take_rows
from framework.guard.verdict import Verdict

_MOST_BATCHES = 8


class FitCheckup:
    """Looks when half of a long run is done, and at the end."""

    def __init__(self, model: Any) -> None:
        self._model, self._steps, self._validated_at = model, 0, 0
        self._training: collections.deque[Any] = collections.deque(maxlen=_MOST_BATCHES)
        self._validation: list[Any] = []
        self._zero_terms: list[str] = []
        self._first_loss = 0.0
        self._found: dict[str, Symptom] = {}

    def trained(self, batch: Any, losses: dict[str, float], usual_loss: float) -> None:
        self._steps += 1
        self._training.append(batch)
        self._zero_terms = [name for name in (losses if self._steps == 1 else self._zero_terms) if not losses.get(name)]
        self._first_loss = self._first_loss or usual_loss
        planned = getattr(self._model.history, "params", None) or {}
        if self._steps >= 500 and self._steps == (planned.get("steps") or 0) * planned.get("epochs", 0) // 2:
            self._look(finished=False)

    def compiled(self) -> None:
        """The loss may be another now, on another scale."""
        self._first_loss = 0.0

    def diverging(self, verdict: Callable[[], Verdict]) -> None:
        """Not a halt: a script's loss may be anything, and only what is not finite is certainly wrong."""
        if "diverging" not in self._found:
            self._tell([Symptom("diverging", str(verdict()))])

    def validated(self, step: int, batch: Any) -> None:
        if step != self._validated_at:
            self._validation, self._validated_at = [], step
        if len(self._validation) < _MOST_BATCHES:
            self._validation.append(batch)

    def finish(self) -> list[dict[str, str]]:
        if self._steps >= health.FEWEST_STEPS:
            self._look(finished=True)
        return [dataclasses.asdict(finding) for finding in self._found.values()]

    def _look(self, finished: bool) -> None:
        self._tell(health.zero_terms(self._zero_terms, self._steps))
        model, before = self._model, Variables.of(self._model).snapshot()
        recent = _enough([*self._training][::-1], health.FEWEST_EXAMPLES)
        recent = [take_rows(batch, np.arange(min(batch_size(batch), health.FEWEST_EXAMPLES))) for batch in recent]
        parts = [keras.utils.unpack_x_y_sample_weight(batch) for batch in recent]
        outputs: list[Any] = []

        def forward() -> list[Any]:
            outputs.extend(model(x, training=True) for x, _, _ in parts)
            return list(tf.nest.flatten(outputs))

        def in_inference() -> float:
            return float(np.mean([self._loss(x, y, model(x, training=False), w) for x, y, w in parts]))

        # A model with a train step of its own need have no `call` or `compute_loss` that fits its batches.
        with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
            stack.callback(restore, before)
            stuck = health.stuck_layers(forward)
            self._tell(stuck if sum(map(batch_size, recent)) >= health.FEWEST_EXAMPLES else [])
            training = np.mean([self._loss(x, y, got, w) for (x, y, w), got in zip(parts, outputs, strict=True)])
            restore(before)
            if finished:
                self._tell(health.modes_disagree(float(training), in_inference, self._first_loss))
            if self._steps >= health.FEWEST_STEPS_FOR_CHANCE and "modes_disagree" not in self._found:
                what = "validation" if self._validation else "training"
                self._tell(health.no_better_than_chance(self._groups(), what))

    def _groups(self) -> Iterator[tuple[int, Callable[[np.ndarray], float]]]:
        for batch in _enough(self._validation or [*self._training][::-1], health.MOST_EXAMPLES):
            x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)
            if health.labels_differ(y):
                outputs = self._model(x, training=True)
                yield batch_size(batch), functools.partial(self._shuffled_loss, x, y, outputs, weight)

    def _shuffled_loss(self, x: Any, y: Any, outputs: Any, weight: Any, order: np.ndarray) -> float:
        return self._loss(x, take_rows(y, order), outputs, take_rows(weight, order))

    def _loss(self, x: Any, y: Any, outputs: Any, weight: Any) -> float:
        return float(self._model.compute_loss(x=x, y=y, y_pred=outputs, sample_weight=weight))

    def _tell(self, findings: list[Symptom]) -> None:
        for finding in findings:
            if self._found.setdefault(finding.code + finding.subject, finding) is finding:
                warn(finding.message)


def _enough(batches: list[Any], examples: int) -> list[Any]:
    return batches[: np.searchsorted(np.cumsum([batch_size(batch) for batch in batches]), examples) + 1]
