"""The model in inference mode on some records: each one's prediction and loss, from a whole frame or its tiles."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.refused_ops import raise_if_refused
from framework.core.schema import decided
from framework.engine.devices.devices import Devices, is_out_of_memory
from framework.engine.network.network import ModelState, Network
from framework.engine.predict.large_frames import LargeFrame, in_numpy
from framework.engine.predict.tiling import Tiling
from framework.io.retrying import retried
from framework.pipeline.batch import Batch, take
from framework.pipeline.decoding import is_read_failure
from framework.pipeline.pipeline import EvaluationPipeline
from framework.pipeline.stage_runner import StageError
from framework.pipeline.stream import RetryingStream
from framework.plan.resolved import ResolvedPlan
from framework.tasks.predictions import Prediction, Tile


class EvaluationError(Exception):
    """Something was not finite, or not readable, for some of these records."""

    def __init__(
        self, records: list[int], state: ModelState, batch: Batch | None = None, raised: Exception | None = None
    ) -> None:
        self.records, self.state, self.batch, self.raised = records, state, batch, raised


@dataclasses.dataclass(frozen=True)
class ScoredExample:
    record: int
    example: Example
    prediction: Prediction
    loss: float


class Scored(NamedTuple):
    """What one pass adds to an evaluation."""

    examples: list[ScoredExample]  # none for a tile: its frame comes after its last
    metric_inputs: list[np.ndarray]


class RecordPredictor:
    def __init__(
        self, resolved: ResolvedPlan, pipeline: EvaluationPipeline, network: Network, devices: Devices
    ) -> None:
        self._resolved, self.pipeline, self.network, self._devices = resolved, pipeline, network, devices
        self.targets = resolved.plan.task.targets
        self._tiling = Tiling.of(resolved.plan.task, resolved.plan.input.fit)
        self._predict = tf.function(self._compute, autograph=False)
        self._datasets: dict[bytes | int, Any] = {}
        self._wanted: list[np.ndarray] = []  # the records of the next pass
        self._element_spec: dict[str, Any] = {}

    def examples(self, state: ModelState, records: np.ndarray) -> Iterator[ScoredExample]:
        """To be looked at, so a frame that goes in tiles shows only its middle one."""
        small, large = self._by_size(records)
        for part in self._whole_frames(state, small):
            yield from part.examples
        for record in large.tolist():
            frame = self._large_frame(state, record)
            row = frame.rows[len(frame.rows) // 2]
            batch, (example,) = self._tiles(state, frame, [row[len(row) // 2]])
            (prediction,), (loss,), _ = self._checked(state, batch)
            yield ScoredExample(record, in_numpy(example), prediction, float(loss))

    def whole_examples(self, state: ModelState, records: np.ndarray) -> Iterator[ScoredExample]:
        """As they are scored, so a frame that goes in tiles comes stitched."""
        return (one for part in self.scored(state, records) for one in part.examples)

    def scored(self, state: ModelState, records: np.ndarray) -> Iterator[Scored]:
        small, large = self._by_size(records)
        yield from self._whole_frames(state, small)
        for record in large.tolist():
            yield from self._in_tiles(state, record)

    def _by_size(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those that go whole, and those that go in tiles."""
        large = self._resolved.shown_sizes[records].max(1) > (self._tiling.longest if self._tiling else math.inf)
        return records[~large], records[large]

    def _whole_frames(self, state: ModelState, records: np.ndarray) -> Iterator[Scored]:
        pending, stream = dict.fromkeys(records.tolist()), RetryingStream()
        while pending:
            with _reading(state, pending):
                batch = stream.next(lambda: map(Batch, self._dataset(np.array([*pending], np.int32))))
            predictions, losses, pair = self._checked(state, batch)
            examples = [
                ScoredExample(record, self.pipeline.example(batch, slot), predictions[slot], float(losses[slot]))
                for slot, record in enumerate(batch.records)
            ]
            for record in batch.records:
                del pending[record]
            yield Scored(examples, pair)

    def _in_tiles(self, state: ModelState, record: int) -> Iterator[Scored]:
        task, frame = self._resolved.plan.task, self._large_frame(state, record)
        loss = count = 0.0
        for tiles in frame.pairs():
            batch = self._tiles(state, frame, tiles)[0]
            predictions, losses, pair = self._checked(state, batch)
            for tile, prediction in zip(tiles, predictions, strict=True):
                tile.prediction.update(prediction)
            counts = batch.tensors["targets"]["count"].numpy().astype(float)
            loss, count = loss + losses @ np.maximum(counts, task.least_count), count + counts.sum()
            yield Scored([], pair)
        stitched, loss = task.predictions.stitch(frame.rows), loss / max(count, task.least_count)
        frame.rows.clear()
        yield Scored([ScoredExample(record, in_numpy(frame.whole), stitched, float(loss))], [])

    def _large_frame(self, state: ModelState, record: int) -> LargeFrame:
        assert self._tiling
        with _reading(state, [record]):
            return retried(functools.partial(LargeFrame, self.pipeline, record, self._tiling), is_read_failure)

    def _tiles(self, state: ModelState, frame: LargeFrame, tiles: list[Tile]) -> tuple[Batch, list[Example]]:
        with _reading(state, [frame.record]):
            return frame.batch(tiles, self.targets)

    def _checked(self, state: ModelState, batch: Batch) -> tuple[list[Prediction], np.ndarray, list[np.ndarray]]:
        predictions, losses, pair = self._run(state, batch)
        if not (is_valid := batch.is_valid & np.isfinite(losses)).all():
            raise EvaluationError(list(dict.fromkeys(np.array(batch.records)[~is_valid].tolist())), state, batch)
        each = [{name: values[slot] for name, values in predictions.items()} for slot in range(len(batch))]
        return each, losses, [np.asarray(values)[: len(batch)] for values in pair]

    def passes(self, state: ModelState, batch: Batch) -> bool:
        try:
            return bool(np.isfinite(self._run(state, batch)[1]).all())
        except EvaluationError:
            return False

    def forward(self, state: ModelState, inputs: dict[str, Any]) -> tuple[Any, dict[str, Tensor]]:
        """The outputs, and the loss terms per example."""
        outputs = self.network(state, inputs["image"], training=False)[0]
        return outputs, self._resolved.plan.task.losses(outputs, inputs["targets"], inputs["image"])

    def _dataset(self, records: np.ndarray) -> Any:
        """Start on it at once. Tracing is slow, so where frames have one size, the same one serves any records."""
        resolved, has_one_size = self._resolved, bool(self.pipeline.stages[-1].size)
        train, pixels = resolved.plan.train, math.prod(resolved.size)
        if resolved.plan.input.fit == "crop":
            pixels = int(resolved.shown_sizes[records].prod(1).max(initial=1))
        share = decided(train.batch_size) // train.accumulate // self._devices.replicas
        batch_size = max(2, min(2 * share * math.prod(resolved.size) // pixels, 64))
        self._wanted[:] = [records]
        if (key := batch_size if has_one_size else records.tobytes()) not in self._datasets:
            wanted = self._wanted
            chosen = (lambda: wanted[0]) if has_one_size else records
            self._datasets[key] = self.pipeline.batches(chosen, batch_size, self.targets)
            self._element_spec = self._datasets[key].element_spec
        return self._datasets[key]

    def _run(self, state: ModelState, batch: Batch) -> tuple[Prediction, np.ndarray, list[Tensor]]:
        inputs = {name: batch.tensors[name] for name in ("image", "targets")}
        if len(batch) == 1 and not self._devices.on_gpu:
            inputs = take(inputs, np.zeros(2, int))  # oneDNN can be a hundred times slower on a batch of one
        try:
            with tf.device(self._devices.names[0]):
                traced = self._predict.get_concrete_function(state, self._specs(inputs))
                predictions, losses, pair = traced(state, inputs)
        except tf.errors.OpError as error:  # such as the user's own assertion
            raise_if_refused(error)
            if is_out_of_memory(error):
                raise
            raise EvaluationError(batch.records, state, batch, error) from None
        return {name: values.numpy() for name, values in predictions.items()}, losses.numpy()[: len(batch)], pair

    def _specs(self, inputs: dict[str, Any]) -> Any:
        """One trace for all batch sizes, and for all frame sizes if they vary."""
        if not self._element_spec:
            self._dataset(np.zeros(1, np.int32))
        return {name: self._element_spec[name] for name in inputs}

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


@contextlib.contextmanager
def _reading(state: ModelState, suspects: Collection[int]) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, StageError) as error:
        if is_out_of_memory(error):
            raise
        raise EvaluationError(list(suspects), state, raised=error) from None
