"""One training example, as stages see it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from framework.core.lazy import Tensor, tf
from framework.core.ranges import UNBOUNDED, Range

IGNORE = -1  # a mask pixel or a class that is neither taught nor scored
USUAL_LABELS = ("boxes", "classes", "label", "mask", "target")  # None, where an example lacks them


@dataclasses.dataclass(frozen=True, init=False)
class Example:
    """Images with their labels. Each label is an attribute, as in `example.boxes`, and is changed with `replace`."""

    images: dict[str, Tensor]  # [height, width, channels] each, all of one size
    range: Range  # of `images`
    class_names: tuple[str, ...]
    target_range: Range
    fields: tuple[Any, ...]  # the task's `Field`s, which know what the labels mean
    labels: dict[str, Tensor]

    def __init__(
        self,
        *,
        images: dict[str, Tensor],
        range: Range,
        class_names: tuple[str, ...] = (),
        target_range: Range = UNBOUNDED,
        fields: tuple[Any, ...] = (),
        labels: Mapping[str, Tensor] | None = None,
        **named: Tensor,
    ) -> None:
        present = {name: value for name, value in {**(labels or {}), **named}.items() if value is not None}
        vars(self).update(
            images=images,
            range=range,
            class_names=class_names,
            target_range=target_range,
            fields=fields,
            labels=present,
        )

    def __getattr__(self, name: str) -> Tensor:
        labels = vars(self).get("labels", {})
        if name not in labels and name not in USUAL_LABELS:
            raise AttributeError(f"the example has no {name}; its labels are {', '.join(labels) or 'none'}")
        return labels.get(name)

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
        return {"images": tuple(self.images.values()), **self.labels}

    def with_tensors(self, tensors: dict[str, Any]) -> Example:
        return self.replace(**{**tensors, "images": dict(zip(self.images, tensors["images"], strict=True))})

    def to_numpy(self) -> Example:
        return self.with_tensors(
            tf.nest.map_structure(lambda value: tf.convert_to_tensor(value).numpy(), self.tensors())
        )
