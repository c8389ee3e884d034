"""From a record's number to an example: its pixels, with its labels attached once and for all."""

from collections.abc import Callable, Sequence

import numpy as np

from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Size
from framework.pipeline.decoding import Decoder
from framework.survey.loading import BAD_MASK_VALUE
from framework.survey.survey import Survey
from framework.transforms.geometry import resize, swapped


def common_size(survey: Survey) -> Size | None:
    """The height and width of every example as it is read, if they all agree."""
    sizes = example_sizes(survey)[survey.kept & survey.readable]
    return (int(sizes[0, 0]), int(sizes[0, 1])) if len(sizes) and (sizes == sizes[0]).all() else None


def example_sizes(survey: Survey) -> np.ndarray:
    if survey.contents.task != "regression":
        return survey.sizes
    return np.where((survey.shapes[:, -1] >= survey.sizes).all(1, keepdims=True), survey.shapes[:, -1], survey.sizes)


class Reader:
    def __init__(self, survey: Survey, pixels: Callable[[Tensor], list[Tensor]], clip: bool = False) -> None:
        """With `clip`, the user has accepted pixels beyond the declared range, and they are cut to it."""
        self.survey, self._pixels, self._clip = survey, pixels, clip
        self.pixels_together = pixels.together if isinstance(pixels, Decoder) and pixels.reads_together else None
        kept = survey.box_kept
        self._boxes = tf.constant(survey.boxes[kept])
        self._classes = tf.constant(np.where(survey.catalog.crowds, IGNORE, survey.box_classes)[kept])
        self._box_starts = tf.constant(np.searchsorted(survey.box_records[kept], np.arange(len(survey) + 1)), tf.int32)
        self._labels = tf.constant(survey.labels)
        self._aligned = bool((survey.shapes == survey.shapes[:, :1]).all())

    def __call__(self, record: Tensor) -> Example:
        return self.labelled(record, self._pixels(record))

    def labelled(self, record: Tensor, arrays: Sequence[Tensor]) -> Example:
        survey = self.survey
        example = survey.example(arrays)
        if self._clip:
            example = example.as_float().map_images(self._clipped)
        match survey.contents.task:
            case "detection":
                first, last = tf.unstack(tf.gather(self._box_starts, tf.stack([record, record + 1])))
                return example.replace(boxes=self._boxes[first:last], classes=self._classes[first:last])
            case "classification":
                return example.replace(label=tf.one_hot(tf.gather(self._labels, record), len(survey.classes.names)))
            case "segmentation":
                mask = arrays[-1] if self._aligned else tf.image.resize(arrays[-1], swapped(example.extent), "nearest")
                return example.replace(mask=self._mask_classes(mask))
        return self._with_target(example, tf.cast(arrays[-1], tf.float32))

    def _clipped(self, image: Tensor) -> Tensor:
        return tf.where(tf.math.is_finite(image), tf.clip_by_value(image, *self.survey.range), image)

    def _mask_classes(self, mask: Tensor) -> Tensor:
        """Values that are no class become IGNORE. The stand-in for NaN becomes less, which the guard looks for."""
        numbers = {BAD_MASK_VALUE: IGNORE - 1} | {value: number for number, value in enumerate(self.survey.mask_values)}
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
