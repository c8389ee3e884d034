"""`interlock predict`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from framework.core.console import count, progress, warn
from framework.core.errors import ConfigError, DataError, RecordError
from framework.engine.predict.inference import Inference
from framework.io.outputs import claim
from framework.io.storage import write_json
from framework.plan.levels import RangeError
from framework.plan.scale import Scale, refuse_far_sizes
from framework.runs.run import Run
from framework.tasks.predictions import Entry
from framework.workflows.opening import Amend, plan_of
from framework.workflows.prediction.image_ids import image_ids
from framework.workflows.prediction.inputs import InputItem, Picture
from framework.workflows.prediction.labeller import Labeller, MinScore

_ENTRIES = "predictions.json"
_STATE_THE_RANGE = "To convert it, say what its darkest and brightest possible values are: --range LOW HIGH"


def open_inference(
    run: Run,
    amend: Amend = dict,
    trust: bool = False,
    min_score: MinScore = None,
    scale: Scale = None,
    max_detections: int | None = None,
) -> Inference:
    if min_score not in (None, "best") and not (isinstance(min_score, int | float) and 0 <= min_score <= 1):
        raise ConfigError(f"the least score cannot be {min_score}.", "Give a score from 0 to 1, or best.")
    best, config = run.best(), run.config
    config["runtime"] |= {"onednn": False, "threads": "auto", "device": "auto"}  # oneDNN is slow on a batch of one
    if max_detections is not None:
        if "max_detections" not in config["task"]:
            raise ConfigError("--max-detections is for boxes, and this run finds none.", "Leave it out.")
        config["task"]["max_detections"] = max_detections
    plan = plan_of(config, trust, amend, unused=("data", "metrics", "optimizer"))
    least = min_score if isinstance(min_score, int | float) else 1
    return Inference(dataclasses.replace(plan, task=plan.task.with_min_score(least)), best, scale)


def labelled(labeller: Labeller, images: Iterable[Picture | Sequence[Picture]]) -> list[Entry]:
    """For a program, which counts on an entry for each: what cannot be used is an error."""
    items = [
        InputItem(pictures if isinstance(pictures, tuple | list) else [cast(Picture, pictures)], str(number))
        for number, pictures in enumerate(images)
    ]
    _refuse_ahead(labeller, items)
    entries: list[Entry] = []
    for item in items:
        try:
            entries += labeller.entries(item)
        except RangeError as error:
            raise DataError(f"image {item} cannot be used: {error}.", "State its range: range=(LOW, HIGH)") from None
        except (RecordError, OSError) as error:
            raise DataError(f"image {item} cannot be read: {error}.", "Give paths, or uint8 RGB arrays.") from None
    labeller.warn_of_hidden_objects()
    return entries


def predict(labeller: Labeller, items: Iterable[InputItem]) -> list[Entry]:
    """Writes `predictions.json`, pictures, and the task's own files. One unusable file costs no other its result."""
    inference, items, failures = labeller.inference, list(items), list[str]()
    advice = "Check that file, or copy it again."
    names = inference.predictions.documents([], inference.class_ids, list)
    _refuse_ahead(labeller, items, [labeller.out / name for name in (_ENTRIES, *names)])

    def usable(item: InputItem) -> Iterator[Entry]:
        nonlocal advice
        done = 0
        try:
            for entry in labeller.entries(item):
                done += 1
                yield entry
        except (RecordError, OSError) as error:
            failures.append(f"{item}{f', from frame {done:,} on' if done else ''}: {error}")
            warn(f"skipped {failures[-1]}")
            if isinstance(error, RangeError):
                advice = _STATE_THE_RANGE

    entries = list(progress("predict", (entry for item in items for entry in usable(item)), unit=" images"))
    if not entries:
        raise DataError(f"no image could be used: {next(iter(failures), 'there is no frame')}.", advice)
    if failures:
        warn(f"skipped {len(failures):,} of {count(len(items), 'file')}. {advice}")
    labeller.warn_of_hidden_objects()
    documents = inference.predictions.documents(
        entries, inference.class_ids, lambda: image_ids(entries, inference.plan.data)
    )
    for name, document in {_ENTRIES: entries, **documents}.items():
        write_json(labeller.out / name, document)
    return entries


def _refuse_ahead(labeller: Labeller, items: Sequence[InputItem], documents: Sequence[Path] = ()) -> None:
    """What would spoil the whole command is refused before anything is written."""
    inference = labeller.inference
    if inference.depends_on_scale:
        sized = [(f"image {item}", size) for item in items if (size := item.size(inference.plan.data))]
        names, sizes = [name for name, _ in sized], np.array([size for _, size in sized])
        refuse_far_sizes(inference.plan, inference.notes, names, sizes, inference.scale)
    if not labeller.out.exists():
        claim([labeller.out])
        return
    outputs = [*documents, *(path for item in items for path in labeller.outputs(item))]
    inputs = {file.resolve() for item in items for file in item.files}
    if reused := next((path for path in outputs if path.resolve() in inputs), None):
        raise ConfigError(f"{reused} is one of the images to predict for, and would be lost.", "Choose another --out.")
    claim(outputs)
