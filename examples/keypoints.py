"""Keypoints, added from outside the package: a reader of YOLO pose labels, a field and a task.

    train --config-dir examples/conf +recipe=keypoints data.root=DIR

The network marks each object's centre, and says there how far away each of its keypoints is.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import yaml
from PIL import Image, ImageDraw

from framework.fields import Field, Instances, Move, Rule, colour_of
from framework.models import Problem
from framework.sources import Contents, Record, Source
from framework.tasks import DefaultFraming, Predictions, Task
from framework.transforms import Example

Tensors, Arrays = dict[str, tf.Tensor], dict[str, np.ndarray]
REACH = 8.0  # pixels: the distance that an output of 1 stands for
RARE = -math.log(99)  # added to the centres' logits, since nearly no pixel is one


@dataclasses.dataclass(frozen=True, kw_only=True)
class YoloPose(Source):
    """`data.yaml`, `images/SPLIT/` and `labels/SPLIT/`. Each line is a class, a box, and the keypoints in fractions."""

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        if not (self.folder / "data.yaml").is_file():
            raise self.not_found("data.yaml")
        return yaml.safe_load((self.folder / "data.yaml").read_text())

    def contents(self) -> Contents:
        return Contents("keypoints", classes=tuple(f"point{n}" for n in range(self.description["kpt_shape"][0])))

    def records(self) -> Iterator[Record]:
        for image in sorted(self.folder.glob("images/*/*.*")):
            name, split = str(image.relative_to(self.folder)), image.parent.name
            try:
                points = self._points(self.folder / "labels" / split / f"{image.stem}.txt")
            except ValueError:
                yield Record(name, split, problem="a line of its labels is not a class, a box and kpt_shape's numbers")
            else:
                yield Record(name, split, (str(image),), fields={"keypoints": points})

    def _points(self, path: Path) -> np.ndarray:
        count, values = self.description["kpt_shape"]
        rows = [line.split()[5:] for line in path.read_text().splitlines() if line.strip()] if path.exists() else []
        points = np.array(rows, float).reshape(len(rows), count, values)
        return np.dstack([points[..., :2], points[..., 2] > 0 if values == 3 else np.ones(points.shape[:2])])


@dataclasses.dataclass(frozen=True)
class Keypoints(Instances):
    """`keypoints` is [objects, points, 3]: x and y in pixels, and 1 where the point is labelled and in the frame."""

    mirrored: tuple[int, ...] = ()  # what each point becomes in a mirror, as a left eye becomes the right

    name = "keypoints"

    @property
    def columns(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return {"keypoints": ((len(self.mirrored), 3), "float32")}

    def loader(self, index: Any) -> Any:
        values, starts = index.stored(self.name)
        table = tf.RaggedTensor.from_row_splits(values.astype(np.float32), starts)

        def load(example: Example, record: tf.Tensor, _images: Sequence[tf.Tensor]) -> Example:
            scale = tf.concat([tf.cast(example.extent, tf.float32), [1.0]], 0)
            return example.replace(keypoints=tf.reshape(table[record], [-1, len(self.mirrored), 3]) * scale)

        return load

    def audit(self, index: Any) -> Iterator[tuple[int, str]]:
        values, starts = index.stored(self.name)
        for record, own in enumerate(np.split(values, starts[1:-1])):
            if not (np.abs(own - 0.5) <= 0.6).all():
                yield record, "a keypoint is not a fraction of the image's size"

    def warp(self, example: Example, move: Move) -> Example:
        moved = tf.concat([move.points(example.keypoints[..., :2]), example.keypoints[..., 2:]], -1)
        return example.replace(keypoints=tf.where(move.mirrors, tf.gather(moved, self.mirrored, axis=1), moved))

    def crop(self, example: Example, min_visible: tf.Tensor) -> Example:
        seen = example.keypoints[..., 2] * tf.cast(~_outside(example), tf.float32)
        example = example.replace(keypoints=tf.concat([example.keypoints[..., :2], seen[..., None]], -1))
        return self.keep(example, tf.reduce_any(seen > 0, 1))

    def regions(self, example: Example) -> tuple[tf.Tensor, tf.Tensor]:
        points = tf.where(example.keypoints[..., 2:] > 0, example.keypoints[..., :2], _centres(example)[:, None])
        boxes = tf.concat([tf.reduce_min(points, 1), tf.reduce_max(points, 1)], 1)
        return boxes, tf.zeros_like(boxes[:, 0], tf.int32)

    def rules(self, example: Example) -> Iterator[Rule]:
        yield from super().rules(example)
        astray = _outside(example) & (example.keypoints[..., 2] > 0)
        yield Rule(self.name, example.keypoints, astray, "which is marked as seen, but lies outside the image")

    def draw(self, example: Example, picture: Image.Image, scale: float) -> None:
        for points in np.asarray(example.keypoints):
            for number, (x, y, seen) in enumerate(points.tolist()):
                if seen > 0 and abs(x) + abs(y) < 1e6:  # a faulty stage's output is drawn too
                    colour = colour_of(number, example.class_names)
                    ImageDraw.Draw(picture).circle((x * scale, y * scale), 3, colour, "black")


def _outside(example: Example) -> tf.Tensor:
    points = example.keypoints[..., :2]
    return tf.reduce_any((points < 0) | (points > tf.cast(example.extent, tf.float32)), -1)


def _centres(example: Example) -> tf.Tensor:
    points, seen = example.keypoints[..., :2], example.keypoints[..., 2:]
    return tf.reduce_sum(points * seen, 1) / tf.maximum(tf.reduce_sum(seen, 1), 1)


def _pixel_centres(image: tf.Tensor) -> tf.Tensor:
    grid = tf.meshgrid(tf.range(tf.shape(image)[1]), tf.range(tf.shape(image)[0]))
    return tf.cast(tf.stack(grid, -1), tf.float32) + 0.5


class PosePredictions(Predictions):
    """`keypoints` [objects, points, 2] and `scores`, best first."""

    def restore(self, prediction: Tensors, shown: tf.Tensor, frame: tf.Tensor) -> Tensors:
        return prediction | {"keypoints": prediction["keypoints"] * frame / shown}

    def entry(self, prediction: Arrays, class_ids: Sequence[int], min_score: float) -> dict[str, Any]:
        return {name: values[prediction["scores"] >= min_score].tolist() for name, values in prediction.items()}

    def as_labels(self, example: Example, prediction: Arrays, min_score: float) -> Example:
        points = prediction["keypoints"][prediction["scores"] >= min_score]
        field = Keypoints(tuple(range(points.shape[1])))
        return example.replace(fields=(field,), keypoints=np.dstack([points, np.ones(points.shape[:2])]))

    def differences(self, found: Arrays, expected: Arrays) -> dict[str, float]:
        """Objects of nearly equal score may change places, so each is held against the nearest."""
        sure = expected["keypoints"][expected["scores"] >= self.min_score]
        gaps = np.abs(sure[:, None] - found["keypoints"]).max((2, 3)).min(1) / max(self.problem.size)
        return {"score": np.abs(found["scores"] - expected["scores"]).max(), "place": gaps.max(initial=0)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pose(Task):
    """`pck` is the share of keypoints found within a tolerance. `precision` is the share of objects that are real."""

    tolerance: float = 0.15  # of the object's size
    max_objects: int = 20

    kinds = ("keypoints",)
    noun = "keypoint"
    model_kind = "segmentation"  # any network with an output for each pixel
    metrics: ClassVar[Mapping[str, str]] = {"pck": "max", "precision": "max"}
    framing = DefaultFraming(fit="letterbox", multiple=8, can_crop=True)

    def fields(self, index: Any) -> tuple[Field, ...]:
        return (Keypoints(tuple(index.source.description.get("flip_idx") or range(len(index.classes.names)))),)

    @property
    def predictions(self) -> Predictions:
        return PosePredictions(self.problem)

    def problem_for(self, index: Any, size: tuple[int, int]) -> Problem:
        return dataclasses.replace(super().problem_for(index, size), target_channels=1 + 2 * len(index.classes.names))

    def output_shape(self) -> tuple[int, ...]:
        return *self.problem.size, self.problem.outputs

    def targets(self, example: Example) -> Tensors:
        """Each pixel is taught its nearest object. A far one is added, so that there always is one."""
        pixels, real = _pixel_centres(example.image), tf.reduce_any(example.keypoints[..., 2] > 0, 1)
        centres = tf.pad(_centres(example)[real], [[0, 1], [0, 0]], constant_values=-1e3)
        squares = tf.reduce_sum(tf.square(pixels[:, :, None] - centres), -1)
        points = tf.gather(tf.pad(example.keypoints[real], [[0, 1], [0, 0], [0, 0]]), tf.argmin(squares, -1))
        heat, offsets = tf.exp(-tf.reduce_min(squares, -1) / 8), (points[..., :2] - pixels[:, :, None]) / REACH
        weights = heat[..., None] * points[..., 2]
        return {"heat": heat, "offsets": offsets, "weights": weights, "count": tf.reduce_sum(heat)}

    def losses(self, outputs: tf.Tensor, targets: Tensors, image: tf.Tensor) -> Tensors:
        centre = tf.nn.sigmoid_cross_entropy_with_logits(targets["heat"], outputs[..., 0] + RARE)
        errors = tf.abs(tf.reshape(outputs[..., 1:], tf.shape(targets["offsets"])) - targets["offsets"])
        offset = tf.reduce_mean(errors * targets["weights"][..., None], [3, 4])
        return {"centre": tf.reduce_sum(centre, [1, 2]), "offset": 4 * tf.reduce_sum(offset, [1, 2])}

    def predict(self, outputs: tf.Tensor, image: tf.Tensor) -> Tensors:
        heat = tf.sigmoid(outputs[None, ..., :1] + RARE)
        peaks = tf.where(heat >= tf.nn.max_pool2d(heat, 5, 1, "SAME"), heat, 0.0)
        scores, places = tf.math.top_k(tf.reshape(peaks, [-1]), self.max_objects)
        offsets = tf.gather(tf.reshape(outputs[..., 1:], [-1, len(self.problem.class_names), 2]), places)
        centres = tf.gather(tf.reshape(_pixel_centres(image), [-1, 1, 2]), places)
        return {"keypoints": centres + offsets * REACH, "scores": scores}

    def scorer(self, index: Any, scales: np.ndarray) -> "Pck":
        return Pck(self.tolerance)


@dataclasses.dataclass
class Pck:
    tolerance: float
    hits: int = 0
    points: int = 0
    real: int = 0
    said: int = 0

    def add(self, record: int, prediction: Arrays, example: Example) -> None:
        found = list(prediction["keypoints"][prediction["scores"] >= PosePredictions.min_score])
        self.said += len(found)
        for truth in np.asarray(example.keypoints):
            seen = truth[:, 2] > 0
            self.points += int(seen.sum())
            limit = max(self.tolerance * np.ptp(truth[seen, :2], axis=0).max(), 1) if seen.any() else 0
            hits = [int((np.linalg.norm(one - truth[:, :2], axis=1)[seen] <= limit).sum()) for one in found]
            if max(hits, default=0):
                self.hits, self.real = self.hits + max(hits), self.real + 1
                del found[np.argmax(hits)]

    def result(self) -> dict[str, float | None]:
        return {"pck": self.hits / self.points if self.points else None, "precision": self.real / max(self.said, 1)}
