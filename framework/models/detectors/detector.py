"""What makes a model a detector."""

from typing import Any, Protocol, runtime_checkable

from framework.core.example import Example
from framework.core.lazy import Tensor
from framework.models.detectors.heads.base import Head

Candidates = dict[str, Tensor] | tuple[Tensor, Tensor, Tensor]


class DetectionTask(Protocol):
    """What a detector may ask of its task."""

    @property
    def problem(self) -> Any: ...

    @property
    def head(self) -> Head | None:
        """What each object has besides its box and its class."""

    def max_candidates(self, image: Tensor) -> Tensor:
        """How many of an image's best candidates are worth decoding."""


@runtime_checkable
class Detector(Protocol):
    """A `Model` with these three methods can do detection. Its network's `outputs` may be any nest of tensors.

    `task` is a `DetectionTask`. The model's `postprocessor` picks among the candidates. It may also have:

    - `refine(kept, outputs, image, task)`: the final columns of the rows that were picked;
    - `positives_per_object`: what one object adds to `count`, if that is not 1;
    - `targets_take_batches`: true if `targets` also takes a batch whose objects are padded with -1;
    - `queries`: the most objects that it can find in one image;
    - `needs_whole_images`: true if it cannot learn from crops;
    - `anchor_view()`, for the checks. Its network must then yield [batch, anchors, 4 + classes].
    """

    def targets(self, example: Example, task: Any) -> dict[str, Tensor]:
        """For one example, in shapes that depend only on the image's size. Class -1 marks a region to ignore.

        `count` is what the example adds to the divisor of the batch's loss. Without it, that is its number of boxes.
        """

    def losses(self, outputs: Any, targets: dict[str, Tensor], image: Tensor, task: Any) -> dict[str, Tensor]:
        """For a batch: each term, summed within each example."""

    def decode(self, outputs: Any, image: Tensor, task: Any) -> Candidates:
        """One example's `boxes` in pixels, `scores` from 0 to 1, `classes`, and any further columns, by name.

        The first three alone may be a tuple.
        """
