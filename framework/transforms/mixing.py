"""Stages that combine several records."""

import dataclasses
from collections.abc import Sequence

from framework.core import boxes as box_math
from framework.core.capabilities import Capability, declares
from framework.core.coordinates import real, whole
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Auto, Fraction, Positive, PositiveInterval, Size
from framework.fields import Boxes, Mix, fields_of
from framework.transforms.base import MixingTransform, Params, subkey, uniform
from framework.transforms.degrade import rectangles
from framework.transforms.geometry import anywhere, resize, shift_labels, window


def _mixed(example: Example, images: dict[str, Tensor], mix: Mix) -> Example:
    example = example.replace(images=images)
    for field in fields_of(example):
        example = field.mix(example, mix)
    return example


@declares(Capability.VALID_OUTPUT, Capability.SCALE_INVARIANT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Mosaic(MixingTransform):
    """Fill the frame with parts of four records. A class label is shared by area."""

    probability: Fraction | Auto = 1.0  # type: ignore[assignment]
    """`auto` is 0.6 for whole images whose objects differ widely in size, and 0 otherwise."""
    scale: PositiveInterval = (1.0, 1.0)
    """How much larger the objects of each part become. Drawn evenly on a log scale."""
    stretch: Fraction = 0.0
    """How much the aspect ratio of each part may change."""
    min_visible: Fraction = 0.3
    """A box with less of its area left is dropped."""

    geometric = True
    partners = 3
    mixing = "tile"

    def size_after(self, arriving: Size | None) -> Size | None:
        return arriving

    @property
    def magnification(self) -> float:
        return max(self.scale[1] * (1 + self.stretch / 2), 1)

    def draw(self, key: Tensor) -> Params:
        draws = tf.random.stateless_uniform([5, 2], key)
        params = {"joint": 0.3 + 0.4 * draws[0], "places": draws[1:]}
        if self.scale != (1, 1) or self.stretch:
            size, aspect = tf.split(tf.random.stateless_uniform([4, 2], subkey(key)), 2, 1)
            low, high = self.scale
            params["scales"] = low * (high / low) ** size * (1 + (aspect - 0.5) * [self.stretch, -self.stretch])
        return params

    def mix(self, example: Example, others: Sequence[Example], params: Params) -> Example:
        frame = example.extent
        joint = whole(real(frame) * params["joint"])
        parts, shares = [], []
        for slot, source in enumerate([example, *(resize(other, frame) for other in others)]):
            far = tf.constant([slot % 2, slot // 2])
            extent = joint * (1 - far) + (frame - joint) * far
            parts.append(shift_labels(self._part(source, extent, params, slot), real(joint * far)))
            shares.append(tf.reduce_prod(real(extent) / real(frame)))

        def join(planes: list[Tensor]) -> Tensor:
            return tf.concat([tf.concat(planes[:2], 1), tf.concat(planes[2:], 1)], 0)

        images = {name: join([part.images[name] for part in parts]) for name in example.images}
        return _mixed(example, images, Mix(parts=parts, shares=shares, join=join))

    def _part(self, source: Example, extent: Tensor, params: Params, slot: int) -> Example:
        frame, place = source.extent, dict(zip("xy", tf.unstack(params["places"][slot]), strict=True))
        if "scales" not in params:
            return window(source, anywhere(frame, extent, place), extent, self.min_visible)
        view = real(extent) / params["scales"][slot]
        view /= tf.maximum(tf.reduce_max(view / real(frame)), 1.0)  # no part is padded
        view = tf.clip_by_value(whole(view), 1, frame)
        return resize(window(source, anywhere(frame, view, place), view, self.min_visible), extent)


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixup(MixingTransform):
    """Blend with another record. Class labels blend too, and the boxes of both are kept."""

    alpha: Positive = 8.0
    """The blend is drawn from Beta(alpha, alpha). Detection wants it near a half; 0.2 is usual for classes."""

    mixing = "blend"

    def draw(self, key: Tensor) -> Params:
        first, second = tf.unstack(tf.random.stateless_gamma([2], key, float(self.alpha), dtype=tf.float64))
        return {"share": real(tf.maximum(first, second) / (first + second))}

    def mix(self, example: Example, others: Sequence[Example], params: Params) -> Example:
        other, share = resize(others[0], example.extent), params["share"]
        images = {name: share * image + (1 - share) * other.images[name] for name, image in example.images.items()}
        return _mixed(example, images, Mix(parts=[example, other], shares=[share, 1 - share]))


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class CopyPaste(MixingTransform):
    """Paste another record's small objects at their own size, wherever they cover no box."""

    max_side: Positive = 48
    """Objects longer than this many pixels are not copied."""

    mixing = "paste"

    def draw(self, key: Tensor) -> Params:
        return uniform(key, x=(0, 1), y=(0, 1))

    def mix(self, example: Example, others: Sequence[Example], params: Params) -> Example:
        donor = others[0]
        donor = window(donor, anywhere(donor.extent, example.extent, params), example.extent, 0.999)
        sides = donor.boxes[:, 2:] - donor.boxes[:, :2]
        small = (tf.reduce_max(sides, 1) <= self.max_side) & (donor.classes >= 0)
        covered = tf.autograph.experimental.do_not_convert(
            lambda box: tf.reduce_sum(box_math.intersection(box, example.boxes))
        )
        overlap = tf.map_fn(covered, donor.boxes)  # all pairs at once would take the square of the memory
        boxes = next(field for field in fields_of(donor) if isinstance(field, Boxes))
        donor = boxes.keep(donor, small & (overlap <= 0))
        pasted = rectangles(example, donor.boxes)
        images = {name: tf.where(pasted, donor.images[name], image) for name, image in example.images.items()}
        return _mixed(example, images, Mix(parts=[example, donor]))
