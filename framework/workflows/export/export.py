"""`interlock export`: write the model, then hold it against what `predict` gives."""

from pathlib import Path
from typing import Any

import numpy as np

from framework.core.console import warn
from framework.core.errors import ConfigError, DataError, MismatchError, first_line, suggest
from framework.core.lazy import tf
from framework.core.schema import Size
from framework.engine.predict.inference import Inference
from framework.engine.predict.predictor import Predictor
from framework.io.outputs import claim
from framework.io.storage import drafting, write_text
from framework.plan.scale import refuse_far_sizes
from framework.runs.documents import Scores
from framework.runs.run import Run
from framework.workflows.evaluate import evaluate
from framework.workflows.export import formats
from framework.workflows.export.card import card_for
from framework.workflows.export.formats import FORMATS
from framework.workflows.export.runtimes import UnloadableError, open_export
from framework.workflows.export.samples import Pictures, at_awkward_sizes, resized, scaled_size, training_samples
from framework.workflows.export.script import script_for, script_path
from framework.workflows.opening import Amend
from framework.workflows.thresholds import MinScore, thresholds_for

_CHECKED, _CALIBRATED = 8, 48
_FLOAT_TOLERANCE = 0.01
_IN_WORDS = {"1 - IoU of confident boxes": "the overlap of their boxes"}


def export(
    run: Run,
    inference: Inference,
    kind: str,
    out: Path,
    int8: bool = False,
    size: Size | None = None,
    min_score: MinScore = None,
    amend: Amend = dict,
    trust: bool = False,
) -> dict[str, Any]:
    """`inference` was opened with the same `min_score`, `amend` and `trust`."""
    _refuse_ahead(kind, out, int8 or bool(size))
    if kind == "tflite":
        size = size or scaled_size(inference, inference.frame)
        refuse_far_sizes(inference.plan, inference.notes, ["--size"], np.array([size]), inference.scale)
    if min_score is None and inference.predictions.thresholds(inference.scores) is not None:
        min_score = "best"
    thresholds = thresholds_for(run, inference, min_score, amend, trust)
    with tf.device(inference.device), drafting(out) as draft:
        samples, origin = training_samples(run, inference, _CALIBRATED if int8 else _CHECKED, needs_data=int8)
        serve = formats.serving_function(inference, kind, size)
        card = card_for(run, inference, serve, thresholds)
        script, checked_on = script_for(kind, out, card, inference), f"{len(samples[:_CHECKED])} {origin}"
        if size:
            samples = [resized(pictures, size) for pictures in samples]
            formats.write_tflite(serve, card, draft, samples if int8 else [])
            samples = samples[:_CHECKED]
        else:
            (formats.write_onnx if kind == "onnx" else formats.write_saved_model)(serve, card, draft)
            awkward = list(at_awkward_sizes(inference, samples[0]))
            samples, checked_on = samples + awkward, f"{checked_on} and {len(awkward)} of odd sizes"
        document = {
            "path": out,
            "script": script_path(kind, out),
            "format": kind,
            "int8": int8,
            "size": size,
            "scale": card["scale"],
            "checked_on": checked_on,
            "difference": _difference(inference, kind, draft, samples),
            "card": card,
        }
        if not int8:
            _refuse_a_difference(document)
        if kind == "saved_model":
            (draft / script_path(kind, out).name).write_text(script, encoding="utf-8")
    if kind != "saved_model":
        write_text(script_path(kind, out), script)
    return document | {"evaluation": _evaluation(run, out, amend, trust) if int8 else None}


def _refuse_ahead(kind: str, out: Path, has_tflite_options: bool) -> None:
    if kind not in FORMATS:
        raise ConfigError(f"there is no format {kind}.", suggest(kind, FORMATS))
    if kind != "tflite" and has_tflite_options:
        raise ConfigError(
            "--int8 and --size are for TFLite. The other formats are float, and take any size.", "Use --format tflite"
        )
    if out.exists() and not (out.is_dir() and kind == "saved_model" and not any(out.iterdir())):
        raise ConfigError(f"{out} exists already.", "Remove it, or choose another --out.")
    claim([out, script_path(kind, out)])


def _difference(inference: Inference, kind: str, path: Path, samples: list[Pictures]) -> dict[str, float]:
    """The greatest of each kind."""
    try:
        exported = open_export(path)
    except UnloadableError as error:
        raise MismatchError(
            f"the {FORMATS[kind]} does not load, so it was not kept: {error.reason}", _way_out(kind)
        ) from None
    predictor, names, gaps = Predictor(inference), formats.input_names(inference.inputs), []
    for pictures in samples:
        arrays = [levels.from_bytes(picture) for levels, picture in zip(inference.levels, pictures, strict=True)]
        expected, cutoff = predictor.found(*arrays)
        # After a black one, so the check also shows that a batch's members stay apart.
        batch = [pictures] if exported.size else [list(map(np.zeros_like, pictures)), pictures]
        try:
            found = exported.last_of(names, *batch)
        except Exception as error:  # each runtime has its own
            height, width = pictures[0].shape[:2]
            raise MismatchError(
                f"the {FORMATS[kind]} fails on an image of {width}x{height}, so it was not kept: {first_line(error)}",
                _way_out(kind),
            ) from None
        found.pop("class_names", None)
        gaps.append(inference.predictions.above(cutoff).differences(found, expected))
    return {name: float(np.max([gap[name] for gap in gaps])) for name in gaps[0]}


def _refuse_a_difference(document: dict[str, Any]) -> None:
    for name, gap in document["difference"].items():
        if not gap <= _FLOAT_TOLERANCE:  # or it is NaN
            raise MismatchError(
                f"the {FORMATS[document['format']]} does not predict what the run does, so it was not kept: "
                f"they differ by {gap:.2g} in {_IN_WORDS.get(name, name)}, where {_FLOAT_TOLERANCE} is allowed.",
                _way_out(document["format"]),
                document=document,
            )


def _way_out(kind: str) -> str:
    if kind == "saved_model":
        return "Check that the model draws no random numbers in inference, and treats each image of a batch alone."
    return "Export with --format saved_model, which runs the same operations as the run."


def _evaluation(run: Run, path: Path, amend: Amend, trust: bool) -> Scores | None:
    """What quantising cost. The file is there whether or not it can be scored."""
    try:
        return evaluate(run, amend, trust, export=path)
    except DataError as error:
        warn(f"what int8 costs was not measured, since {first_line(error)}")
        return None
