"""From a record's number to an example: its pixels, with its labels attached once and for all."""

from collections.abc import Callable, Sequence

import numpy as np

from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Size
from framework.index.dataset import DatasetIndex
from framework.index.loading import BAD_MASK_VALUE
from framework.pipeline.decoding import Decoder
from framework.transforms.geometry import resize, swapped


def common_size(index: DatasetIndex) -> Size | None:
    """The height and width of every example as it is read, if they all agree."""
    sizes = example_sizes(index)[index.kept & index.readable]
    return (int(sizes[0, 0]), int(sizes[0, 1])) if len(sizes) and (sizes == sizes[0]).all() else None


def example_sizes(index: DatasetIndex) -> np.ndarray:
    if index.contents.task != "regression":
        return index.sizes
    return np.where((index.shapes[:, -1] >= index.sizes).all(1, keepdims=True), index.shapes[:, -1], index.sizes)


class Reader:
    def __init__(self, index: DatasetIndex, pixels: Callable[[Tensor], list[Tensor]], clip: bool = False) -> None:
        """With `clip`, the user has accepted pixels beyond the declared range, and they are cut to it."""
        self.index, self._pixels, self._clip = index, pixels, clip
        self.pixels_together = pixels.together if isinstance(pixels, Decoder) and pixels.reads_together else None
        kept = index.box_kept
        self._boxes = tf.constant(index.boxes[kept])
        self._classes = tf.constant(np.where(index.catalog.crowds, IGNORE, index.box_classes)[kept])
        self._box_starts = tf.constant(np.searchsorted(index.box_records[kept], np.arange(len(index) + 1)), tf.int32)
        self._labels = tf.constant(index.labels)
        self._aligned = bool((index.shapes == index.shapes[:, :1]).all())

    def __call__(self, record: Tensor) -> Example:
        return self.labelled(record, self._pixels(record))

    def labelled(self, record: Tensor, arrays: Sequence[Tensor]) -> Example:
        index = self.index
        example = index.example(arrays)
        if self._clip:
            example = example.as_float().map_images(self._clipped)
        match index.contents.task:
            case "detection":
                first, last = tf.unstack(tf.gather(self._box_starts, tf.stack([record, record + 1])))
                return example.replace(boxes=self._boxes[first:last], classes=self._classes[first:last])
            case "classification":
                return example.replace(label=tf.one_hot(tf.gather(self._labels, record), len(index.classes.names)))
            case "segmentation":
                mask = arrays[-1] if self._aligned else tf.image.resize(arrays[-1], swapped(example.extent), "nearest")
                return example.replace(mask=self._mask_classes(mask))
        return self._with_target(example, tf.cast(arrays[-1], tf.float32))

    def _clipped(self, image: Tensor) -> Tensor:
        return tf.where(tf.math.is_finite(image), tf.clip_by_value(image, *self.index.range), image)

    def _mask_classes(self, mask: Tensor) -> Tensor:
        """Values that are no class become IGNORE. The stand-in for NaN becomes less, which the guard looks for."""
        numbers = {BAD_MASK_VALUE: IGNORE - 1} | {value: number for number, value in enumerate(self.index.mask_values)}
        values = sorted(numbers)
        places = tf.searchsorted([values], tf.reshape(mask, [1, -1]), side="right")[0] - 1
        known = tf.gather(values, places) == tf.reshape(mask, [-1])
        classes = tf.where(known, tf.gather([numbers[value] for value in values], places), IGNORE)
        return tf.ensure_shape(tf.reshape(classes, tf.shape(mask)), [None, None, 1])

    def _with_target(self, example: Example, target: Tensor) -> Example:
        """A larger target enlarges the input. A smaller one is the input's middle, and the mask ignores the rest."""
        known = tf.zeros_like(target[..., :1], tf.int32)
        if not self._aligned:
            example = resize(example, tf.maximum(example.extent, swapped(tf.shape(target))))
            margin = swapped(example.extent) - tf.shape(target)[:2]
            padding = tf.concat([tf.stack([margin // 2, margin - margin // 2], 1), [[0, 0]]], 0)
            target = tf.ensure_shape(tf.pad(target, padding), target.shape)
            known = tf.ensure_shape(tf.pad(known, padding, constant_values=IGNORE), [None, None, 1])
        return example.replace(target=target, mask=known)
