"""How frames of any size become the model's input."""

import dataclasses
from typing import Literal

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.core.coordinates import real, whole
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.schema import NOT_CONFIG, Auto, Count, Fraction, Positive, Size, decided
from framework.io.shrinking import shrunk_sizes
from framework.transforms import CropNearBox, Letterbox, Params, Resize, Transform
from framework.transforms.geometry import resize, window


@dataclasses.dataclass(frozen=True, kw_only=True)
class Framing:
    fit: Literal["resize", "letterbox", "crop"] | Auto = "auto"
    """`crop` trains on crops and evaluates whole frames. `auto` picks it when resizing would erase small objects,
    or blur a crowd of them."""
    size: Size | Auto = "auto"
    """The height and width that the model trains on."""
    scale: Positive | Auto = "auto"
    """With `crop`, how much frames are magnified first. 1 is native resolution."""
    max_side: Count = 512
    """`auto` keeps the input's area within this number squared."""
    background: Fraction = 0.2
    """With `crop`, the share of crops that are taken from anywhere rather than near a box."""
    ignore_cut: bool | Auto = "auto"
    """Set `ignore_cut` on the crop and on every `Zoom`, so that only the labels say whether an object that a frame's
    edge cuts counts. `auto` does where crops were picked for a crowd."""
    frame_side: Count | Auto | None = "auto"
    """Large frames are shrunk as they are read, by the greatest whole factor that leaves their shorter side this
    long. Prediction and exports do the same. `auto` keeps what the stages can use of large photos; null keeps all."""
    round_pixels: bool = True
    """Round 8-bit images to whole levels before the closing colour stages, so that they reach a GPU as bytes.
    It does not apply to a chain that holds a stage of your own."""

    reason: str = dataclasses.field(default="", compare=False, metadata=NOT_CONFIG)  # for its size, in words

    # For a trained model at another scale. They are as in `WholeFrame`.
    stretch: float = dataclasses.field(default=1.0, metadata=NOT_CONFIG)
    area: float | None = dataclasses.field(default=None, metadata=NOT_CONFIG)
    sides: Size | None = dataclasses.field(default=None, metadata=NOT_CONFIG)
    pads_to_size: bool = dataclasses.field(default=False, metadata=NOT_CONFIG)

    def cropper(self, class_weights: tuple[float, ...]) -> Transform:
        height, width = (max(round(side / decided(self.scale)), 1) for side in decided(self.size))
        return CropNearBox(size=(height, width), background=self.background, class_weights=class_weights)

    def resizer(self) -> Transform:
        return (Letterbox if self.fit == "letterbox" else Resize)(size=decided(self.size))

    def whole_frame(self, multiple: int) -> Transform:
        if self.fit != "crop":
            return self.resizer()
        size = decided(self.size) if self.pads_to_size else None
        return WholeFrame(
            scale=decided(self.scale),
            multiple=multiple,
            stretch=self.stretch,
            area=self.area,
            size=size,
            sides=self.sides,
        )

    def scales(self, sizes: np.ndarray) -> np.ndarray:
        """From rows of height and width, how much x and y are magnified on the way to the model."""
        extents = np.maximum(sizes[:, ::-1], 1)
        factors = np.array(decided(self.size)[::-1]) / extents
        if self.fit == "resize":
            return np.asarray(factors)
        read = shrunk_sizes(extents, decided(self.frame_side))
        if self.fit == "letterbox":
            factor = (factors * (extents / read)).min(1, keepdims=True)
        elif self.sides:
            factor = decided(self.scale) * (self.sides / np.sort(read, 1)).min(1, keepdims=True)
        elif self.area:
            factor = np.sqrt(self.area / read.prod(1, keepdims=True))
        else:
            factor = decided(self.scale) * np.array([self.stretch, 1])
        return np.asarray(np.maximum(np.rint(read * factor), 1) / extents)


@declares(Capability.VALID_OUTPUT)
@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeFrame(Transform):
    """Show all of a frame at the scale that crops were trained on, padded so that every stride divides it."""

    scale: float
    multiple: int
    stretch: float = 1.0  # how much more the width is magnified
    area: float | None = None  # in place of `scale`: every frame is brought to so many pixels
    sides: Size | None = None  # before `scale`: frames are fitted within this shorter and this longer side
    size: Size | None = None  # a frame that fits in this is padded to it
    fill: float | None = None

    geometric = keeps_dtype = True

    @property
    def resizes(self) -> bool:
        return (self.scale, self.stretch, self.area, self.sides) != (1, 1, None, None)

    def shown(self, extent: Tensor) -> Tensor:
        """The width and height of a frame once it is magnified."""
        factors = [self.scale * self.stretch, self.scale]
        if self.sides:
            shorter, longer = real(tf.reduce_min(extent)), real(tf.reduce_max(extent))
            factors = self.scale * tf.minimum(self.sides[0] / shorter, self.sides[1] / longer)
        elif self.area:
            factors = tf.sqrt(self.area / tf.reduce_prod(real(extent)))
        return tf.maximum(whole(real(extent) * factors), 1)

    def padded(self, shown: Tensor) -> Tensor:
        # Not -(-a // b): ONNX rounds a quotient of integers towards zero, which would cut the frame short.
        padded = (shown + self.multiple - 1) // self.multiple * self.multiple
        if not self.size:
            return padded
        least = tf.constant(self.size[::-1])
        return tf.where(tf.reduce_max(shown - least) <= 0, least, padded)

    def apply(self, example: Example, params: Params) -> Example:
        if self.resizes:
            example = resize(example, self.shown(example.extent))
        return window(example, tf.constant([0, 0]), self.padded(example.extent), 0.0, self.fill)
