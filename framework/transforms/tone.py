"""Stages that reshape the distribution of pixel values."""

import dataclasses
from typing import Annotated

from pydantic import Field

from framework.core.capabilities import Capability, declares
from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import UNBOUNDED, Range, span
from framework.core.schema import Positive, PositiveInterval
from framework.transforms.base import Params, PixelTransform, uniform


def as_fractions(image: Tensor, bounds: Range) -> Tensor:
    return tf.clip_by_value((image - bounds[0]) / span(bounds), 0.0, 1.0)


def from_fractions(image: Tensor, bounds: Range) -> Tensor:
    return tf.clip_by_value(image * span(bounds) + bounds[0], *bounds)


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Gamma(PixelTransform):
    """Raise pixels, as fractions of the range, to a random power."""

    gamma: PositiveInterval = (0.7, 1.4)
    """Below 1 brightens."""

    def draw(self, key: Tensor) -> Params:
        return uniform(key, gamma=self.gamma)

    def apply(self, example: Example, params: Params) -> Example:
        bounds = self.input_range
        return example.map_images(lambda image: from_fractions(as_fractions(image, bounds) ** params["gamma"], bounds))


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Standardize(PixelTransform):
    """Give each image mean 0 and deviation 1. The range is unbounded afterwards."""

    def range_after(self, arriving: Range) -> Range:
        return UNBOUNDED

    def apply(self, example: Example, params: Params) -> Example:
        def standardize(image: Tensor) -> Tensor:
            fractions = as_fractions(image, self.input_range)
            centred = fractions - tf.reduce_mean(fractions)
            return centred / tf.maximum(tf.sqrt(tf.reduce_mean(centred**2)), 1 / 255)  # a blank image has none

        return example.map_images(standardize)


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Normalize(PixelTransform):
    """Subtract a mean and divide by a deviation. The range is unbounded afterwards."""

    mean: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=1)] = (0.485, 0.456, 0.406)
    """Per channel, as fractions of the range. The default is ImageNet's."""
    deviation: Annotated[tuple[Positive, ...], Field(min_length=1)] = (0.229, 0.224, 0.225)
    """Likewise."""

    def range_after(self, arriving: Range) -> Range:
        return UNBOUNDED

    def apply(self, example: Example, params: Params) -> Example:
        def normalize(image: Tensor) -> Tensor:
            if not {len(self.mean), len(self.deviation)} <= {1, image.shape[-1]}:
                raise ConfigError(f"mean and deviation need one value, or one for each of {image.shape[-1]} channels.")
            return (as_fractions(image, self.input_range) - self.mean) / self.deviation

        return example.map_images(normalize)
