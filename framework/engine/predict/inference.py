"""A run's best weights as one function from pixels to predictions. It needs no data, and exports as it is."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from framework.core.coordinates import real, swapped, whole
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import middle, span
from framework.core.schema import convert, decided
from framework.engine.devices.devices import Devices
from framework.engine.network.network import Network
from framework.engine.predict.tiling import Tiling, cut
from framework.io.shrinking import shrunk_in_graph
from framework.models import Problem
from framework.pipeline.chain import Stage
from framework.pipeline.framing import WholeFrame
from framework.pipeline.stage_runner import StageRunner
from framework.plan.levels import Levels
from framework.plan.plan import Plan
from framework.plan.resolved import evaluation_stages
from framework.plan.scale import Scale, at_scale, depends_on_scale
from framework.runs.checkpoints import Checkpoint
from framework.tasks.predictions import Axis, Tensors


class Framed(NamedTuple):
    images: list[Tensor]  # at the model's scale and padded, but still in the data's range
    shown: Tensor  # the width and height of the picture without padding
    extent: Tensor  # the width and height that predictions are to have


class Inference:
    def __init__(self, plan: Plan, best: Checkpoint, scale: Scale = None) -> None:
        self.notes = notes = best.notes
        self.scale, self.depends_on_scale = scale, depends_on_scale(plan, notes)
        self.plan = plan = at_scale(plan, notes, scale)
        self.problem: Problem = convert(Problem, notes["problem"], "the checkpoint's problem")
        self.levels = Levels.of_inputs(plan, notes)
        self.inputs = [levels.spec for levels in self.levels]
        self.class_ids: list[int] = notes["class_ids"]
        self.frame = notes["frame"][0], notes["frame"][1]  # the usual height and width of the training files
        self.scores = notes.get("metrics", {})  # on the validation split
        self.enlargement = notes["enlargement"]
        self.task = dataclasses.replace(plan.task, problem=self.problem, model=plan.model)
        runtime = dataclasses.replace(plan.runtime, strategy="single", precision="float32")
        devices = Devices.start(runtime)
        self.device, self._network = devices.names[0], Network(self.task, plan.seed, devices)
        self.predictions, self.tiling = self.task.predictions, Tiling.of(self.task, plan.input.fit)
        if plan.input.sides:  # a published model takes every image whole, at its own size
            self.tiling = None
        with tf.device(self.device):
            self._state = tf.nest.map_structure(np.asarray, self._network.state_from(best.arrays))
        first, *self._later_stages = evaluation_stages(plan)
        self._framing = self._padding_as_in_evaluation(first)

    def __call__(self, images: list[Tensor]) -> Tensors:
        """From each input's [height, width, channels] in the data's range, to predictions in those same pixels."""
        return {name: rows[0] for name, rows in self._batch([image[None] for image in images]).items()}

    def from_batch(self, pictures: list[Tensor]) -> Tensors:
        """From batches of uint8 RGB, whatever the channels and range that the model was trained on."""
        images = []
        for levels, picture in zip(self.levels, pictures, strict=True):
            image = real(picture)
            if levels.spec.channels == 1:
                image = tf.round(tf.reduce_sum(image * [0.299, 0.587, 0.114], -1, keepdims=True))
            images.append(image * (span(levels.byte_range) / 255) + levels.byte_range[0])
        return self._batch(images)

    def keras_model(self) -> Any:
        self._network.assign(self._state)
        return self._network.model

    def framed(self, images: list[Tensor]) -> Framed:
        size, example = self._input_size(images[0]), self._example(images)
        extent = example.extent
        if side := decided(self.plan.input.frame_side):
            example = example.map_images(lambda image: shrunk_in_graph(image, side))
        if self.levels[0].clips:
            example = example.map_images(lambda image: tf.clip_by_value(real(image), *example.range))
        if self.enlargement != 1:
            extent = self._enlarged(extent)
            example = example.map_images(lambda image: tf.image.resize(image, swapped(extent)))
        planes = _through([self._framing], example).images.values()
        framed = [tf.ensure_shape(image, [*size, image.shape[-1]]) for image in planes]
        return Framed(framed, real(self._shown(example.extent)), real(extent))

    def normalised(self, views: list[Tensor]) -> Tensor:
        """The network's input, from the framed images or one tile of them."""
        size = views[0].shape[:2] if self.plan.input.fit == "crop" else self.problem.size
        image = _through(self._later_stages, self._example(list(map(real, views)))).image
        return tf.ensure_shape(real(image), [*size, self.problem.channels])

    def outputs(self, images: Tensor) -> Any:
        """The weights are constants. With any others, oneDNN on AVX2 is a hundred times slower on a batch of one."""
        return self._network(tf.nest.map_structure(tf.constant, self._state), images, training=False)[0]

    def _batch(self, images: list[Tensor]) -> Tensors:
        """The network takes all the images, and all their tiles, at once."""
        framed = _for_each(self.framed, images)
        if grid := self._grid(framed.images[0]):
            found = self._in_tiles(framed.images, *grid)
        else:
            found = self._predicted(framed.images)
        return dict(_for_each(lambda one: self.predictions.restore(*one), (found, framed.shown, framed.extent)))

    def _predicted(self, views: list[Tensor]) -> Any:
        images = _for_each(self.normalised, views)
        return _for_each(lambda one: self.task.predict(*one), (self.outputs(images), images))

    def _in_tiles(self, frames: list[Tensor], down: Axis, across: Axis) -> Any:
        def flat(tiles: Tensor) -> Tensor:
            return tf.reshape(tiles, [-1, down.window, across.window, tiles.shape[-1]])

        def by_frame(rows: Tensor) -> Tensor:
            return tf.reshape(rows, [-1, down.tiles * across.tiles, *_shape(rows)[1:]])

        tiles = _for_each(lambda images: [cut(image, down, across) for image in images], frames)
        found = tf.nest.map_structure(by_frame, self._predicted(list(map(flat, tiles))))
        return _for_each(lambda one: self.predictions.join(one, down, across), found)

    def _grid(self, frames: Tensor) -> tuple[Axis, Axis] | None:
        """None where the frames are known to go whole."""
        if not self.tiling:
            return None
        if frames.shape[1:3].is_fully_defined() and max(frames.shape[1:3]) <= self.tiling.longest:
            return None
        _, height, width, _ = _shape(frames)
        return self.tiling.axis(height), self.tiling.axis(width)

    def _example(self, images: list[Tensor]) -> Example:
        named = {spec.name: image for spec, image in zip(self.inputs, images, strict=True)}
        return Example(images=named, range=decided(self.plan.data.range))

    def _padding_as_in_evaluation(self, stage: Stage) -> Stage:
        """There, integers that nothing has resampled are padded with an integer. Here they may come as floats."""
        frame, is_changed = stage.transform, self.enlargement != 1 or self.levels[0].clips
        if not isinstance(frame, WholeFrame) or frame.resizes or is_changed or self.inputs[0].dtype == "float32":
            return stage
        fill = math.floor(middle(decided(self.plan.data.range)))
        return dataclasses.replace(stage, transform=dataclasses.replace(frame, fill=fill))

    def _enlarged(self, extent: Tensor) -> Tensor:
        return whole(real(extent) * self.enlargement)

    def _input_size(self, image: Tensor) -> Any:
        """Known ahead for a known image, which lets an export fold its anchors into constants."""
        frame = self._framing.transform
        if not isinstance(frame, WholeFrame):
            return self.problem.size
        if not image.shape[:2].is_fully_defined():
            return None, None
        with tf.init_scope():
            extent = self._enlarged(tf.constant([image.shape[1], image.shape[0]]))
            return frame.padded(frame.shown(extent)).numpy().tolist()[::-1]

    def _shown(self, extent: Tensor) -> Tensor:
        frame, size = self._framing.transform, tf.constant(self.problem.size[::-1])
        if isinstance(frame, WholeFrame):
            return frame.shown(extent)
        if self.plan.input.fit == "resize":
            return size
        return tf.maximum(whole(real(extent) * tf.reduce_min(real(size) / real(extent))), 1)


