"""Stages that keep a part of the frame."""

import dataclasses
import math
from typing import Annotated

from pydantic import Field

from framework.core.capabilities import Capability, declares
from framework.core.coordinates import corners, real, swapped, whole
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Count, Fraction, NonNegative, PositiveInterval, SettingError, Size, Whole
from framework.fields.lookup import regions_of
from framework.transforms.base import Params, Transform, subkey, uniform
from framework.transforms.geometry import anywhere, ignoring_cut, window


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class CropNearBox(Transform):
    """A crop at native resolution that holds a box, so that small objects keep every pixel."""

    size: Size
    """Height and width."""
    background: Fraction = 0.2
    """The share of crops that are taken from anywhere. Frames without boxes are always cropped so."""
    class_weights: tuple[NonNegative, ...] = ()
    """How strongly a box of each class draws the crop. Equal when empty."""
    min_visible: Fraction = 0.3
    """A box with less of its area left is dropped."""
    ignore_cut: bool = False
    """Small boxes that it cuts are ignored by the loss, rather than taught as objects."""

    geometric = keeps_dtype = True

    def size_after(self, arriving: Size | None) -> Size | None:
        return self.size

    def draw(self, key: Tensor) -> Params:
        return uniform(key, x=(0, 1), y=(0, 1), box=(0, 1), near=(0, 1))

    def apply(self, example: Example, params: Params) -> Example:
        extent = tf.constant(self.size[::-1])
        origin = anywhere(example.extent, extent, params)
        boxes, classes = regions_of(example)
        weights = self.class_weights or [1.0] * len(example.class_names)
        reach = tf.cumsum(tf.concat([[0.0], tf.gather([0.0, *weights], classes + 1)], 0))
        chosen = tf.reduce_sum(tf.cast(reach < params["box"] * reach[-1], tf.int32))
        box = tf.concat([tf.zeros([1, 4]), boxes], 0)[chosen]
        latest, earliest = box[:2], box[2:] - real(extent)
        near = whole(earliest + (latest - earliest) * tf.stack([params["x"], params["y"]]))
        slack = example.extent - extent
        near = tf.clip_by_value(near, tf.minimum(slack, 0), tf.maximum(slack, 0))
        origin = tf.where((chosen > 0) & (params["near"] >= self.background), near, origin)
        example = ignoring_cut(example, origin, extent) if self.ignore_cut else example
        return window(example, origin, extent, self.min_visible)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CropRule:
    min_covered: Fraction = 1.0
    """The crop must hold at least this much of some box."""
    aspect: PositiveInterval = (0.5, 2.0)
    """Its width over its height."""
    area: PositiveInterval = (0.1, 1.0)
    """Its share of the frame."""
    min_visible: Fraction = 0.3
    """A box with less of its area left is dropped."""

    def __post_init__(self) -> None:
        if self.area[1] > 1:
            raise SettingError("area is a share of the frame, so it is at most 1")

    def sample(self, example: Example, key: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The crop's origin and extent, and `min_visible`. The whole frame if no try meets the rule."""
        boxes = regions_of(example)[0] / corners(real(example.extent))
        boxes = tf.clip_by_value(tf.where(tf.math.is_finite(boxes), boxes, 0.0), 0.0, 1.0)
        begin, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([swapped(example.extent), [1]], 0),
            tf.gather(boxes, [1, 0, 3, 2], axis=1)[None],
            key,
            min_object_covered=tf.where(tf.size(boxes) > 0, self.min_covered, 0.0),
            aspect_ratio_range=self.aspect,
            area_range=self.area,
            use_image_if_no_bounding_boxes=True,
        )
        return swapped(begin), swapped(size), tf.constant(self.min_visible, tf.float32)


@declares(Capability.VALID_OUTPUT, Capability.SCALE_INVARIANT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomCrop(Transform, CropRule):
    """A crop of random size and shape."""

    aspect: PositiveInterval = (0.75, 1.33)

    geometric = keeps_dtype = True

    def __post_init__(self) -> None:
        CropRule.__post_init__(self)

    @property
    def magnification(self) -> float:
        return _magnification(self)

    def draw(self, key: Tensor) -> Params:
        return {"key": key}

    def apply(self, example: Example, params: Params) -> Example:
        return window(example, *self.sample(example, params["key"]))


@declares(Capability.VALID_OUTPUT, Capability.SCALE_INVARIANT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class SsdCrop(Transform):
    """The SSD paper's crop: one of several rules, picked at random."""

    probability: Fraction = 0.85
    rules: Annotated[tuple[CropRule, ...], Field(min_length=1)] = tuple(
        CropRule(min_covered=overlap, min_visible=overlap) for overlap in (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    )
    """Each has `RandomCrop`'s settings. The default seven demand overlaps from 0 to 1."""

    geometric = keeps_dtype = True

    @property
    def magnification(self) -> float:
        return max(map(_magnification, self.rules))

    def draw(self, key: Tensor) -> Params:
        return {"rule": tf.cast(uniform(key, rule=(0, len(self.rules)))["rule"], tf.int32), "key": subkey(key)}

    def apply(self, example: Example, params: Params) -> Example:
        branches = [lambda rule=rule: rule.sample(example, params["key"]) for rule in self.rules]
        return window(example, *tf.switch_case(tf.minimum(params["rule"], len(branches) - 1), branches))


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class SquareCrop(Transform):
    """A square whose side is one of a few multiples of the frame's longer side, padded where it overhangs."""

    scale: PositiveInterval = (0.6, 1.3)
    """The least and greatest multiple."""
    steps: Count = 8
    """How many multiples there are."""
    border: Whole = 128
    """The square's centre keeps this many pixels from the edges, where the frame allows."""

    geometric = keeps_dtype = True

    def draw(self, key: Tensor) -> Params:
        params = uniform(key, x=(0, 1), y=(0, 1), step=(0, self.steps))
        step = tf.minimum(tf.floor(params.pop("step")), self.steps - 1)
        return {**params, "scale": self.scale[0] + (self.scale[1] - self.scale[0]) * step / max(self.steps - 1, 1)}

    def apply(self, example: Example, params: Params) -> Example:
        frame = real(example.extent)
        side = tf.maximum(tf.reduce_max(frame) * params["scale"], 1.0)
        border = tf.minimum(float(self.border), frame / 2)
        centre = border + (frame - 2 * border) * tf.stack([params["x"], params["y"]])
        return window(example, whole(centre - side / 2), whole(tf.stack([side, side])), 0.3)


def _magnification(rule: CropRule) -> float:
    return math.sqrt(max(rule.aspect[1], 1 / rule.aspect[0]) / rule.area[0])
