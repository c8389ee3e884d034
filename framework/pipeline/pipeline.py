"""The tf.data pipelines: shuffle indices, read, augment, batch once. They hold no state."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import middle
from framework.core.schema import Size
from framework.fields.base import KnownSize
from framework.pipeline.batch import Batch, add_batch_stats, pack
from framework.pipeline.chain import READ, TARGETS, Stage, config_path
from framework.pipeline.compact import (
    BatchTargets,
    Expansion,
    compact_pixels,
    origin_hash,
    padded_labels,
    rounding_place,
)
from framework.pipeline.reader import Reader
from framework.pipeline.sampler import Sampler
from framework.pipeline.stage_runner import StageError, StageOutput, StageRunner, as_bytes, blaming
from framework.transforms import MixingTransform

Targets = Callable[[Example], dict[str, Tensor]]
_STATEFUL_RANDOM_OPS = (
    "RandomUniform",
    "RandomStandardNormal",
    "TruncatedNormal",
    "RandomShuffle",
    "RandomGamma",
    "RandomPoisson",
    "Multinomial",
    "SampleDistorted",
    "RngReadAndSkip",
    "AssignVariableOp",
)


class Pipeline:
    """Examples through a chain of stages."""

    def __init__(
        self,
        reader: Reader,
        stages: Sequence[Stage],
        seed: int = 0,
        sampler: Sampler | None = None,
        round_pixels: bool = False,
    ) -> None:
        self.index, self.fields, self.stages, self._reader = reader.index, reader.fields, stages, reader
        round_after = rounding_place(self.index, stages) if round_pixels else None
        self.runner = StageRunner(reader, stages, seed, sampler.any_record if sampler else None, round_after)
        self._last_range = stages[-1].range if stages else self.index.range
        self._record_slots = 1
        for stage in stages:
            if isinstance(stage.transform, MixingTransform):
                self._record_slots *= 1 + stage.transform.partners

    def trace(
        self, record: int, position: int = 0, targets: Targets | None = None
    ) -> tuple[list[StageOutput], StageError | None]:
        """The example after each stage, eagerly, as far as it got. With `targets`, their failure is a stage's too."""
        outputs: list[StageOutput] = []
        runner = dataclasses.replace(self.runner, watch=outputs.append)
        try:
            with tf.device("CPU"):
                example, provenance = runner.run(tf.constant(record), tf.constant(position, tf.int64))
                if targets:
                    with blaming(TARGETS, provenance.records):
                        _refuse_non_finite(targets(_as_the_model_takes_it(example, (None, None))))
        except StageError as error:
            return outputs, error
        return outputs, None

    def example(self, batch: Batch, slot: int) -> Example:
        """One slot, in NumPy."""
        ends = np.cumsum([spec.channels for spec in self.index.fields if spec.role == "input"])
        labels = {key: values for field in self.fields for key, values in field.unpack(batch.by_name, slot).items()}
        unlabelled = self.index.example(np.split(batch["image"][slot], ends[:-1], -1))
        return unlabelled.replace(range=self._last_range, fields=self.fields, labels=labels)

    def arrays(self, batch: Batch) -> dict[str, np.ndarray]:
        """For an `.npz` file."""
        arrays = {"image": batch["image"], "weight": batch.weight, "records": batch["records"][:, 0]}
        if batch["records"].shape[1] > 1:
            arrays["mixed_records"] = batch["records"][:, 1:]
        return arrays | {key: values for field in self.fields for key, values in field.arrays(batch.by_name).items()}

    def _with_stats(self, batches: Any) -> Any:
        return _mapped(batches, lambda batch: add_batch_stats(batch, self._last_range, self.fields))

    def _examples(
        self,
        stream: Any,
        size: Size | None,
        targets: Targets | None,
        quarantine: Collection[int] = (),
        compact: bool = False,
    ) -> Any:
        runner, quarantined, cut = self.runner, sorted(quarantine), self.runner.round_after
        if quarantined:
            # A quarantined record may be unreadable, so a valid one is read in its place and then blanked.
            stand_in = int(np.setdiff1d(np.flatnonzero(self.index.kept & self.index.readable), quarantined)[0])
            runner = dataclasses.replace(
                runner, read=lambda record: self.runner.read(tf.where(_among(record, quarantined), stand_in, record))
            )

        def make(position: Tensor, record: Tensor, *pixels: Tensor) -> dict[str, Any]:
            if pixels:
                example, provenance = runner.run_from(self._reader.labelled(record, pixels), record, position, cut)
            else:
                example, provenance = runner.run(record, position, cut)
            blank = _among(provenance.records, quarantined)
            packed = {"weight": 1 - tf.cast(blank, tf.float32)}
            if cut is not None:
                example = as_bytes(example)
                sent = compact_pixels(example, runner.draws(self.stages[cut:], position), size)
                packed["hash"] = origin_hash(sent, self._last_range) * tf.cast(~blank, tf.uint8)
                packed |= sent if compact else {}
                if compact and not targets:
                    example, provenance = runner.run_on_labels(example, provenance, position, cut)
                else:
                    example, provenance = runner.run_on(example, provenance, position, slice(cut, None))
                example = example.as_float()
            if quarantined:
                example = example.with_tensors(tf.cond(blank, lambda: _blanked(example).tensors(), example.tensors))
                provenance = provenance._replace(is_valid=provenance.is_valid | blank)
            example = _as_the_model_takes_it(example, size or (None, None))
            packed |= pack(example, provenance, self._record_slots) | ({} if compact else {"image": example.image})
            if targets:
                with blaming(TARGETS, ()):
                    packed["targets"] = targets(example)
            return packed

        try:
            return _mapped(stream, make)
        except StageError as error:
            if error.stage == READ:
                raise
            raise _cannot_be_built(config_path(error.stage), error) from None


