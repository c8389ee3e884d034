"""Labels with a value for each pixel."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from PIL import Image

from framework.core.coordinates import swapped
from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import show, with_slack
from framework.fields.base import Field, KnownSize, Loader, Mix, Move, Rule, renumbered, unknown_classes
from framework.fields.painting import colour_of, to_picture
from framework.index.dataset import DatasetIndex
from framework.io.images import in_strips
from framework.io.masks import BAD_MASK_VALUE

_NOT_A_NUMBER = IGNORE - 1  # what a NaN in a stored mask becomes


@dataclasses.dataclass(frozen=True)
class Plane(Field):
    """[height, width, channels], of the image's size. An int32 plane is resampled by nearest neighbour."""

    mixings = ("tile",)
    spatial = True
    fillers: ClassVar[dict[str, float]]  # by key: the value where there is no picture

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.fillers)

    def warp(self, example: Example, move: Move) -> Example:
        return example.replace(
            **{key: move.plane(plane, self.fillers[key]) for key, plane in self.own(example).items()}
        )

    def mix(self, example: Example, mix: Mix) -> Example:
        if mix.join is None:
            return example
        return example.replace(**{key: mix.join([part.labels[key] for part in mix.parts]) for key in self.own(example)})

    def rules(self, example: Example) -> Iterator[Rule]:
        for key, plane in self.own(example).items():
            size = tf.shape(plane)[:2]
            differs = tf.reduce_any(size != swapped(example.extent))
            yield Rule(f"the size of the {key}", size, differs, "which is not the image's")
        yield from super().rules(example)

    def with_size(self, example: Example, size: KnownSize) -> Example:
        return example.replace(
            **{key: tf.ensure_shape(plane, [*size, None]) for key, plane in self.own(example).items()}
        )


@dataclasses.dataclass(frozen=True)
class Mask(Plane):
    """`mask` is [height, width, 1] int32: each pixel's class, or -1 for one that is neither taught nor scored."""

    name = "mask"
    fillers: ClassVar[dict[str, float]] = {"mask": IGNORE}

    def loader(self, index: DatasetIndex) -> Loader:
        aligned = _aligned(index)
        numbers = {BAD_MASK_VALUE: _NOT_A_NUMBER} | index.mask_classes
        values = sorted(numbers)

        def load(example: Example, _record: Tensor, images: Sequence[Tensor]) -> Example:
            mask = images[-1] if aligned else tf.image.resize(images[-1], swapped(example.extent), "nearest")
            places = tf.searchsorted([values], tf.reshape(mask, [1, -1]), side="right")[0] - 1
            known = tf.gather(values, places) == tf.reshape(mask, [-1])
            classes = tf.where(known, tf.gather([numbers[value] for value in values], places), IGNORE)
            return example.replace(mask=tf.ensure_shape(tf.reshape(classes, tf.shape(mask)), [None, None, 1]))

        return load

    def renumber(self, example: Example, order: list[int]) -> Example:
        return example.replace(mask=renumbered(example.mask, order))

    def class_counts(self, example: Example) -> Tensor:
        classes = len(example.class_names)  # one-hot would take that many times the mask's memory
        bins = tf.histogram_fixed_width(example.mask, [-1, classes + 1], classes + 2)  # the outer two take the rest
        return tf.cast(bins[1:-1], tf.float32)

    def rules(self, example: Example) -> Iterator[Rule]:
        yield from super().rules(example)
        yield unknown_classes("mask", example)
        unread = tf.equal(example.mask, _NOT_A_NUMBER)
        yield Rule("mask", tf.where(unread, np.nan, 0.0), unread, as_read=True)

    def panel(self, example: Example) -> Image.Image:
        names = example.class_names
        colours = ["#9ca3af", "#111827", *(colour_of(number, names) for number in range(1, len(names)))]
        table = np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)

        def painted(strip: np.ndarray) -> np.ndarray:
            return table.take(strip[..., 0].astype(int) + 1, 0, mode="clip")

        return Image.fromarray(in_strips(painted, np.asarray(example.mask), 3, "uint8"))


@dataclasses.dataclass(frozen=True)
class ImageTarget(Plane):
    """`target` is a float32 picture that no pixel stage touches. `mask` is 0 where it is known, and -1 elsewhere."""

    name = "target"
    fillers: ClassVar[dict[str, float]] = {"mask": IGNORE, "target": 0.0}

    def loader(self, index: DatasetIndex) -> Loader:
        aligned = _aligned(index)

        def load(example: Example, _record: Tensor, images: Sequence[Tensor]) -> Example:
            target = tf.cast(images[-1], tf.float32)
            known = tf.zeros_like(target[..., :1], tf.int32)
            if not aligned:
                # A larger target enlarges the input. A smaller one is the input's middle, and the rest is unknown.
                size = tf.maximum(swapped(example.extent), tf.shape(target)[:2])
                example = example.map_images(lambda image: tf.image.resize(image, size))
                margin = size - tf.shape(target)[:2]
                padding = tf.concat([tf.stack([margin // 2, margin - margin // 2], 1), [[0, 0]]], 0)
                target = tf.ensure_shape(tf.pad(target, padding), target.shape)
                known = tf.ensure_shape(tf.pad(known, padding, constant_values=IGNORE), [None, None, 1])
            return example.replace(target=target, mask=known)

        return load

    def rules(self, example: Example) -> Iterator[Rule]:
        yield from super().rules(example)
        target, (low, high) = tf.convert_to_tensor(example.target), with_slack(example.target_range)
        outside = ((target < low) | (target > high)) & (target != self.fillers["target"])
        yield Rule("target", target, outside, f"outside the targets' range {show(example.target_range)}")

    def panel(self, example: Example) -> Image.Image:
        return to_picture(example.target, example.target_range)


def _aligned(index: DatasetIndex) -> bool:
    return bool((index.shapes == index.shapes[:, :1]).all())
