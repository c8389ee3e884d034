"""Predictions for files and folders."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from framework.core import images
from framework.core.console import progress, warn
from framework.core.errors import DataError, NumericError, RecordError, join_truncated
from framework.core.example import Example
from framework.core.paths import IMAGE_SUFFIXES, child, name_under, walk
from framework.core.ranges import span
from framework.core.schema import decided
from framework.core.storage import write_json
from framework.engine.inference import Inference
from framework.engine.predictor import Predictor
from framework.index.image_specs import ImageSpec
from framework.reports.drawing import draw, save_picture
from framework.runs.run import Run
from framework.sources.pairs.matching import files_by_key
from framework.tasks.predictions import Entry
from framework.workflows.opening import Amend, plan_of


def open_inference(run: Run, amend: Amend = dict, trust: bool = False, min_score: float | None = None) -> Inference:
    best, config = run.best(), run.config
    config["runtime"] |= {"onednn": False, "threads": "auto", "device": "auto"}  # oneDNN is slow on a batch of one
    plan = plan_of(config, trust, amend)
    return Inference(dataclasses.replace(plan, task=plan.task.down_to(1 if min_score is None else min_score)), best)


@dataclasses.dataclass(frozen=True)
class _Item:
    files: list[Path]
    name: str  # of its pictures in the output


def predict(
    inference: Inference, paths: Sequence[Path], out: Path, min_score: float | None = None, drawn: bool = True
) -> list[Entry]:
    """Writes `predictions.json`, pictures, and the task's own files. One unreadable file costs no other its result."""
    items, entries, failures = list(_items(paths, inference.inputs)), [], []
    predictor, problem, predictions = Predictor(inference), inference.problem, inference.predictions
    min_score = predictions.min_score if min_score is None else min_score
    for item in progress("predict", items, unit=" images"):
        try:
            arrays = [_read(file, field, inference) for file, field in zip(item.files, inference.inputs, strict=True)]
            if len({array.shape[:2] for array in arrays}) > 1:
                raise RecordError("its input images differ in size")
        except (RecordError, OSError) as error:
            failures.append(f"{item.files[0]}: {error}")
            warn(f"skipped {failures[-1]}")
            continue
        prediction = predictor(*arrays)
        if not all(np.isfinite(values).all() for values in prediction.values()):
            raise NumericError(f"the prediction for {item.files[0]} is not finite.", "Look for NaN in that image.")
        entry = predictions.entry(prediction, inference.class_ids, min_score)
        entries.append({"image": str(item.files[0]), **_with_pictures_saved(entry, out, item.name)})
        if drawn:
            example = Example(
                images=dict(zip(map(str, item.files), arrays, strict=True)),
                range=decided(inference.plan.data.range),
                class_names=problem.class_names,
                target_range=problem.target_range,
            )
            side = int(np.clip(max(arrays[0].shape[:2]), 256, 4096))
            save_picture(out / "drawn" / item.name, draw(predictions.as_labels(example, prediction, min_score), side))
    if not entries:
        raise DataError(f"no image could be read: {failures[0]}.", "Copy the images again.")
    for name, document in {"predictions.json": entries, **predictions.documents(entries, inference.class_ids)}.items():
        write_json(out / name, document)
    return entries


def _items(paths: Sequence[Path], inputs: list[ImageSpec]) -> Iterator[_Item]:
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist.", "Give image files, or folders of them.")
    if len(inputs) == 1:
        groups = [
            (path, [file]) for path in paths for file in ([path] if path.is_file() else walk(path, IMAGE_SUFFIXES))
        ]
    elif all(path.is_file() for path in paths) and len(paths) == len(inputs):
        groups = [(paths[0], list(paths))]
    else:
        folders = [[child(path, field.name) or path / field.name for field in inputs] for path in paths]
        indexed = [(own, list(map(files_by_key, own))) for own in folders]
        groups = [
            (own[0], [files.get(key, folder / first.name) for folder, files in zip(own, by_key, strict=True)])
            for own, by_key in indexed
            for key, first in by_key[0].items()
        ]
    if not groups:
        wanted = (
            f"This model takes {join_truncated(field.name for field in inputs)}: give a file or a subfolder for each."
        )
        raise DataError(
            f"there is no image in {', '.join(map(str, paths))}.",
            wanted if len(inputs) > 1 else "Give image files, or folders of them.",
        )
    taken: set[str] = set()
    for root, files in groups:
        stem = name = name_under(root, files[0]).rsplit(".", 1)[0]
        while name.casefold() in taken:
            name = f"{stem}-{len(taken)}" if name == stem else f"{name}-"
        taken.add(name.casefold())
        yield _Item(files, f"{name}.png")


def _read(file: Path, field: ImageSpec, inference: Inference) -> np.ndarray:
    """An ordinary picture for a model of float arrays is taken to fill their range."""
    data, bounds = inference.plan.data, decided(inference.plan.data.range)
    pixels = images.decode(file.read_bytes(), channels=field.channels, full_tiff=data.full_tiff)
    conformed = images.conform(pixels, field.channels, field.dtype)
    if field.dtype == "float32" and pixels.dtype.kind == "u":
        return np.asarray(conformed * (span(bounds) / np.iinfo(pixels.dtype).max) + bounds[0])
    return conformed


def _with_pictures_saved(entry: Entry, out: Path, name: str) -> Entry:
    """The first goes into `images`, and any other into a folder named by its key."""
    keys = [key for key, value in entry.items() if isinstance(value, Image.Image)]
    paths = {key: out / (key if place else "images") / name for place, key in enumerate(keys)}
    for key, path in paths.items():
        save_picture(path, entry[key])
    return entry | paths