class TrainingPipeline(Pipeline):
    def __init__(
        self,
        reader: Reader,
        stages: Sequence[Stage],
        seed: int,
        sampler: Sampler,
        size: Size,
        batch_size: int,
        round_pixels: bool = False,
    ) -> None:
        super().__init__(reader, stages, seed, sampler, round_pixels)
        self.sampler, self.size, self.batch_size = sampler, size, batch_size

    def positions(self, step: int) -> range:
        return range((step - 1) * self.batch_size, step * self.batch_size)

    def batches(
        self,
        first_step: int = 1,
        targets: Targets | None = None,
        quarantine: Collection[int] = (),
        share: tuple[int, int] = (0, 1),
    ) -> Any:
        """An endless dataset of the batches from a step on. Slots that hold a quarantined record are blank.

        `share` picks one of so many equal parts of each batch, and nothing else is read.
        """
        return self._with_stats(self._batched(first_step, targets, quarantine, share, compact=False))

    def expansion(self, batch_targets: BatchTargets | None) -> Expansion | None:
        """What finishes `compact_batches`. None if this chain has none."""
        cut = self.runner.round_after
        return None if cut is None else Expansion(self.index, self.stages[cut:], batch_targets)

    def compact_batches(
        self, first_step: int, targets: Targets | None, quarantine: Collection[int], share: tuple[int, int]
    ) -> Any:
        """The same batches, as they travel to a device. Without `targets`, they hold the labels to make those from."""

        def finished(batch: dict[str, Any]) -> dict[str, Any]:
            labels = {} if targets else {"labels": padded_labels(batch, self.fields, len(self.index.classes.names))}
            return add_batch_stats(batch, self._last_range, self.fields) | labels

        return _mapped(self._batched(first_step, targets, quarantine, share, compact=True), finished)

    def _batched(
        self,
        first_step: int,
        targets: Targets | None,
        quarantine: Collection[int],
        share: tuple[int, int],
        compact: bool,
    ) -> Any:
        stream, (part, parts) = self.sampler.stream(self.positions(first_step).start), share
        size = self.batch_size // parts
        if parts > 1:
            stream = stream.batch(size).shard(parts, part).unbatch()
        if (together := self._reader.pixels_together) and not quarantine:
            stream = _mapped(stream.batch(size), lambda at, records: (at, records, *together(records))).unbatch()
        return self._examples(stream, self.size, targets, quarantine, compact).batch(size, drop_remainder=True)

    def batch(self, step: int, targets: Targets | None = None, quarantine: Collection[int] = ()) -> Batch:
        return Batch(next(iter(self.batches(step, targets, quarantine))))

    def refuse_stateful_stages(self) -> None:
        """Draws from a global generator would make batches unrepeatable, and no incident could be replayed."""
        for place, stage in enumerate(self.stages):
            if not stage.is_guarded:
                continue
            run = tf.function(
                lambda record, place=place: self.runner.run(record, 0, place + 1)[1].is_valid, autograph=False
            )
            try:
                graph = run.get_concrete_function(tf.TensorSpec([], tf.int32)).graph.as_graph_def()
            except StageError as error:
                if "seed" not in str(error):  # with op determinism on, an unseeded random op refuses to be built
                    raise _cannot_be_built(stage.path, error) from None
            else:
                nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
                if not any(node.op.startswith(_STATEFUL_RANDOM_OPS) for node in nodes):
                    continue
            raise ConfigError(
                f"{stage.path} uses a stateful random op, so its batches could not be repeated.",
                "Use the stateless form with the stage's key, as in tf.random.stateless_uniform([], key).",
            )


