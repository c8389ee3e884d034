"""`interlock export`: write the model, then hold it against what `predict` gives."""

from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, MismatchError, first_line, suggest
from framework.engine.predict.inference import Inference
from framework.engine.predict.predictor import Predictor
from framework.io.outputs import claim
from framework.io.storage import drafting
from framework.plan.scale import refuse_far_sizes
from framework.runs.run import Run
from framework.workflows.export.formats import Served, write_onnx, write_saved_model, write_tflite
from framework.workflows.export.samples import Pictures, at_awkward_sizes, resized, scaled_size, training_samples

FORMATS = ("saved_model", "onnx", "tflite")
_CHECKED, _CALIBRATED = 8, 48
_FLOAT_TOLERANCE = 0.01


def export(
    run: Run, inference: Inference, kind: str, out: Path, int8: bool = False, size: tuple[int, int] | None = None
) -> dict[str, Any]:
    if kind not in FORMATS:
        raise ConfigError(f"there is no format {kind}.", suggest(kind, FORMATS))
    if kind != "tflite" and (int8 or size):
        raise ConfigError(
            "--int8 and --size are for TFLite. The other formats are float, and take any size.", "Use --format tflite"
        )
    if out.exists() and not (out.is_dir() and kind == "saved_model" and not any(out.iterdir())):
        raise ConfigError(f"{out} exists already.", "Remove it, or choose another --out.")
    claim([out])
    if kind == "tflite":
        size = size or scaled_size(inference, inference.frame)
        refuse_far_sizes(inference.plan, inference.notes, ["--size"], np.array([size]), inference.scale)
    samples, origin = training_samples(run, inference, _CALIBRATED if int8 else _CHECKED, needs_data=int8)
    checked_on = f"{len(samples[:_CHECKED])} {origin}"
    with drafting(out) as draft:
        if size:
            samples = [resized(pictures, size) for pictures in samples]
            served = write_tflite(inference, draft, size, samples if int8 else [])
            samples = samples[:_CHECKED]
        else:
            served = (write_onnx if kind == "onnx" else write_saved_model)(inference, draft)
            awkward = list(at_awkward_sizes(inference, samples[0]))
            samples, checked_on = samples + awkward, f"{checked_on} and {len(awkward)} of odd sizes"
        difference = _difference(inference, served, samples)
        document = {
            "path": out,
            "format": kind,
            "int8": int8,
            "size": size,
            "scale": _scale_inside(inference),
            "checked_on": checked_on,
            "difference": difference,
        }
        if not int8 and not all(gap <= _FLOAT_TOLERANCE for gap in difference.values()):
            raise MismatchError(
                f"the export differs from `predict`, and was not kept: {difference}.",
                "Try another format.",
                document=document,
            )
    return document


def _difference(inference: Inference, served: Served, samples: list[Pictures]) -> dict[str, float]:
    """The greatest of each kind."""
    predictor, gaps = Predictor(inference), []
    for pictures in samples:
        arrays = [levels.from_bytes(picture) for levels, picture in zip(inference.levels, pictures, strict=True)]
        expected, cutoff = predictor.found(*arrays)
        try:
            found = served(pictures)
        except Exception as error:  # each runtime has its own
            height, width = pictures[0].shape[:2]
            raise MismatchError(
                f"the export fails on an image of {width}x{height}, and was not kept: {first_line(error)}",
                "Try another format.",
            ) from None
        gaps.append(inference.predictions.above(cutoff).differences(found, expected))
    return {name: float(np.max([gap[name] for gap in gaps])) for name in gaps[0]}


def _scale_inside(inference: Inference) -> float | str | None:
    """The `--scale` with which `predict` gives the same at every size."""
    if not inference.depends_on_scale:
        return None
    return inference.scale or (1 if inference.plan.input.fit == "crop" else "fit")
