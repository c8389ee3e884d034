"""One training example, as stages see it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from framework.core.lazy import Tensor, tf
from framework.core.ranges import UNBOUNDED, Range

IGNORE = -1  # a mask pixel or a class that is neither taught nor scored
_LABELS = ("boxes", "classes", "label", "mask", "target")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Example:
    """Images with their labels. Labels that the task does not have are None."""

    images: dict[str, Tensor]  # [height, width, channels] each, all of one size
    range: Range  # of `images`
    class_names: tuple[str, ...] = ()
    boxes: Tensor = None  # [n, 4] float32: x0, y0, x1, y1 in pixels
    classes: Tensor = None  # [n] int32
    label: Tensor = None  # [classes] float32, so that mixed examples can share it
    mask: Tensor = None  # [height, width, 1] int32
    target: Tensor = None  # [height, width, channels] float32; no pixel stage touches it
    target_range: Range = UNBOUNDED

    def replace(self, **changes: Any) -> Example:
        return dataclasses.replace(self, **changes)

    def map_images(self, change: Callable[[Tensor], Tensor]) -> Example:
        return self.replace(images={name: change(image) for name, image in self.images.items()})

    def as_float(self) -> Example:
        return self.map_images(lambda image: tf.cast(image, tf.float32))

    @property
    def image(self) -> Tensor:
        """All input images, joined along the channels as the model takes them."""
        images = list(self.images.values())
        return images[0] if len(images) == 1 else tf.concat(images, -1)

    @property
    def extent(self) -> Tensor:
        """Width and height, in the order of a box's coordinates."""
        return tf.gather(tf.shape(next(iter(self.images.values()))), [1, 0])

    def tensors(self) -> dict[str, Any]:
        """The part that can cross `tf.cond` or leave a dataset. `with_tensors` is the way back."""
        labels = {name: getattr(self, name) for name in _LABELS if getattr(self, name) is not None}
        return {"images": tuple(self.images.values()), **labels}

    def with_tensors(self, tensors: dict[str, Any]) -> Example:
        return self.replace(**{**tensors, "images": dict(zip(self.images, tensors["images"], strict=True))})

    def to_numpy(self) -> Example:
        return self.with_tensors(tf.nest.map_structure(lambda tensor: tensor.numpy(), self.tensors()))
