"""A run's best weights as one function from pixels to predictions. It needs no data, and exports as it is."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from framework.core.coordinates import real, swapped, whole
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import span
from framework.core.schema import convert, decided
from framework.core.shrinking import shrunk_in_graph
from framework.engine.devices import Devices
from framework.engine.network import Network
from framework.index.image_specs import ImageSpec
from framework.models import Problem
from framework.pipeline.stage_runner import StageRunner
from framework.plan.plan import Plan
from framework.plan.resolved import evaluation_stages
from framework.runs.checkpoints import Checkpoint


class Inference:
    def __init__(self, plan: Plan, best: Checkpoint) -> None:
        notes = best.notes
        self.problem: Problem = convert(Problem, notes["problem"], "the checkpoint's problem")
        self.inputs = [ImageSpec(**field) for field in notes["inputs"]]
        self.class_ids: list[int] = notes["class_ids"]
        self.frame = notes["frame"][0], notes["frame"][1]  # the usual height and width of the training files
        self.scores = notes.get("metrics", {})  # on the validation split
        self.plan, self.enlargement = plan, notes["enlargement"]
        self.task = dataclasses.replace(plan.task, problem=self.problem, model=plan.model)
        runtime = dataclasses.replace(plan.runtime, strategy="single", precision="float32")
        self._network = Network(self.task, plan.seed, Devices.start(runtime))
        self.predictions = self.task.predictions
        self._state = tf.nest.map_structure(np.asarray, self._network.state_from(best.arrays))

    def __call__(self, images: list[Tensor]) -> dict[str, Tensor]:
        """From each input's [height, width, channels] in the data's range, to predictions in those same pixels."""
        image, shown, extent = self._prepared(images)
        outputs = tf.nest.map_structure(lambda batch: batch[0], self._outputs(image[None]))
        return self._finished((outputs, image, shown, extent))

    def from_bytes(self, pictures: list[Tensor]) -> dict[str, Tensor]:
        """From uint8 RGB, whatever the channels and range that the model was trained on."""
        return self(self._in_range(pictures))

    def from_batch(self, pictures: list[Tensor]) -> dict[str, Tensor]:
        """As `from_bytes`, for any number of pictures. The network takes them all at once."""
        images, shown, extents = _for_each(self._prepared, self._in_range(pictures))
        return dict(_for_each(self._finished, (self._outputs(images), images, shown, extents)))

    def keras_model(self) -> Any:
        self._network.assign(self._state)
        return self._network.model

    def _in_range(self, pictures: list[Tensor]) -> list[Tensor]:
        bounds, images = decided(self.plan.data.range), []
        for field, picture in zip(self.inputs, pictures, strict=True):
            image = real(picture)
            if field.channels == 1:
                image = tf.round(tf.reduce_sum(image * [0.299, 0.587, 0.114], -1, keepdims=True))
            images.append(image * (span(bounds) / 255) + bounds[0])
        return images

    def _prepared(self, images: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The network's input, how much of it the picture fills, and the extent that predictions are to have."""
        example = Example(
            images={field.name: image for field, image in zip(self.inputs, images, strict=True)},
            range=decided(self.plan.data.range),
        )
        extent = example.extent
        if side := decided(self.plan.input.frame_side):
            example = example.map_images(lambda image: shrunk_in_graph(image, side))
        if self.enlargement != 1:
            extent = whole(real(extent) * self.enlargement)
            example = example.map_images(lambda image: tf.image.resize(image, swapped(extent)))
        prepared = StageRunner(lambda _: example, evaluation_stages(self.plan)).run(
            tf.constant(0), tf.constant(0, tf.int64)
        )[0]
        image = tf.ensure_shape(real(prepared.image), [*self._input_size(images[0]), self.problem.channels])
        return image, self._shown(real(example.extent)), real(extent)

    def _outputs(self, images: Tensor) -> Any:
        return self._network(tf.nest.map_structure(tf.constant, self._state), images, training=False)[0]

    def _finished(self, one: tuple[Any, Tensor, Tensor, Tensor]) -> dict[str, Tensor]:
        outputs, image, shown, extent = one
        return self.predictions.restore(self.task.predict(outputs, image), shown, extent)

    def _input_size(self, image: Tensor) -> Any:
        """Known ahead for a known image, which lets an export fold its anchors into constants."""
        framing, stride = self.plan.input, self.plan.model.stride
        if framing.fit != "crop":
            return self.problem.size
        if not image.shape[:2].is_fully_defined():
            return None, None
        sides = np.rint(np.float32(image.shape[:2]) * np.float32(self.enlargement))
        sides = np.maximum(np.rint(sides * np.float32(framing.scale)), 1).astype(int)
        return (-(-sides // stride) * stride).tolist()

    def _shown(self, frame: Tensor) -> Tensor:
        """The width and height that the picture fills of the model's input."""
        framing, size = self.plan.input, real(tf.constant(self.problem.size[::-1]))
        if framing.fit == "resize":
            return size
        factor = framing.scale if framing.fit == "crop" else tf.reduce_min(size / frame)
        return tf.maximum(tf.round(frame * factor), 1)


def _for_each(function: Callable[[Any], Any], batches: Any) -> Any:
    specs = tf.nest.map_structure(lambda batch: tf.TensorSpec(batch.shape[1:], batch.dtype), batches)
    results = tf.function(function, autograph=False).get_concrete_function(specs).structured_outputs
    signature = tf.nest.map_structure(lambda result: tf.TensorSpec(result.shape, result.dtype), results)
    return tf.map_fn(
        tf.autograph.experimental.do_not_convert(lambda one: function(one)), batches, fn_output_signature=signature
    )
