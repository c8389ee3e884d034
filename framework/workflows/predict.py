"""Predictions for files and folders."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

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
from framework.reports.drawing import save_picture, to_picture
from framework.reports.predictions import draw_prediction
from framework.runs.run import Run
from framework.sources.paired_folders import files_by_key
from framework.tasks.base import Prediction
from framework.workflows.opening import Amend, plan_of


def open_inference(run: Run, amend: Amend = dict, trust: bool = False, min_score: float = 1) -> Inference:
    best, config = run.best(), run.config
    config["runtime"] |= {"onednn": False, "threads": "auto", "device": "auto"}  # oneDNN is slow on a batch of one
    if config["task"].get("min_score", 0) > min_score:
        config["task"]["min_score"] = min_score
    return Inference(plan_of(config, trust, amend), best)


@dataclasses.dataclass(frozen=True)
class _Item:
    files: list[Path]
    name: str  # of its pictures in the output


def predict(
    inference: Inference, paths: Sequence[Path], out: Path, min_score: float, draw: bool = True
) -> list[dict[str, Any]]:
    """Writes `predictions.json`, pictures, and for boxes `coco.json`. One unreadable file costs no other its result."""
    items, entries, failures = list(_items(paths, inference.inputs)), [], []
    predictor, problem = Predictor(inference), inference.problem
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
        entries.append(
            {"image": str(item.files[0]), **_entry(prediction, inference, min_score, out / "images" / item.name)}
        )
        if draw:
            example = Example(
                images=dict(zip(map(str, item.files), arrays, strict=True)),
                range=decided(inference.plan.data.range),
                class_names=problem.class_names,
                target_range=problem.target_range,
            )
            side = int(np.clip(max(arrays[0].shape[:2]), 256, 4096))
            save_picture(out / "drawn" / item.name, draw_prediction(example, prediction, min_score, side))
    if not entries:
        raise DataError(f"no image could be read: {failures[0]}.", "Copy the images again.")
    write_json(out / "predictions.json", entries)
    if problem.kind == "detection":
        write_json(
            out / "coco.json", _as_coco(entries, dict(zip(problem.class_names, inference.class_ids, strict=True)))
        )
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
    pixels, bounds = images.decode(file.read_bytes()), decided(inference.plan.data.range)
    conformed = images.conform(pixels, field.channels, field.dtype)
    if field.dtype == "float32" and pixels.dtype.kind == "u":
        return np.asarray(conformed * (span(bounds) / np.iinfo(pixels.dtype).max) + bounds[0])
    return conformed


def _entry(prediction: Prediction, inference: Inference, min_score: float, path: Path) -> dict[str, Any]:
    names = inference.problem.class_names
    if "boxes" in prediction:
        kept = prediction["scores"] >= min_score
        boxes, scores = prediction["boxes"][kept].astype(float).round(2), prediction["scores"][kept]
        return {
            "boxes": boxes.tolist(),
            "scores": scores.tolist(),
            "classes": [names[number] for number in prediction["classes"][kept]],
        }
    if "probabilities" in prediction:
        chances = prediction["probabilities"]
        return {
            "class": names[chances.argmax()],
            "score": float(chances.max()),
            "probabilities": dict(zip(names, chances.tolist(), strict=True)),
        }
    if "target" in prediction:
        save_picture(path, to_picture(prediction["target"], inference.problem.target_range))
        return {"target": path}
    mask = prediction["mask"][..., 0]
    save_picture(path, _in_mask_values(np.array(inference.class_ids)[mask], max(inference.class_ids)))
    return {
        "mask": path,
        "shares": dict(zip(names, np.bincount(mask.ravel(), minlength=len(names)) / mask.size, strict=True)),
    }


def _in_mask_values(values: np.ndarray, greatest: int) -> Image.Image:
    """As the training masks were: grey levels, or colours."""
    if greatest <= 255:
        return Image.fromarray(values.astype(np.uint8))
    colours = np.where(values <= 255, values * 0x010101, values)
    return Image.fromarray((colours[..., None] >> np.array([16, 8, 0]) & 255).astype(np.uint8))


def _as_coco(entries: list[dict[str, Any]], class_ids: dict[str, int]) -> list[dict[str, Any]]:
    """An image's id is its name, as a number where it is one: the rule of COCO's own files."""
    results = []
    for entry in entries:
        stem = Path(entry["image"]).stem
        for (x0, y0, x1, y1), score, name in zip(entry["boxes"], entry["scores"], entry["classes"], strict=True):
            box = [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]
            results.append(
                {
                    "image_id": int(stem) if stem.isdecimal() else stem,
                    "file_name": entry["image"],
                    "category_id": class_ids[name],
                    "bbox": box,
                    "score": score,
                }
            )
    return results
