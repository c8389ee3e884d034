"""From a record's number to an example: its pixels, with its labels attached once and for all."""

from collections.abc import Callable, Sequence

import numpy as np

from framework.core.coordinates import corners, real
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Size
from framework.fields import Field, Move
from framework.index.dataset import DatasetIndex
from framework.io.shrinking import shrunk_sizes
from framework.pipeline.decoding import Decoder
from framework.transforms.geometry import warp


def common_size(index: DatasetIndex, side: int | None) -> Size | None:
    """The height and width of every example as it is read, if they all agree."""
    sizes = shrunk_sizes(example_sizes(index)[index.kept & index.readable], side)
    return (int(sizes[0, 0]), int(sizes[0, 1])) if len(sizes) and (sizes == sizes[0]).all() else None


def example_sizes(index: DatasetIndex) -> np.ndarray:
    """A target picture that is larger than its input enlarges it."""
    if index.fields[-1].role != "target":
        return index.sizes
    return np.where((index.shapes[:, -1] >= index.sizes).all(1, keepdims=True), index.shapes[:, -1], index.sizes)


class Reader:
    def __init__(
        self,
        index: DatasetIndex,
        pixels: Callable[[Tensor], list[Tensor]],
        fields: Sequence[Field],
        clip: bool = False,
        is_shrunk: bool = False,
    ) -> None:
        """With `clip`, the user has accepted pixels beyond the declared range, and they are cut to it."""
        self.index, self.fields, self._pixels, self._clip = index, tuple(fields), pixels, clip
        self.pixels_together = pixels.together if isinstance(pixels, Decoder) and pixels.reads_together else None
        self._loaders = [field.loader(index) for field in fields]
        self._extents = tf.constant(index.sizes[:, ::-1], tf.float32) if is_shrunk else None

    def __call__(self, record: Tensor) -> Example:
        return self.labelled(record, self._pixels(record))

    def labelled(self, record: Tensor, arrays: Sequence[Tensor]) -> Example:
        example = self.index.example(arrays).replace(fields=self.fields)
        if self._clip:
            example = example.as_float().map_images(self._clipped)
        for load in self._loaders:
            example = load(example, record, arrays)
        if self._extents is None:
            return example
        factors = real(example.extent) / tf.gather(self._extents, record)
        move = Move(
            plane=lambda plane, _: plane,
            points=lambda points: points * factors,
            corners=lambda boxes: boxes * corners(factors),  # an inverted box stays so
        )
        return warp(example, move)

    def _clipped(self, image: Tensor) -> Tensor:
        return tf.where(tf.math.is_finite(image), tf.clip_by_value(image, *self.index.range), image)
