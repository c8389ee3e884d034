"""Boxes with further columns of the object table: outlines, keypoints and the corners of rotated boxes."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from framework.core.coordinates import real
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.fields.base import Loader, Move, rows_of
from framework.fields.boxes import Boxes
from framework.fields.instances import Columns
from framework.index.catalog.objects import POINT_COLUMNS
from framework.index.dataset import DatasetIndex

_SPARE_POINTS = 32  # for the image's corners, which become an outline's when it is cut


@dataclasses.dataclass(frozen=True)
class Shapes(Boxes):
    """Each column is [objects, points, numbers] as in the index, padded with zeros. Make it with `Shapes.of`."""

    points: tuple[tuple[str, int], ...] = ()  # each column's name and length
    mirrored: tuple[int, ...] = ()  # what each keypoint becomes in a mirror

    @classmethod
    def of(cls, index: DatasetIndex, *names: str, mirrored: Sequence[int] = ()) -> "Shapes":
        longest = {name: int(np.diff(getattr(index.objects, name).starts).max(initial=1)) for name in POINT_COLUMNS}
        longest |= {"corners": 4, "outlines": 2 * longest["outlines"] + _SPARE_POINTS}  # a cut adds points
        return cls(tuple((name, longest[name]) for name in names), tuple(mirrored))

    @property
    def columns(self) -> Columns:
        return super().columns | {name: ((length, POINT_COLUMNS[name]), "float32") for name, length in self.points}

    def loader(self, index: DatasetIndex) -> Loader:
        objects, load_boxes = index.objects, super().loader(index)
        kept, extents = np.flatnonzero(objects.kept), tf.constant(index.sizes[:, ::-1], tf.float32)
        rows = rows_of(np.searchsorted(objects.records[kept], np.arange(len(index) + 1)))
        columns = {name: getattr(objects, name) for name, _ in self.points}
        values = {name: tf.constant(column.values) for name, column in columns.items()}
        bounds = {name: tf.constant(np.stack(column.bounds(kept), 1)) for name, column in columns.items()}

        def load(example: Example, record: Tensor, images: Sequence[Tensor]) -> Example:
            example, labels = load_boxes(example, record, images), {}
            for name, length in self.points:
                places = tf.ragged.range(*tf.unstack(bounds[name][rows(record)], axis=1))
                labels[name] = tf.gather(values[name], places).to_tensor(shape=[None, length, POINT_COLUMNS[name]])
                if name == "corners":  # an upright object has those of its box
                    upright = tf.gather(example.boxes, [[0, 1], [2, 1], [2, 3], [0, 3]], axis=1)
                    labels[name] = tf.where(places.row_lengths()[:, None, None] > 0, labels[name], upright)
            return self._cut(example.replace(**labels), tf.gather(extents, record))

        return load

    def audit(self, index: DatasetIndex) -> Iterator[tuple[int, str]]:
        objects, faults = index.objects, {}
        for name, _ in self.points:
            column = getattr(objects, name)
            faults[f"an object's {name} are malformed"] = column.value_rows()[~np.isfinite(column.values).all(1)]
        if "outlines" in self.keys:
            masks = objects.run_lengths.rows
            faults["an object's outline is run lengths, and not polygons"] = masks[~objects.crowds[masks]]
        for reason, rows in faults.items():
            yield from ((record, reason) for record in np.unique(objects.records[rows[objects.kept[rows]]]).tolist())

    def warp(self, example: Example, move: Move) -> Example:
        orders = {"keypoints": self.mirrored, "corners": (1, 0, 3, 2)}  # corners keep their direction of travel
        for name, _ in self.points:
            points = example.labels[name]
            moved = tf.concat([move.points(points[..., :2]), points[..., 2:]], -1)
            if orders.get(name):
                moved = tf.where(move.mirrors, tf.gather(moved, orders[name], axis=1), moved)
            example = example.replace(**{name: moved})
        return super().warp(example, move)

    def crop(self, example: Example, min_visible: Tensor) -> Example:
        return self._cut(super().crop(example, min_visible), real(example.extent))

    def _cut(self, example: Example, extent: Tensor) -> Example:
        """Outlines are cut to the frame, and keypoints beyond it lose their label. Rotated boxes stay whole."""
        if "outlines" in self.keys:
            example = example.replace(outlines=_clipped(example.outlines, extent, dict(self.points)["outlines"]))
        if "keypoints" in self.keys:
            places, visibility = example.keypoints[..., :2], example.keypoints[..., 2:]
            inside = tf.reduce_all((places >= 0) & (places <= extent), -1, keepdims=True)
            example = example.replace(keypoints=tf.concat([places, visibility * real(inside)], -1))
        return example


def _clipped(outlines: Tensor, extent: Tensor, length: int) -> Tensor:
    """Sutherland and Hodgman's polygon clipping, for all polygons at once."""
    places = tf.where(outlines[..., 2] > 0)
    points, objects = tf.gather_nd(outlines, places), places[:, 0]
    for axis, edge, inward in ((0, 0.0, 1.0), (1, 0.0, 1.0), (0, extent[0], -1.0), (1, extent[1], -1.0)):
        polygons, after = objects * length + tf.cast(points[:, 2], tf.int64), tf.range(tf.shape(points)[0]) + 1
        is_last = after == tf.searchsorted(polygons, polygons, "right")
        following = tf.gather(points, tf.where(is_last, tf.searchsorted(polygons, polygons), after))
        depth, next_depth = inward * (points[:, axis] - edge), inward * (following[:, axis] - edge)
        crossings = points + (following - points) * tf.math.divide_no_nan(depth, depth - next_depth)[:, None]
        wanted = tf.where(tf.reshape(tf.stack([depth >= 0, depth * next_depth < 0], 1), [-1]))[:, 0]
        points = tf.gather(tf.reshape(tf.stack([points, crossings], 1), [-1, 3]), wanted)
        objects = tf.gather(objects, wanted // 2)
    rows = tf.RaggedTensor.from_value_rowids(points, objects, tf.shape(outlines, tf.int64)[0], validate=False)
    return rows.to_tensor(shape=[None, length, 3])
