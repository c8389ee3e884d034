"""Predictions for a program."""

import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from framework.core.errors import DataError, RecordError
from framework.plan.levels import RangeError
from framework.tasks.predictions import Entry
from framework.workflows.prediction.inputs import InputItem, Picture, Shot, items_in
from framework.workflows.prediction.labeller import Labeller
from framework.workflows.prediction.predict import refuse_ahead

Pictures = Picture | Iterable[Picture | Sequence[Picture]]


class Result(dict[str, Any]):
    """An entry of `predictions.json` that can draw itself. A notebook shows the drawing."""

    def __init__(self, entry: Entry, drawing: Callable[[], Image.Image]) -> None:
        super().__init__(entry)
        self._drawing = drawing

    def draw(self) -> Image.Image:
        """The image is read and predicted again, so that a long list of results holds no pixels."""
        return self._drawing()

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.draw().save(content, "PNG")
        return content.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a pickle cannot hold the model


class _Drawings:
    """Of one item. A video is read on from the last frame that was drawn."""

    def __init__(self, labeller: Labeller, item: InputItem) -> None:
        self._labeller, self._item, self._next = labeller, item, 0
        self._shots: Iterator[Shot] = iter(())

    def of_frame(self, frame: int) -> Image.Image:
        shots, skipped = self._shots, frame - self._next
        if not self._next or skipped < 0:
            shots, skipped = self._labeller.shots(self._item), frame
        try:
            shot = next(itertools.islice(shots, skipped, None))
        except (RecordError, OSError) as error:
            raise DataError(
                f"image {self._item} cannot be read again: {error}.", "Draw it while it is there."
            ) from None
        if self._item.is_moving:
            self._shots, self._next = shots, frame + 1
        return self._labeller.drawing(self._item, shot)


def results_for(labeller: Labeller, images: Pictures) -> Any:
    """One result for one still image, and otherwise a list. A program counts on each, so a bad image is an error."""
    if isinstance(images, str | Path) and Path(images).is_dir():
        return _results(labeller, list(items_in([Path(images)], labeller.inference.inputs)))
    if isinstance(images, str | Path | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
        item = InputItem([images], "0")
        results = _results(labeller, [item])
        return results if item.is_moving else results[0]
    groups: Iterable[Any] = (pictures if isinstance(pictures, tuple | list) else [pictures] for pictures in images)
    return _results(labeller, [InputItem(pictures, str(number)) for number, pictures in enumerate(groups)])


def _results(labeller: Labeller, items: list[InputItem]) -> list[Result]:
    refuse_ahead(labeller, items)
    results = []
    for item, entries in labeller.entries(items):
        drawings = _Drawings(labeller, item)
        try:
            for frame, entry in enumerate(entries):
                results.append(Result(entry, functools.partial(drawings.of_frame, frame)))
        except RangeError as error:
            raise DataError(f"image {item} cannot be used: {error}.", "State its range: range=(LOW, HIGH)") from None
        except (RecordError, OSError) as error:
            advice = "Give paths, Pillow images or uint8 RGB arrays."
            raise DataError(f"image {item} cannot be read: {error}.", advice) from None
    labeller.warn_of_hidden_objects()
    return results
