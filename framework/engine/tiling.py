"""A frame too large for one pass goes as overlapping tiles, the same in evaluation and in prediction."""

import dataclasses
import math

import numpy as np

from framework.core.schema import decided
from framework.tasks import Task
from framework.tasks.predictions import Tile

_LONGEST = 2048  # pixels of the model's input
_FEW_OUTPUTS = 32  # for each pixel. Beyond these, the outputs take more memory than the layers before them.


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Tiles are `side` plus a `margin` all round. A frame whose sides are within `longest` goes whole."""

    side: int
    margin: int
    longest: int

    @classmethod
    def of(cls, task: Task, fit: str) -> "Tiling | None":
        """In the pixels of the model's input. None where frames always go whole."""
        if fit != "crop" or not task.predictions.tiled:
            return None
        step = max(task.model.stride, 32)
        crop = math.ceil(max(decided(task.problem.size)) / step) * step
        if len(shape := task.output_shape()) != 3:  # boxes, which must fit in the margin
            return cls(_LONGEST, crop, _LONGEST + 2 * crop)
        longest = round(_LONGEST * math.sqrt(_FEW_OUTPUTS / max(shape[-1] or 1, _FEW_OUTPUTS)))
        side = max(longest // 2 // step * step, 2 * crop)
        margin = math.ceil(max(crop / 2, 64) / step) * step  # all that the middle of a training crop had around it
        return cls(side, margin, max(longest, side + 2 * margin))

    def before_scaling(self, scale: float) -> "Tiling":
        return Tiling(*(max(round(length / scale), 1) for length in dataclasses.astuple(self)))

    def rows(self, height: int, width: int) -> list[list[Tile]]:
        """Their predictions are still empty."""

        def tile(corner: np.ndarray) -> Tile:
            end = np.minimum(corner + self.side + self.margin, [width, height])
            return Tile({}, np.maximum(corner - self.margin, 0), end, corner, corner + self.side)

        lefts, tops = range(0, width, self.side), range(0, height, self.side)
        return [[tile(np.array([left, top])) for left in lefts] for top in tops]
