"""Batches that travel to the device as bytes, a few draws and bare labels, and become the step's input there.

That is a fifth of the traffic, and it spares the host the work that a device does best: a crop's zoom, the last colour
stages, the conversion to the model's range, and the targets.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import BYTE, Range, middle
from framework.core.schema import Size
from framework.fields import Field
from framework.index.dataset import DatasetIndex
from framework.pipeline.batch import pixel_stats
from framework.pipeline.chain import Stage
from framework.transforms import Resize, Zoom
from framework.transforms.colour import ColourStep, ColourTransform, composed

BatchTargets = Callable[[Example], dict[str, Tensor]]  # of an example whose tensors have a leading batch axis
COMPACT = ("levels", "view", "draws", "labels")  # what the expansion uses up
SENT = (*COMPACT, "weight", "targets")  # a batch has labels or targets


def rounding_place(index: DatasetIndex, stages: Sequence[Stage]) -> int | None:
    """How many stages come before those that a device can do, if 8-bit pixels can be rounded to bytes there.

    They never are after a guarded stage: its values may matter below one level, and a cast would hide its NaN.
    """
    if any(index.fields[slot].dtype != "uint8" for slot in index.slots("input")):
        return None
    others = [place for place, stage in enumerate(stages) if not stage.is_colour_map]
    place = others[-1] + 1 if others else 0
    place -= 2 * _zooms_at_no_loss(stages[:place])
    in_bytes = (stages[place - 1].range if place else index.range) == BYTE
    return place if in_bytes and not any(stage.is_guarded for stage in stages) else None


def _zooms_at_no_loss(stages: Sequence[Stage]) -> bool:
    """Whether these end in a zoom and its resize, of a frame that is no more to send than the result."""
    if len(stages) < 3:
        return False
    before, zoom, resize = stages[-3:]
    plain = type(zoom.transform) is Zoom and zoom.chance == 1 and resize.name == "input.resize"
    return plain and type(resize.transform) is Resize and before.size == resize.size


def compact_pixels(example: Example, steps: Sequence[Any], size: Size | None) -> dict[str, Tensor]:
    """An example's bytes, and what the remaining stages drew, as `StageRunner.draws` gives it."""
    sent = {"levels": tf.ensure_shape(example.image, [*(size or (None, None)), None])}
    if steps and isinstance(zoom := steps[0][0], Zoom):
        sent["view"] = tf.cast(tf.stack(zoom.view(example.extent, steps[0][1])), tf.int64)
    colours = [(params, is_on) for transform, params, is_on in steps if isinstance(transform, ColourTransform)]
    parts = [(1.0 if is_on is None else tf.cast(is_on, tf.float32), *params.values()) for params, is_on in colours]
    return sent | {"draws": tf.stack([value for part in parts for value in part]) if parts else tf.zeros([0])}


def origin_hash(sent: Mapping[str, Tensor], bounds: Range) -> Tensor:
    """Of what an image is made from, and so the same on whichever device it is made."""
    view = tf.cast(tf.reshape(sent.get("view", []), [-1]), tf.float32)
    recipe = tf.concat([view, sent["draws"], tf.constant(bounds, tf.float32)], 0)
    return tf.reshape(tf.concat([tf.fingerprint(part[None]) for part in (sent["levels"], recipe)], 1), [-1])


def padded_labels(batch: Mapping[str, Tensor], fields: Sequence[Field], classes: int) -> dict[str, Tensor]:
    """Lists of objects are padded with -1 to the batch's longest. Classes take no more bits than they need."""
    labels = {key: values for field in fields for key, values in field.batched(batch).items()}
    dense = {
        key: tensor.to_tensor(-1) if isinstance(tensor, tf.RaggedTensor) else tensor for key, tensor in labels.items()
    }
    narrow = next(dtype for dtype in (tf.int8, tf.int16, tf.int64) if classes <= dtype.max)
    return {key: tf.cast(tensor, narrow) if tensor.dtype == tf.int32 else tensor for key, tensor in dense.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Expansion:
    """From the `SENT` rows of a compact batch to its `image`, `targets` and `pixels`. It never mixes examples.

    Its integers are int64, since a GPU leaves int32 to the host.
    """

    index: DatasetIndex
    stages: Sequence[Stage]  # those after the rounding
    batch_targets: BatchTargets | None

    def __call__(self, sent: Mapping[str, Any]) -> dict[str, Any]:
        channels = [self.index.fields[slot].channels for slot in self.index.slots("input")]
        levels = tf.cast(sent["levels"], tf.float32)
        images = tf.split(_zoomed(levels, sent["view"]) if "view" in sent else levels, channels, -1)
        bounds = self.stages[-1].range if self.stages else BYTE
        image = tf.concat([tf.clip_by_value(self._coloured(part, sent["draws"]), *bounds) for part in images], -1)
        image = tf.where(sent["weight"][:, None, None, None] > 0, image, middle(bounds))
        if self.batch_targets:
            labels = {
                key: tf.cast(tensor, tf.int64) if tensor.dtype.is_integer else tensor
                for key, tensor in sent["labels"].items()
            }
            targets = self.batch_targets(Example(images={"image": image}, range=bounds, labels=labels))
        else:
            targets = sent["targets"]
        return {"image": image, "targets": targets, "pixels": pixel_stats(image)}

    def _coloured(self, images: Tensor, draws: Tensor) -> Tensor:
        if not draws.shape[1]:
            return images
        channels = images.shape[-1]
        compose = tf.autograph.experimental.do_not_convert(lambda row: composed(self._steps(row[0]), channels, row[1]))
        matrices, offsets = tf.vectorized_map(compose, (draws, tf.reduce_mean(images, [1, 2])))
        # A sum and not a matrix product, which a GPU may compute with ten bits of precision.
        terms = [images[..., channel, None] * matrices[:, None, None, channel] for channel in range(channels)]
        return tf.add_n(terms) + offsets[:, None, None]

    def _steps(self, draws: Tensor) -> list[ColourStep]:
        values, steps = iter(tf.unstack(draws)), list[Any]()
        for stage in (stage for stage in self.stages if not stage.transform.geometric):
            is_on, names = next(values) > 0, stage.transform.draw(tf.zeros([2], tf.int64))
            steps.append((stage.transform, {name: next(values) for name in names}, is_on))
        return steps


def _zoomed(images: Tensor, views: Tensor) -> Tensor:
    """Each image's view, resized to the image's size as `tf.image.resize` would, and grey beyond its edges."""
    for axis in (2, 1):
        origin, extent = (views[:, part, 2 - axis, None] for part in range(2))
        length, shape = (
            images.shape[axis],
            [-1, *(images.shape[axis] if dimension == axis else 1 for dimension in (1, 2, 3))],
        )
        places = (tf.range(length, dtype=tf.float32) + 0.5) * (tf.cast(extent, tf.float32) / length) - 0.5
        neighbours = []
        for nearest in (tf.floor(places), tf.math.ceil(places)):
            lines = origin + tf.clip_by_value(tf.cast(nearest, tf.int64), 0, extent - 1)
            inside = tf.clip_by_value(lines, 0, length - 1)
            taken = tf.gather(images, inside, axis=axis, batch_dims=1)
            neighbours.append(tf.where(tf.reshape(lines == inside, shape), taken, float(int(middle(BYTE)))))
        images = neighbours[0] + (neighbours[1] - neighbours[0]) * tf.reshape(places - tf.floor(places), shape)
    return images