def _through(stages: list[Stage], example: Example) -> Example:
    return StageRunner(lambda _: example, stages).run(tf.constant(0), tf.constant(0, tf.int64))[0]


def _shape(values: Tensor) -> list[Any]:
    """Plain numbers where they are known."""
    return [tf.shape(values)[axis] if known is None else known for axis, known in enumerate(values.shape)]


def _for_each(function: Callable[[Any], Any], batches: Any) -> Any:
    """A batch of known length needs no loop, which TFLite is poor at."""
    if (length := tf.nest.flatten(batches)[0].shape[0]) is not None:
        rows = zip(*(tf.unstack(batch, length) for batch in tf.nest.flatten(batches)), strict=True)
        each = [function(tf.nest.pack_sequence_as(batches, list(row))) for row in rows]
        return tf.nest.map_structure(lambda *values: tf.stack(values), *each)
    specs = tf.nest.map_structure(lambda batch: tf.TensorSpec(batch.shape[1:], batch.dtype), batches)
    results = tf.function(function, autograph=False).get_concrete_function(specs).structured_outputs
    signature = tf.nest.map_structure(lambda result: tf.TensorSpec(result.shape, result.dtype), results)
    return tf.map_fn(
        tf.autograph.experimental.do_not_convert(lambda one: function(one)), batches, fn_output_signature=signature
    )
