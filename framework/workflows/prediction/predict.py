"""`interlock predict`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, cast

import numpy as np
from PIL import Image

from framework.core.console import count, progress, warn
from framework.core.errors import ConfigError, DataError, NumericError, RecordError
from framework.core.example import Example
from framework.core.schema import decided
from framework.core.storage import write_json
from framework.core.video import VideoWriter, has_pyav
from framework.engine.inference import Inference
from framework.engine.predictor import Predictor
from framework.reports.drawing import draw, save_picture
from framework.runs.run import Run
from framework.tasks.predictions import Entry, Prediction
from framework.workflows.opening import Amend, plan_of
from framework.workflows.prediction.image_ids import image_ids
from framework.workflows.prediction.inputs import Item, Picture, Shot

MinScore = float | Literal["best"] | None


def open_inference(run: Run, amend: Amend = dict, trust: bool = False, min_score: MinScore = None) -> Inference:
    if min_score not in (None, "best") and not (isinstance(min_score, int | float) and 0 <= min_score <= 1):
        raise ConfigError(f"the least score cannot be {min_score}.", "Give a score from 0 to 1, or best.")
    best, config = run.best(), run.config
    config["runtime"] |= {"onednn": False, "threads": "auto", "device": "auto"}  # oneDNN is slow on a batch of one
    plan = plan_of(config, trust, amend)
    least = min_score if isinstance(min_score, int | float) else 1
    return Inference(dataclasses.replace(plan, task=plan.task.down_to(least)), best)


class Labeller:
    """From items to entries. What an entry names, such as a mask, is written under `out`."""

    def __init__(self, predictor: Predictor, out: Path, min_score: MinScore = None, drawn: bool = True) -> None:
        self._predictor, self._out, self._drawn, self._asked = predictor, out, drawn, min_score
        self._inference = inference = predictor.inference
        self._predictions = predictions = inference.predictions
        self._thresholds = predictions.thresholds(inference.scores)
        if min_score == "best" and self._thresholds is None:
            raise ConfigError(
                "this run has no best thresholds: they are found for boxes, on a validation split.",
                "Give a score from 0 to 1.",
            )
        self._min_score = predictions.min_score if min_score is None else 0.0 if min_score == "best" else min_score
        self._shown = self._shown_at_best = 0

    def entries(self, item: Item) -> Iterator[Entry]:
        """One for each frame. Raises RecordError or OSError."""
        inference = self._inference
        with VideoWriter(self._out / "drawn" / f"{item.name}.mp4") as video:
            for frame, shot in enumerate(item.shots(inference.inputs, inference.plan.data)):
                prediction = self._predicted(item, shot)
                when = {} if shot.time is None else {"frame": frame, "time": round(shot.time, 3)}
                name = f"{item.name}/{frame:06}.png" if when else f"{item.name}.png"
                entry = self._predictions.entry(prediction, inference.class_ids, self._min_score)
                if self._drawn and shot.time is not None and has_pyav():
                    video.add(self._picture(shot, prediction), shot.time)
                elif self._drawn:
                    save_picture(self._out / "drawn" / name, self._picture(shot, prediction))
                yield {"image": str(item), **when, **self._with_pictures_saved(entry, name)}

    def warn_if_most_is_hidden(self) -> None:
        if self._asked is None and 2 * self._shown < self._shown_at_best:
            warn(
                f"the default least score of {self._min_score:g} shows {count(self._shown, 'object')}, where each "
                f"class's best threshold shows {self._shown_at_best:,}. To use those, add --min-score best"
            )

    def _predicted(self, item: Item, shot: Shot) -> Prediction:
        prediction = self._predictor(*shot.arrays)
        if not all(np.isfinite(values).all() for values in prediction.values()):
            raise NumericError(f"the prediction for {item} is not finite.", "Look for NaN in that image.")
        if self._thresholds is None:
            return prediction
        at_best = self._predictions.is_confident(prediction, self._thresholds)
        self._shown_at_best += at_best.sum()
        self._shown += self._predictions.is_confident(prediction, np.full_like(self._thresholds, self._min_score)).sum()
        return {name: values[at_best] for name, values in prediction.items()} if self._asked == "best" else prediction

    def _picture(self, shot: Shot, prediction: Prediction) -> Image.Image:
        inference = self._inference
        example = Example(
            images={field.name: array for field, array in zip(inference.inputs, shot.arrays, strict=True)},
            range=decided(inference.plan.data.range),
            class_names=inference.problem.class_names,
            target_range=inference.problem.target_range,
        )
        side = int(np.clip(max(shot.arrays[0].shape[:2]), 256, 4096))
        return draw(self._predictions.as_labels(example, prediction, self._min_score), side)

    def _with_pictures_saved(self, entry: Entry, name: str) -> Entry:
        """The first goes into `images`, and any other into a folder named by its key."""
        keys = [key for key, value in entry.items() if isinstance(value, Image.Image)]
        paths = {key: self._out / (key if place else "images") / name for place, key in enumerate(keys)}
        for key, path in paths.items():
            save_picture(path, entry[key])
        return entry | {key: str(path) for key, path in paths.items()}


def labelled(labeller: Labeller, images: Iterable[Picture | Sequence[Picture]]) -> list[Entry]:
    """For a program, which counts on an entry for each: what cannot be read is an error."""
    entries: list[Entry] = []
    for number, pictures in enumerate(images):
        item = Item(pictures if isinstance(pictures, tuple | list) else [cast(Picture, pictures)], str(number))
        try:
            entries += labeller.entries(item)
        except (RecordError, OSError) as error:
            raise DataError(f"image {item} cannot be read: {error}.", "Give paths, or uint8 RGB arrays.") from None
    labeller.warn_if_most_is_hidden()
    return entries


def predict(
    inference: Inference, items: Iterable[Item], out: Path, min_score: MinScore = None, drawn: bool = True
) -> list[Entry]:
    """Writes `predictions.json`, pictures, and the task's own files. One unreadable file costs no other its result."""
    items, failures = list(items), list[str]()
    labeller = Labeller(Predictor(inference), out, min_score, drawn)

    def readable(item: Item) -> Iterator[Entry]:
        done = 0
        try:
            for done, entry in enumerate(labeller.entries(item), 1):  # noqa: B007 (it counts for the message)
                yield entry
        except (RecordError, OSError) as error:
            failures.append(f"{item}{f', from frame {done:,} on' if done else ''}: {error}")
            warn(f"skipped {failures[-1]}")

    entries = list(progress("predict", (entry for item in items for entry in readable(item)), unit=" images"))
    if not entries:
        raise DataError(f"no image could be read: {next(iter(failures), 'there is no frame')}.", "Copy them again.")
    labeller.warn_if_most_is_hidden()
    own = inference.predictions.documents(entries, inference.class_ids, lambda: image_ids(entries, inference.plan.data))
    for name, document in {"predictions.json": entries, **own}.items():
        write_json(out / name, document)
    return entries
