"""Writing each format, with its card inside."""

import contextlib
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.core.errors import MismatchError, first_line, missing_extra
from framework.core.lazy import Tensor, native_logs_held_back, tf
from framework.core.schema import Size
from framework.engine.predict.inference import Inference
from framework.index.pixels.image_specs import ImageSpec
from framework.io.storage import to_json
from framework.workflows.export.card import Card
from framework.workflows.export.quantisation import quantised
from framework.workflows.export.samples import Pictures

FORMATS = {"saved_model": "SavedModel", "onnx": "ONNX file", "tflite": "TFLite file"}
CARD = "interlock.json"
_OPSET = 18


def input_names(inputs: list[ImageSpec]) -> list[str]:
    names = [re.sub(r"\W", "_", field.name, flags=re.ASCII).lower() for field in inputs]
    return ["image"] if len(names) == 1 else [name if name[0].isalpha() else f"image_{name}" for name in names]


def serving_function(inference: Inference, kind: str, size: Size | None = None) -> Any:
    """Without a `size`, it takes any number of pictures of any one size."""

    def serve(*pictures: Tensor) -> dict[str, Tensor]:
        outputs = inference.from_batch(list(pictures))
        if not inference.problem.class_names:
            return outputs
        names = tf.constant(inference.problem.class_names)
        if kind == "saved_model":  # TF Serving cuts every output into a row for each image
            names = tf.tile(names[None], [tf.shape(pictures[0])[0], 1])
        return outputs | {"class_names": names}

    shape = [1, *size] if size else [None] * 3
    specs = [
        tf.TensorSpec([*shape, 3 if field.channels == 1 else field.channels], tf.uint8, name)
        for name, field in zip(input_names(inference.inputs), inference.inputs, strict=True)
    ]
    return tf.function(serve, specs, autograph=False)


def write_saved_model(serve: Any, card: Card, path: Path) -> None:
    tf.saved_model.save(_module(serve), str(path), serve.get_concrete_function())
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / CARD).write_text(to_json(card, indent=2))


def write_onnx(serve: Any, card: Card, path: Path) -> None:
    try:
        import tf2onnx
    except ImportError:
        raise missing_extra("ONNX", "onnx") from None
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with _converting("ONNX"):
        model, _ = tf2onnx.convert.from_function(serve, serve.input_signature, _OPSET)
    model.metadata_props.add(key=CARD, value=to_json(card))
    path.write_bytes(model.SerializeToString())


def write_tflite(serve: Any, card: Card, path: Path, calibration: list[Pictures]) -> None:
    """With pictures for `calibration`, the network is int8."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([serve.get_concrete_function()], _module(serve))
    names = [spec.name for spec in serve.input_signature]
    feeds = [{name: one[None] for name, one in zip(names, pictures, strict=True)} for pictures in calibration]
    with _converting("TFLite"):
        content = converter.convert()
        if feeds:
            content = quantised(content, feeds)
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a") as archive:  # where TFLite's own tools put a model's associated files
        archive.writestr(zipfile.ZipInfo(CARD), to_json(card, indent=2))


def _module(serve: Any) -> Any:
    module = tf.Module()
    module.serve = serve
    return module


@contextlib.contextmanager
def _converting(name: str) -> Iterator[None]:
    with warnings.catch_warnings(), native_logs_held_back(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            yield
        except Exception as error:  # an op of a user's model that the format lacks
            raise MismatchError(
                f"{name} cannot express this model: {first_line(error)}", "Use --format saved_model"
            ) from None
