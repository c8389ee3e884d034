"""Colours that the training scenes lack, as negatives for a detector of small objects."""

import dataclasses
import math

from framework.core.capabilities import Capability, declares
from framework.core.coordinates import real
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import Auto, Count, Fraction, Interval
from framework.fields.lookup import regions_of
from framework.transforms.base import Params, PixelTransform, subkey, uniform
from framework.transforms.colour import Hue, Saturation, map_pixels

_THINNEST = 0.05  # of the image's side


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Scenery(PixelTransform):
    """Give random rectangles other colours, and leave every labelled object as it is.

    In a few dull scenes, any bright colour is an object. The model learns that, and then takes a painted wall for one.
    """

    probability: Fraction | Auto = "auto"  # type: ignore[assignment]
    """`auto` is 0.5 for small objects that are learnt from crops of under 3,000 images, and 0 otherwise."""
    rectangles: Count = 6
    """Where two overlap, the scene keeps its colours, so that an untouched patch is no sign of an object."""
    saturation: Interval = (0.5, 3.0)
    """The least and greatest factor. The hue turns by any angle."""
    gain: Interval = (0.8, 1.5)
    """The least and greatest factor of brightness."""
    cast: Fraction = 0.5
    """The most by which a channel is strengthened or weakened, which colours grey too."""

    def draw(self, key: Tensor) -> Params:
        colour = uniform(key, delta=(0, 1), factor=self.saturation, gain=self.gain, cast=(0, self.cast), tint=(0, 1))
        return colour | {"rectangles": tf.random.stateless_uniform([self.rectangles, 4], subkey(key))}

    def apply(self, example: Example, params: Params) -> Example:
        extent = real(example.extent)
        centres, sides = params["rectangles"][:, :2] * extent, 1.5 * _THINNEST ** params["rectangles"][:, 2:] * extent
        layers = _layers(tf.concat([centres - sides / 2, centres + sides / 2], 1), example.extent)
        objects = _layers(regions_of(example)[0] + [-1, -1, 1, 1], example.extent)
        is_changed = tf.bitwise.bitwise_and(layers, 1) > objects
        matrix, black = self._matrix(params), self.input_range[0]

        def change(image: Tensor) -> Tensor:
            if image.shape[-1] != 3:
                return image
            recoloured = map_pixels(image, matrix, black * (1 - tf.reduce_sum(matrix, 0)))
            return tf.where(tf.reshape(is_changed, tf.shape(image)), self.clipped(recoloured), image)

        return example.map_images(change)

    def _matrix(self, params: Params) -> Tensor:
        saturation, hue = (kind(input_range=self.input_range).affine(params, 3, None)[0] for kind in (Saturation, Hue))
        tint = tf.cos(math.tau * (params["tint"] + tf.constant([0, 1 / 3, 2 / 3])))
        return tf.reduce_sum(saturation[..., None] * hue, 1) * params["gain"] * (1 + params["cast"] * tint)


def _layers(boxes: Tensor, extent: Tensor) -> Tensor:
    """How many of the boxes cover each value of an RGB image, as [height, width * 3]: broadcasting over 3 is slow."""
    xs, ys = real(tf.range(3 * extent[0]) // 3) + 0.5, real(tf.range(extent[1]))[:, None] + 0.5
    rows, columns = (boxes[:, 1] < ys) & (ys < boxes[:, 3]), (boxes[:, :1] < xs) & (xs < boxes[:, 2:3])
    return tf.cast(real(rows) @ real(columns), tf.int32)