class EvaluationPipeline(Pipeline):
    def batches(
        self, records: np.ndarray | Callable[[], np.ndarray], batch_size: int, targets: Targets | None = None
    ) -> Any:
        """Each record once. Frames of one size share batches, so no record is padded for the sake of another.

        If the stages give all frames one size, `records` may be a function, which is asked as each pass starts.
        """
        size, lengths = self.stages[-1].size, []
        if not (size or callable(records)):
            alike: dict[bytes, list[int]] = {}  # grouped by size, or rare sizes would wait in memory to fill a batch
            for record in records.tolist():
                alike.setdefault(self.index.shapes[record].tobytes(), []).append(record)
            records = np.array([record for group in alike.values() for record in group], np.int32)
            lengths = [min(batch_size, left) for group in alike.values() for left in range(len(group), 0, -batch_size)]
        stream = _asked_anew(records) if callable(records) else _unpositioned(records)
        examples = self._examples(stream, size, targets)
        batches = examples.batch(1).rebatch(lengths) if lengths else examples.batch(batch_size)
        return self._with_stats(batches).prefetch(2)


def _unpositioned(records: Tensor) -> Any:
    """A stream of (position, record), all at position 0."""
    return tf.data.Dataset.from_tensor_slices((tf.zeros_like(records, tf.int64), records))


def _asked_anew(records: Callable[[], np.ndarray]) -> Any:
    def stream(start: Tensor) -> Any:
        # A stateful op would make every map of a deterministic dataset serial.
        chosen = tf.numpy_function(lambda _: records(), [start], tf.int32, stateful=False)
        return _unpositioned(tf.ensure_shape(chosen, [None]))

    return tf.data.Dataset.range(1).flat_map(tf.autograph.experimental.do_not_convert(stream))


def _mapped(dataset: Any, function: Callable[..., Any]) -> Any:
    return dataset.map(tf.autograph.experimental.do_not_convert(function), tf.data.AUTOTUNE, deterministic=True)


def _cannot_be_built(path: str, error: StageError) -> ConfigError:
    return ConfigError(f"{path} cannot be built: {error}", "Correct the stage's code or settings.")


def _among(records: Tensor, quarantined: list[int]) -> Tensor:
    return tf.reduce_any(tf.reshape(records, [-1, 1]) == quarantined) if quarantined else tf.constant(False)


def _as_the_model_takes_it(example: Example, size: KnownSize) -> Example:
    example = example.replace(images={"image": tf.ensure_shape(tf.cast(example.image, tf.float32), [*size, None])})
    for field in example.fields:
        example = field.with_size(example, size)
    return example


def _refuse_non_finite(targets: dict[str, Tensor]) -> None:
    for name, values in targets.items():
        if not all(np.isfinite(part).all() for part in tf.nest.flatten(values)):
            raise ValueError(f"the target `{name}` is not finite")


def _blanked(example: Example) -> Example:
    level = middle(example.range)  # 0 may be out of range
    example = example.map_images(lambda image: tf.zeros_like(image) + tf.cast(level, image.dtype))
    for field in example.fields:
        example = field.blank(example)
    return example
