"""A frame too large for one pass goes as overlapping tiles, the same in evaluation, in prediction and in exports."""

import dataclasses
import itertools
import math

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.core.schema import decided
from framework.tasks import Task
from framework.tasks.predictions import Axis, Tile

_LONGEST = 2048  # pixels of the model's input
_FEW_OUTPUTS = 32  # for each pixel. Beyond these, the outputs take more memory than the layers before them.


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Tiles are at most `side` plus a `margin` all round. A frame's side that is within `longest` is not cut."""

    side: int
    margin: int
    longest: int
    step: int = 32  # tiles start at multiples of this, so that the model's grid lies as it would on the whole frame

    @classmethod
    def of(cls, task: Task, fit: str) -> "Tiling | None":
        """In the pixels of the model's input. None where frames always go whole."""
        if fit != "crop" or not task.predictions.tiled:
            return None
        step = math.lcm(task.model.stride, 32)
        crop = math.ceil(max(decided(task.problem.size)) / step) * step
        if task.model.global_attention:  # its memory grows with the square of a tile's area
            margin = math.ceil(crop / 2 / step) * step
            return cls(crop, margin, crop + 2 * margin, step)
        if len(shape := task.output_shape()) != 3:  # boxes, which must fit in the margin
            side = math.ceil(_LONGEST / step) * step
            return cls(side, crop, side + 2 * crop, step)
        longest = round(_LONGEST * math.sqrt(_FEW_OUTPUTS / max(shape[-1] or 1, _FEW_OUTPUTS))) // step * step
        side = max(longest // 2 // step * step, 2 * crop)
        margin = math.ceil(max(crop / 2, 64) / step) * step  # the context that the centre of a training crop had
        return cls(side, margin, max(longest, side + 2 * margin), step)

    def axis(self, length: int | Tensor) -> Axis:
        """All tiles have one size, so that a graph can take them as a batch. A known length gives known values."""
        if tf.is_tensor(length):
            return self._axis(length)
        with tf.init_scope():
            starts, window, share, _ = self._axis(tf.constant(length, tf.int32))
            return Axis(starts.numpy(), int(window), int(share), int(length))

    def rows(self, height: int, width: int) -> list[list[Tile]]:
        """Their predictions are still empty."""
        down, across = self.axis(height), self.axis(width)
        window, share = np.array([across.window, down.window]), np.array([across.share, down.share])
        rows: list[list[Tile]] = [[] for _ in down.starts]
        for (row, top), (column, left) in itertools.product(enumerate(down.starts), enumerate(across.starts)):
            start, low = np.array([left, top]), share * [column, row]
            rows[row].append(Tile({}, start, start + window, low, low + share))
        return rows

    def _axis(self, length: Tensor) -> Axis:
        # ONNX rounds a quotient of integers towards zero, so none here is negative.
        tiles = tf.where(length > self.longest, (length + self.side - 1) // self.side, 1)
        share = (length + tiles * self.step - 1) // (tiles * self.step) * self.step
        window = tf.minimum(share + 2 * self.margin, length)
        starts = tf.maximum(tf.minimum(tf.range(tiles) * share - self.margin, length - window), 0)
        return Axis(starts, window, share, length)


def cut(image: Tensor, down: Axis, across: Axis) -> Tensor:
    """In the graph: from [height, width, channels] to its tiles, row by row."""
    channels = image.shape[-1]
    for dimension, axis in enumerate((down, across)):
        image = tf.gather(image, tf.reshape(axis.starts[:, None] + tf.range(axis.window), [-1]), axis=dimension)
    blocks = tf.reshape(image, [down.tiles, down.window, across.tiles, across.window * channels])
    return tf.reshape(tf.transpose(blocks, [0, 2, 1, 3]), [-1, down.window, across.window, channels])
