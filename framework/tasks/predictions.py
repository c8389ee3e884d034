"""What is done with a task's predictions: put back in the file's pixels, tiled, written, drawn and compared."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, ClassVar, NamedTuple, Self

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.models import Problem

Tensors = dict[str, Tensor]
Prediction = dict[str, np.ndarray]
Entry = dict[str, Any]  # of `predictions.json`
ImageIds = Callable[[], list[int | str]]  # one for each entry


class Tile(NamedTuple):
    """A part of a large frame. The model saw `start` to `end`, and speaks for `low` to `high`. Each is x and y."""

    prediction: Prediction
    start: np.ndarray
    end: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Axis(NamedTuple):
    """How tiles lie along one side of a frame. Tile n sees `window` pixels, and speaks for `share` from n * `share`.

    These are plain numbers where the frame's size is known, and tensors elsewhere.
    """

    starts: Any
    window: Any
    share: Any
    length: Any

    @property
    def tiles(self) -> Any:
        return tf.size(self.starts) if tf.is_tensor(self.starts) else len(self.starts)


@dataclasses.dataclass(frozen=True)
class ArrayFile:
    """In an entry, values that no picture can hold. It is saved as a picture is, but as `.npy`."""

    values: np.ndarray

    def save(self, file: IO[bytes]) -> None:
        np.save(file, self.values, allow_pickle=False)


class Mistake(NamedTuple):
    """A pair of pictures for a report, which shows the most severe."""

    severity: float
    text: str
    truth: Example
    predicted: Example
    labels: tuple[str, str] = ("Truth", "Prediction")


@dataclasses.dataclass(frozen=True)
class Predictions:
    """As it stands, this suits predictions that say nothing of where things are, and are named like their labels."""

    problem: Problem

    tiled: ClassVar[bool] = False  # it has `stitch` and `join`
    min_score: ClassVar[float] = 0.3  # unless the user gives one

    def restore(self, prediction: Tensors, shown: Tensor, frame: Tensor) -> Tensors:
        """In the graph. The file's width and height are `frame`, and it filled `shown` of the model's input."""
        return prediction

    def trim(self, prediction: Prediction) -> Prediction:
        """Without the rows that only pad it to a fixed shape."""
        return prediction

    def stitch(self, rows: Sequence[Sequence[Tile]]) -> Prediction:
        raise NotImplementedError

    def join(self, tiles: Tensors, down: Axis, across: Axis) -> Tensors:
        """`stitch` in the graph, for exports. The first dimension holds the tiles, row by row."""
        raise NotImplementedError

    def entry(self, prediction: Prediction, class_ids: Sequence[int], min_score: float) -> Entry:
        """Plain values. A Pillow image or an `ArrayFile` among them is saved, and its path takes its place."""
        return {name: values.tolist() for name, values in prediction.items()}

    def summary(self, entry: Entry) -> str:
        """For the terminal, once the entry's pictures are saved."""
        return ", ".join(
            f"{len(value)} {name}" if isinstance(value, list) else f"{name} {value}"
            for name, value in entry.items()
            if name != "image"
        )

    def documents(self, entries: Sequence[Entry], class_ids: Sequence[int], image_ids: ImageIds) -> dict[str, Any]:
        """More JSON files to write, by name."""
        return {}

    def as_labels(self, example: Example, prediction: Prediction, min_score: float) -> Example:
        """The example as the model would have labelled it, for its fields to draw."""
        return example.replace(**prediction)

    def thresholds(self, metrics: Mapping[str, Any]) -> np.ndarray | None:
        """Each class's best least score, where a prediction is rows that can be left out."""
        return None

    def is_confident(self, prediction: Prediction, thresholds: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def as_reported(self, example: Example, prediction: Prediction, metrics: Mapping[str, Any]) -> Example:
        """`as_labels`, at the least scores that served best in validation."""
        return self.as_labels(example, prediction, self.min_score)

    def above(self, cutoff: float) -> Self:
        """A copy whose `differences` pass over what a cap may have cut off at this score."""
        return self

    def differences(self, found: Prediction, expected: Prediction) -> dict[str, float]:
        """Between an export and its checkpoint. Each is from 0, for the same, to about 1."""
        return {
            name: float(np.abs(found[name] - values).max(initial=0) / max(np.abs(values).max(initial=0), 1))
            for name, values in expected.items()
        }
