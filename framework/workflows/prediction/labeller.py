"""From one image or video to its entries, masks and drawings."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from framework.core.console import count, warn
from framework.core.errors import ConfigError, NumericError, RecordError, join_truncated
from framework.core.example import Example
from framework.core.parallel import thread_map
from framework.core.ranges import Range, middle
from framework.core.schema import convert, decided
from framework.engine.predict.inference import Inference
from framework.engine.predict.predictor import Found, Predictor
from framework.io.storage import replacing
from framework.io.video import VideoWriter, has_pyav
from framework.reports.drawing import draw, save_picture
from framework.tasks.predictions import ArrayFile, Entry, Prediction
from framework.workflows.prediction.inputs import InputItem, Shot
from framework.workflows.prediction.ranking import NOISE, Ranking
from framework.workflows.thresholds import Thresholds


class _Place(NamedTuple):
    """Where files of one kind go."""

    folder: Path
    suffix: str

    def path(self, item: InputItem, frame: int) -> Path:
        name = f"{item.name}/{frame:06}" if item.is_moving else item.name
        return self.folder / f"{name}{self.suffix}"


def predictor_for(inference: Inference, thresholds: Thresholds) -> Predictor:
    """It finds all that a `Labeller` reads: what is shown, what ranks an image, and what best thresholds would show."""
    best = inference.predictions.thresholds(inference.scores)
    return Predictor(inference, float(np.min([] if best is None else best, initial=min(thresholds.least, NOISE))))


class Labeller:
    """What an entry names, such as a mask, is written under `out`."""

    def __init__(
        self,
        predictor: Predictor,
        out: Path,
        thresholds: Thresholds,
        drawn: bool = True,
        stated_range: Range | None = None,
        first_folder: str = "images",
    ) -> None:
        self._predictor, self.out, self._drawn, self._thresholds = predictor, out, drawn, thresholds
        self._drawings, self._first_folder = _Place(out / "drawn", ".png"), first_folder
        self._range = None if stated_range is None else convert(Range, stated_range, "--range")
        if self._range and not np.isfinite(self._range).all():
            raise ConfigError("--range must be finite.", "For 12 bits, add --range 0 4095")
        self.inference = inference = predictor.inference
        self._predictions, self._min_score = inference.predictions, thresholds.least
        self._best = None if thresholds.asked else self._predictions.thresholds(inference.scores)
        self._shown = self._shown_at_best = 0
        self._capped: dict[str, None] = {}
        self.ranking = Ranking()  # of the entries so far

    def outputs(self, item: InputItem) -> Iterator[Path]:
        """Every file that `entries` may write. A video's length is unknown, so any frame's file there counts."""
        places = list(self._places.values())
        if self._drawn and item.is_moving and has_pyav():
            yield self._video(item)
        elif self._drawn:
            places.append(self._drawings)
        for place in places:
            yield place.path(item, 0)
            if item.is_moving:
                frames = (place.folder / item.name).glob(f"??????*{place.suffix}")
                yield from (path for path in frames if path.stem.isdecimal())

    def shots(self, item: InputItem) -> Iterator[Shot]:
        return item.shots(self.inference.levels, self.inference.plan, self._range)

    def drawing(self, item: InputItem, shot: Shot) -> Image.Image:
        return self._picture(shot, self._thresholds.apply(self._checked(item, self._predictor.found(*shot.arrays))))

    def entries(self, items: Sequence[InputItem]) -> Iterator[tuple[InputItem, Iterator[Entry]]]:
        """Each item in turn, with an entry for each frame. Taking those raises RecordError or OSError."""
        for item, ready in zip(items, thread_map(self._ahead, items, 1), strict=True):
            yield item, self._entries(item, ready or self._found(item))

    def _found(self, item: InputItem) -> Iterator[tuple[Shot, Found]]:
        for shot in self.shots(item):
            yield shot, self._predictor.found(*shot.arrays)

    def _ahead(self, item: InputItem) -> list[tuple[Shot, Found]]:
        """One image does not keep all cores busy."""
        with contextlib.suppress(RecordError, OSError):
            if item.can_go_ahead:
                return list(self._found(item))
        return []

    def _entries(self, item: InputItem, frames: Iterable[tuple[Shot, Found]]) -> Iterator[Entry]:
        inference = self.inference
        with VideoWriter(self._video(item)) as video:
            for frame, (shot, unchecked) in enumerate(frames):
                found = self._checked(item, unchecked)
                prediction = self._thresholds.apply(found)
                when = {} if shot.time is None else {"frame": frame, "time": round(shot.time, 3)}
                entry = self._predictions.entry(prediction, inference.class_ids, self._min_score)
                if self._drawn and shot.time is not None and has_pyav():
                    video.add(self._picture(shot, prediction), shot.time)
                elif self._drawn:
                    save_picture(self._drawings.path(item, frame), self._picture(shot, prediction))
                for key, place in self._places_for(entry).items():
                    _save(place.path(item, frame), entry[key])
                    entry[key] = str(place.path(item, frame))
                self.ranking.add(shot.arrays[0], found)
                yield {"image": str(item), **when, **entry}

    def warn_of_hidden_objects(self) -> None:
        if self._capped:
            warn(
                f"the cap on detections was reached in {count(len(self._capped), 'image')} "
                f"({join_truncated(self._capped, 3)}), so objects may be missing. Raise it with --max-detections"
            )
        if 2 * self._shown < self._shown_at_best:
            warn(
                f"the default least score of {self._min_score:g} shows {count(self._shown, 'object')}, where each "
                f"class's best threshold shows {self._shown_at_best:,}. To use those, add --min-score best"
            )

    @functools.cached_property
    def _places(self) -> dict[str, _Place]:
        """Only an entry tells which files a task yields, so one is made for a small blank image."""
        inference = self.inference
        blank = [
            np.full((8, 8, levels.spec.channels), middle(levels.range), levels.spec.dtype)
            for levels in inference.levels
        ]
        return self._places_for(self._predictions.entry(self._predictor(*blank), inference.class_ids, self._min_score))

    def _places_for(self, entry: Entry) -> dict[str, _Place]:
        """An entry's first file goes into the first folder, and any other into a folder named by its key."""
        places: dict[str, _Place] = {}
        for key, value in entry.items():
            if isinstance(value, Image.Image | ArrayFile):
                suffix = ".npy" if isinstance(value, ArrayFile) else ".png"
                places[key] = _Place(self.out / (key if places else self._first_folder), suffix)
        return places

    def _video(self, item: InputItem) -> Path:
        return self._drawings.folder / f"{item.name}.mp4"

    def _checked(self, item: InputItem, found: Found) -> Prediction:
        padded, cutoff = found
        if not all(np.isfinite(values).all() for values in padded.values()):
            raise NumericError(f"the prediction for {item} is not finite.", "Look for huge values in that image.")
        if cutoff and cutoff >= self._min_score:
            self._capped[str(item)] = None
        prediction = self._predictions.trim(padded)
        if self._best is not None:
            self._shown_at_best += self._predictions.is_confident(prediction, self._best).sum()
            self._shown += self._predictions.is_confident(prediction, np.full_like(self._best, self._min_score)).sum()
        return prediction

    def _picture(self, shot: Shot, prediction: Prediction) -> Image.Image:
        inference = self.inference
        example = Example(
            images={field.name: array for field, array in zip(inference.inputs, shot.arrays, strict=True)},
            range=decided(inference.plan.data.range),
            class_names=inference.problem.class_names,
            target_range=inference.problem.target_range,
        )
        side = int(np.clip(max(shot.arrays[0].shape[:2]), 256, 4096))
        return draw(self._predictions.as_labels(example, prediction, self._min_score), side)


def _save(path: Path, content: Image.Image | ArrayFile) -> None:
    if isinstance(content, Image.Image):
        save_picture(path, content)
        return
    with replacing(path) as file:
        content.save(file)
