"""Scoring a model on a split, each record once."""

import dataclasses
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from framework.core.console import progress
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import decided
from framework.engine.devices import Devices, is_out_of_memory
from framework.engine.network import ModelState, Network
from framework.engine.step import take
from framework.pipeline.batch import Batch
from framework.pipeline.pipeline import EvaluationPipeline
from framework.plan.resolved import ResolvedPlan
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

    def score(self, state: ModelState, split: str, quarantine: Collection[int] = ()) -> dict[str, Any]:
        resolved = self._resolved
        records = np.setdiff1d(resolved.index.indices(split), list(quarantine)).astype(np.int32)
        scorer, losses = resolved.plan.task.scorer(resolved.index, resolved.view.scales), []
        for verdict in self.verdicts(state, records):
            scorer.add(verdict.record, verdict.prediction, verdict.example)
            losses.append(verdict.loss)
        return {"records": len(records), "loss": float(np.mean(losses)) if losses else None, **scorer.result()}

    def verdicts(self, state: ModelState, records: np.ndarray) -> Iterator[Verdict]:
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
                predictions, losses = self._run(state, batch)
                if not (is_valid := batch["is_valid"] & np.isfinite(losses)).all():
                    raise EvaluationError(np.array(batch.records)[~is_valid].tolist(), state, batch)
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

    def _run(self, state: ModelState, batch: Batch) -> tuple[Prediction, np.ndarray]:
        inputs = {name: batch.tensors[name] for name in ("image", "targets")}
        if len(batch) == 1:
            inputs = take(inputs, np.zeros(2, int))  # oneDNN can be a hundred times slower on a batch of one
        try:
            with tf.device(self._device):
                predictions, losses = self._judge.get_concrete_function(state, self._specs)(state, inputs)
        except tf.errors.OpError as error:  # such as the user's own assertion
            if isinstance(error, tf.errors.ResourceExhaustedError) or is_out_of_memory(error):
                raise
            raise EvaluationError(batch.records, state, batch, error) from None
        return {name: values.numpy() for name, values in predictions.items()}, losses.numpy()[: len(batch)]

    def _compute(self, state: ModelState, inputs: dict[str, Any]) -> tuple[dict[str, Tensor], Tensor]:
        task, image = self._resolved.plan.task, inputs["image"]
        outputs, terms = self.forward(state, inputs)
        losses = tf.add_n(list(terms.values())) / tf.maximum(inputs["targets"]["count"], task.least_count)
        losses += tf.reduce_sum(0 * outputs, list(range(1, outputs.shape.rank)))  # a loss may mask a bad output

        def predict(output: Tensor) -> dict[str, Tensor]:
            return task.predict(output, image[0])

        predict = tf.autograph.experimental.do_not_convert(predict)
        kinds = {name: values.dtype for name, values in predict(outputs[0]).items()}
        return tf.map_fn(predict, outputs, fn_output_signature=kinds), losses
