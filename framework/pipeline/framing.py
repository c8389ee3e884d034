"""How frames of any size become the model's input."""

import dataclasses
from typing import Literal

import numpy as np

from framework.core.coordinates import real, whole
from framework.core.example import Example
from framework.core.lazy import tf
from framework.core.schema import Auto, Count, Fraction, Positive, Size, decided
from framework.core.shrinking import shrunk_sizes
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

    def cropper(self, class_weights: tuple[float, ...]) -> Transform:
        height, width = (max(round(side / decided(self.scale)), 1) for side in decided(self.size))
        return CropNearBox(size=(height, width), background=self.background, class_weights=class_weights)

    def resizer(self) -> Transform:
        return (Letterbox if self.fit == "letterbox" else Resize)(size=decided(self.size))

    def whole_frame(self, multiple: int) -> Transform:
        return WholeFrame(scale=decided(self.scale), multiple=multiple) if self.fit == "crop" else self.resizer()

    def scales(self, sizes: np.ndarray) -> np.ndarray:
        """From rows of height and width, how much x and y are magnified on the way to the model."""
        extents = np.maximum(sizes[:, ::-1], 1)
        factors = np.array(decided(self.size)[::-1]) / extents
        if self.fit == "resize":
            return np.asarray(factors)
        read = shrunk_sizes(extents, decided(self.frame_side))
        factor = decided(self.scale) if self.fit == "crop" else (factors * (extents / read)).min(1, keepdims=True)
        return np.asarray(np.maximum(np.rint(read * factor), 1) / extents)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeFrame(Transform):
    """Show all of a frame at the scale that crops were trained on, padded so that every stride divides it."""

    scale: float
    multiple: int

    geometric = keeps_dtype = True

    def apply(self, example: Example, params: Params) -> Example:
        if self.scale != 1:
            example = resize(example, whole(real(example.extent) * self.scale))
        return window(example, tf.constant([0, 0]), -(-example.extent // self.multiple) * self.multiple, 0.0)
