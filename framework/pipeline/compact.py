"""Batches that travel to the device as bytes, a few draws and bare labels, and become the step's input there.

That is a fifth of the traffic, and it spares the host the work that a device does best: the last colour stages, the
conversion to the model's range, and the targets.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import BYTE, Range, middle
from framework.fields import Field
from framework.index.dataset import DatasetIndex
from framework.pipeline.batch import pixel_stats
from framework.pipeline.chain import Stage
from framework.transforms.colour import ColourStep, ColourTransform, composed

BatchTargets = Callable[[Example], dict[str, Tensor]]  # of an example whose tensors have a leading batch axis
SENT = ("levels", "draws", "weight", "labels", "targets")  # it has one of the last two


def rounding_place(index: DatasetIndex, stages: Sequence[Stage]) -> int | None:
    """How many stages come before the closing colour stages, if 8-bit pixels can be rounded to bytes there.

    They never are after a user's stage: its values may matter below one level, and a cast would hide its NaN.
    """
    if any(index.fields[slot].dtype != "uint8" for slot in index.slots("input")):
        return None
    others = [place for place, stage in enumerate(stages) if not isinstance(stage.transform, ColourTransform)]
    place = others[-1] + 1 if others else 0
    in_bytes = (stages[place - 1].range if place else index.range) == BYTE
    return place if in_bytes and all(stage.is_ours for stage in stages) else None


def packed_draws(steps: Sequence[ColourStep]) -> Tensor:
    """One vector: for each stage whether it is on, and then its parameters."""
    parts = [(1.0 if is_on is None else tf.cast(is_on, tf.float32), *params.values()) for _, params, is_on in steps]
    return tf.stack([value for part in parts for value in part]) if steps else tf.zeros([0])


def origin_hash(levels: Tensor, draws: Tensor, bounds: Range) -> Tensor:
    """Of what an image is made from, and so the same on whichever device it is made."""
    recipe = tf.concat([draws, tf.constant(bounds, tf.float32)], 0)
    return tf.reshape(tf.concat([tf.fingerprint(part[None]) for part in (levels, recipe)], 1), [-1])


def padded_labels(batch: Mapping[str, Tensor], fields: Sequence[Field], classes: int) -> dict[str, Tensor]:
    """Lists of objects are padded with -1 to the batch's longest. Classes take no more bits than they need."""
    labels = {key: values for field in fields for key, values in field.batched(batch).items()}
    dense = {key: own.to_tensor(-1) if isinstance(own, tf.RaggedTensor) else own for key, own in labels.items()}
    narrow = tf.int8 if classes <= tf.int8.max else tf.int32
    return {key: tf.cast(own, narrow) if own.dtype == tf.int32 else own for key, own in dense.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Expansion:
    """From the `SENT` rows of a compact batch to its `image`, `targets` and `pixels`. It never mixes examples."""

    index: DatasetIndex
    stages: Sequence[Stage]  # the closing colour stages
    batch_targets: BatchTargets | None

    def __call__(self, sent: Mapping[str, Any]) -> dict[str, Any]:
        channels = [self.index.fields[slot].channels for slot in self.index.slots("input")]
        images = tf.split(tf.cast(sent["levels"], tf.float32), channels, -1)
        bounds = self.stages[-1].range if self.stages else BYTE
        image = tf.concat([tf.clip_by_value(self._coloured(own, sent["draws"]), *bounds) for own in images], -1)
        image = tf.where(sent["weight"][:, None, None, None] > 0, image, middle(bounds))
        if self.batch_targets:
            labels = {
                key: tf.cast(own, tf.int32) if own.dtype.is_integer else own for key, own in sent["labels"].items()
            }
            targets = self.batch_targets(Example(images={"image": image}, range=bounds, labels=labels))
        else:
            targets = sent["targets"]
        return {"image": image, "targets": targets, "pixels": pixel_stats(image)}

    def _coloured(self, images: Tensor, draws: Tensor) -> Tensor:
        if not self.stages:
            return images
        channels = images.shape[-1]
        compose = tf.autograph.experimental.do_not_convert(lambda own: composed(self._steps(own[0]), channels, own[1]))
        matrices, offsets = tf.vectorized_map(compose, (draws, tf.reduce_mean(images, [1, 2])))
        # A sum and not a matrix product, which a GPU may compute with ten bits of precision.
        terms = [images[..., channel, None] * matrices[:, None, None, channel] for channel in range(channels)]
        return tf.add_n(terms) + offsets[:, None, None]

    def _steps(self, draws: Tensor) -> list[ColourStep]:
        values, steps = iter(tf.unstack(draws)), list[Any]()
        for stage in self.stages:
            is_on, names = next(values) > 0, stage.transform.draw(tf.zeros([2], tf.int64))
            steps.append((stage.transform, {name: next(values) for name in names}, is_on))
        return steps
