"""One large record as examples for evaluation, a tile at a time. Only its own pixels and labels are ever whole."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from framework.core.example import Example
from framework.core.lazy import tf
from framework.engine.predict.tiling import Tiling
from framework.fields.planes import Plane
from framework.pipeline.batch import Batch
from framework.pipeline.pipeline import Pipeline, Targets
from framework.pipeline.stage_runner import StageRunner
from framework.tasks.predictions import Tile
from framework.transforms.geometry import window


class LargeFrame:
    def __init__(self, pipeline: Pipeline, record: int, tiling: Tiling) -> None:
        self.record, self._later_stages = record, pipeline.stages[1:]
        with tf.device("CPU"):  # the first stage brings it to the model's scale
            self.whole, provenance = pipeline.runner.run(tf.constant(record), tf.constant(0, tf.int64), 1)
        self._is_valid = provenance.is_valid
        self.rows = tiling.rows(*self.whole.extent.numpy()[::-1])

    def pairs(self) -> Iterator[list[Tile]]:
        """Every tile in order, two at a time: a batch of one costs as much."""
        tiles = list(itertools.chain(*self.rows))
        return (tiles[start : start + 2] for start in range(0, len(tiles), 2))

    def batch(self, tiles: Sequence[Tile], targets: Targets) -> tuple[Batch, list[Example]]:
        """With all that the model and an investigation need."""
        with tf.device("CPU"):
            examples, valid = zip(*map(self._example, tiles), strict=True)
            rows = [
                {"image": one.image, "targets": targets(_with_margins_unknown(one, tile)), "is_valid": is_valid}
                | {"weight": 1.0, "records": np.array([self.record], np.int32)}
                for one, tile, is_valid in zip(examples, tiles, valid, strict=True)
            ]
            tensors: Any = tf.nest.map_structure(lambda *values: tf.stack(values), *rows)
        return Batch(tensors), list(examples)

    def _example(self, tile: Tile) -> tuple[Example, bool]:
        cut = _view(self.whole, tile.start, tile.end)
        example, provenance = StageRunner(lambda _: cut, self._later_stages).run(
            tf.constant(self.record), tf.constant(0, tf.int64)
        )
        example = example.replace(images={"image": tf.cast(example.image, tf.float32)})
        return example, bool(self._is_valid & provenance.is_valid)


def in_numpy(example: Example) -> Example:
    """Without the copy that `Example.to_numpy` makes."""
    return example.with_tensors(tf.nest.map_structure(np.asarray, example.tensors()))


def _view(example: Example, start: np.ndarray, end: np.ndarray) -> Example:
    return window(example, tf.constant(start, tf.int32), tf.constant(end - start, tf.int32), 0.0)


def _with_margins_unknown(example: Example, tile: Tile) -> Example:
    """So that the loss and Keras's metrics count each pixel once."""
    inside = _view(example, tile.low - tile.start, tile.high - tile.start)
    padded = _view(inside, tile.start - tile.low, tile.end - tile.low)
    planes = [field.own(padded) for field in example.fields if isinstance(field, Plane)]
    return example.replace(**{key: plane for field_planes in planes for key, plane in field_planes.items()})
