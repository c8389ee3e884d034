"""`interlock export`: write the model, then hold it against the checkpoint."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from framework.core import images
from framework.core.console import silenced, warn
from framework.core.errors import ConfigError, DataError, MismatchError, RecordError, first_line, suggest
from framework.core.lazy import tf
from framework.core.ranges import span
from framework.engine.inference import Inference
from framework.plan.resolved import index_for
from framework.workflows.export.formats import write_onnx, write_saved_model, write_tflite

FORMATS = ("saved_model", "onnx", "tflite")
_CHECKED, _CALIBRATED = 8, 48
_FLOAT_TOLERANCE = 0.01


def export(
    inference: Inference, kind: str, out: Path, int8: bool = False, size: tuple[int, int] | None = None
) -> dict[str, Any]:
    if kind not in FORMATS:
        raise ConfigError(f"there is no format {kind}.", suggest(kind, FORMATS))
    if kind != "tflite" and (int8 or size):
        raise ConfigError(
            "--int8 and --size are for TFLite. The other formats are float, and take any size.", "Use --format tflite"
        )
    if out.exists() and not (out.is_dir() and kind == "saved_model" and not any(out.iterdir())):
        raise ConfigError(f"{out} exists already.", "Remove it, or choose another --out.")
    size = (size or inference.frame) if kind == "tflite" else None
    samples, origin = _samples(inference, _CALIBRATED if int8 else _CHECKED, size, needs_data=int8)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as folder:
        draft = Path(folder) / "model"
        if size:
            served = write_tflite(inference, draft, size, samples if int8 else [])
        else:
            served = (write_onnx if kind == "onnx" else write_saved_model)(inference, draft)
        pairs = [
            (served(pictures), inference.from_bytes(list(map(tf.constant, pictures))))
            for pictures in samples[:_CHECKED]
        ]
        gaps = [
            inference.predictions.differences(found, {name: values.numpy() for name, values in expected.items()})
            for found, expected in pairs
        ]
        difference = {name: float(np.max([gap[name] for gap in gaps])) for name in gaps[0]}
        document = {
            "path": out,
            "format": kind,
            "int8": int8,
            "size": size,
            "checked_on": f"{len(gaps)} {origin}",
            "difference": difference,
        }
        if not int8 and not all(gap <= _FLOAT_TOLERANCE for gap in difference.values()):
            raise MismatchError(
                f"the export differs from the checkpoint, and was not kept: {difference}.",
                "Try another format.",
                document=document,
            )
        if out.exists():
            out.rmdir()
        shutil.move(draft, out)
    return document


def _samples(
    inference: Inference, wanted: int, size: tuple[int, int] | None, needs_data: bool
) -> tuple[list[list[np.ndarray]], str]:
    """Training records as uint8 RGB."""
    try:
        with silenced():
            index = index_for(inference.plan)
        records = np.random.RandomState(0).permutation(np.flatnonzero(index.in_split("train") & index.readable))
        samples: list[list[np.ndarray]] = []
        for record in records.tolist():
            try:
                arrays = index.read(record)[: len(inference.inputs)]
            except (RecordError, OSError):  # the run left it out too
                continue
            samples.append(
                [_as_bytes((np.nan_to_num(array) - index.range[0]) / span(index.range), size) for array in arrays]
            )
            if len(samples) == wanted:
                break
        if not samples:
            raise DataError("no training record can be read.")
    except DataError as error:
        if needs_data:
            raise DataError(
                f"int8 is calibrated on the training data, but {first_line(error)}",
                "Add data.root=PATH if it has moved.",
            ) from None
        warn(f"the export is checked on noise, since {first_line(error)}")
        noise = np.random.RandomState(0).uniform(
            size=(*inference.frame, max(field.channels for field in inference.inputs))
        )
        return [[_as_bytes(noise[..., : field.channels], size) for field in inference.inputs]], "of noise"
    return samples, "training images"


def _as_bytes(fractions: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    fractions = tf.image.resize(fractions, size).numpy() if size else fractions
    pixels = np.rint(fractions.clip(0, 1) * 255).astype(np.uint8)
    return images.conform(pixels, 3, "uint8") if pixels.shape[-1] == 1 else pixels
