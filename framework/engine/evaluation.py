"""Scoring a model on a split, each record once."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator
from numbers import Real
from typing import Any

import numpy as np

from framework.core.console import progress
from framework.core.errors import ConfigError, suggest
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import decided
from framework.engine.devices import Devices, is_out_of_memory
from framework.engine.metrics import AddedMetrics
from framework.engine.network import ModelState, Network
from framework.engine.step import take
from framework.pipeline.batch import Batch
from framework.pipeline.pipeline import EvaluationPipeline
from framework.plan.resolved import ResolvedPlan
from framework.runs.documents import Scores
from framework.tasks.predictions import Prediction


class EvaluationError(Exception):
    """Something was not finite, or not readable, for some of these records."""

    def __init__(
        self, records: list[int], state: ModelState, batch: Batch | None = None, raised: Exception | None = None
    ) -> None:
        self.records, self.state, self.batch, self.raised = records, state, batch, raised


@dataclasses.dataclass(frozen=True)
class Verdict:
    record: int
    example: Example
    prediction: Prediction
    loss: float


class Evaluator:
    def __init__(
        self, resolved: ResolvedPlan, pipeline: EvaluationPipeline, network: Network, devices: Devices
    ) -> None:
        self._resolved, self.pipeline, self.network, self._device = resolved, pipeline, network, devices.names[0]
        self.targets = resolved.plan.task.targets
        self._judge = tf.function(self._compute, autograph=False)
        self._datasets: dict[bytes, Any] = {}

    def score(self, state: ModelState, split: str, quarantine: Collection[int] = ()) -> Scores:
        return self._score(state, np.setdiff1d(self._resolved.index.indices(split), list(quarantine)).astype(np.int32))

    def rehearse(self, state: ModelState) -> None:
        """Score two records, so that a metric that cannot work is refused now and not an hour into the run."""
        records, name = self._resolved.index.indices("val")[:2].astype(np.int32), self._resolved.plan.criterion.metric
        with contextlib.suppress(EvaluationError):  # the real evaluation will explain it
            scores = self._score(state, records)
            numbers = [key for key, value in scores.items() if isinstance(value, Real | None) and key != "records"]
            if name not in numbers:
                raise ConfigError(f"eval.metric={name} is not one number for this data.", suggest(name, numbers))

    def _score(self, state: ModelState, records: np.ndarray) -> Scores:
        resolved, losses = self._resolved, []
        scorer, added = (
            resolved.plan.task.scorer(resolved.index, resolved.view.scales),
            AddedMetrics(resolved.plan.metrics),
        )
        for verdict in self.verdicts(state, records, added):
            scorer.add(verdict.record, verdict.prediction, verdict.example)
            added.add_example(verdict.record, verdict.prediction, verdict.example)
            losses.append(verdict.loss)
        loss = float(np.mean(losses)) if losses else None
        return {"records": len(records), "loss": loss, **scorer.result(), **added.result()}

    def verdicts(self, state: ModelState, records: np.ndarray, added: AddedMetrics | None = None) -> Iterator[Verdict]:
        pending = dict.fromkeys(records.tolist())
        dataset = self._dataset(records)
        self._specs = {name: dataset.element_spec[name] for name in ("image", "targets")}  # one trace for all sizes
        batches = iter(dataset)
        with progress("evaluate", total=len(records)) as bar:
            while pending:
                try:
                    batch = Batch(next(batches))
                except tf.errors.OpError as error:
                    raise EvaluationError(list(pending), state, raised=error) from None
                predictions, losses, pair = self._run(state, batch)
                if not (is_valid := batch["is_valid"] & np.isfinite(losses)).all():
                    raise EvaluationError(np.array(batch.records)[~is_valid].tolist(), state, batch)
                if added and pair:
                    added.add_batch(*(values[: len(batch)] for values in pair))
                for slot, record in enumerate(batch.records):
                    del pending[record]
                    prediction = {name: values[slot] for name, values in predictions.items()}
                    yield Verdict(record, self.pipeline.example(batch, slot), prediction, float(losses[slot]))
                bar.update(len(batch))

    def passes(self, state: ModelState, batch: Batch) -> bool:
        """For a batch like those of the last `verdicts`."""
        try:
            return bool(np.isfinite(self._run(state, batch)[1]).all())
        except EvaluationError:
            return False

    def forward(self, state: ModelState, inputs: dict[str, Any]) -> tuple[Any, dict[str, Tensor]]:
        """The outputs, and the loss terms per example."""
        outputs = self.network(state, inputs["image"], training=False)[0]
        return outputs, self._resolved.plan.task.losses(outputs, inputs["targets"], inputs["image"])

    def _dataset(self, records: np.ndarray) -> Any:
        resolved, key = self._resolved, records.tobytes()
        if key not in self._datasets:
            pixels = math.prod(resolved.size)
            if resolved.plan.input.fit == "crop":
                pixels = int((resolved.index.sizes[records] * resolved.view.scales[records]).prod(1).max(initial=1))
            share = decided(resolved.plan.train.batch_size) // resolved.plan.train.accumulate
            batch_size = max(2, min(2 * share * math.prod(resolved.size) // pixels, 64))
            self._datasets[key] = self.pipeline.batches(records, batch_size, self.targets)
        return self._datasets[key]

    def _run(self, state: ModelState, batch: Batch) -> tuple[Prediction, np.ndarray, list[Tensor]]:
        inputs = {name: batch.tensors[name] for name in ("image", "targets")}
        if len(batch) == 1:
            inputs = take(inputs, np.zeros(2, int))  # oneDNN can be a hundred times slower on a batch of one
        try:
            with tf.device(self._device):
                predictions, losses, pair = self._judge.get_concrete_function(state, self._specs)(state, inputs)
        except tf.errors.OpError as error:  # such as the user's own assertion
            if isinstance(error, tf.errors.ResourceExhaustedError) or is_out_of_memory(error):
                raise
            raise EvaluationError(batch.records, state, batch, error) from None
        return {name: values.numpy() for name, values in predictions.items()}, losses.numpy()[: len(batch)], pair

    def _compute(self, state: ModelState, inputs: dict[str, Any]) -> tuple[dict[str, Tensor], Tensor, list[Tensor]]:
        """Each example's prediction and loss, and the batch as Keras's metrics take it."""
        plan, image = self._resolved.plan, inputs["image"]
        outputs, terms = self.forward(state, inputs)
        losses = tf.add_n(list(terms.values())) / tf.maximum(inputs["targets"]["count"], plan.task.least_count)
        for values in tf.nest.flatten(outputs):  # a loss may mask a bad output
            losses += tf.reduce_sum(0 * values, list(range(1, values.shape.rank)))

        def predict(output: Any) -> dict[str, Tensor]:
            return plan.task.predict(output, image[0])

        predict = tf.autograph.experimental.do_not_convert(predict)
        first = predict(tf.nest.map_structure(lambda values: values[0], outputs))
        predictions = tf.map_fn(predict, outputs, fn_output_signature={name: first[name].dtype for name in first})
        pair = plan.task.metric_inputs(outputs, inputs["targets"]) if plan.metrics else None
        return predictions, losses, [values for values in pair or () if values is not None]
