"""Writing each format, and loading it back as its users would."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import MismatchError, first_line, missing_extra
from framework.core.lazy import Tensor, native_logs_held_back, tf
from framework.engine.predict.inference import Inference
from framework.tasks.predictions import Prediction

Served = Callable[[list[np.ndarray]], Prediction]
_OPSET = 18
_QUANTISED_OPS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _input_names(inference: Inference) -> list[str]:
    names = [re.sub(r"\W", "_", field.name, flags=re.ASCII).lower() for field in inference.inputs]
    return ["image"] if len(names) == 1 else [name if name[0].isalpha() else f"image_{name}" for name in names]


def _module(inference: Inference, size: tuple[int, int] | None = None) -> Any:
    """Without a `size`, it takes any number of pictures of any one size."""

    def serve(*pictures: Tensor) -> dict[str, Tensor]:
        names = {"class_names": tf.constant(inference.problem.class_names)} if inference.problem.class_names else {}
        return inference.from_batch(list(pictures)) | names

    shape = [1, *size] if size else [None] * 3
    specs = [
        tf.TensorSpec([*shape, 3 if field.channels == 1 else field.channels], tf.uint8, name)
        for name, field in zip(_input_names(inference), inference.inputs, strict=True)
    ]
    module = tf.Module()
    module.serve = tf.function(serve, specs, autograph=False)
    return module


def write_saved_model(inference: Inference, path: Path) -> Served:
    module = _module(inference)
    tf.saved_model.save(module, str(path), module.serve.get_concrete_function())
    loaded = tf.saved_model.load(str(path))
    return _in_a_batch(inference, lambda batch: loaded.signatures["serving_default"](**batch))


def write_onnx(inference: Inference, path: Path) -> Served:
    try:
        import onnxruntime
        import tf2onnx
    except ImportError:
        raise missing_extra("ONNX", "onnx") from None
    serve = _module(inference).serve
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), native_logs_held_back():
            warnings.simplefilter("ignore")
            tf2onnx.convert.from_function(serve, serve.input_signature, _OPSET, output_path=str(path))
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # an op of a user's model that ONNX lacks
        raise _cannot_express("ONNX", error) from None
    names = [output.name for output in session.get_outputs()]
    return _in_a_batch(inference, lambda batch: dict(zip(names, session.run(names, batch), strict=True)))


def _cannot_express(name: str, error: Exception) -> MismatchError:
    return MismatchError(f"{name} cannot express this model: {first_line(error)}", "Use --format saved_model")


def _in_a_batch(inference: Inference, run: Callable[[dict[str, np.ndarray]], dict[str, Any]]) -> Served:
    """The pictures go second, after a black one, so the check also shows that a batch's members stay apart."""

    def served(pictures: list[np.ndarray]) -> Prediction:
        batches = (np.stack([np.zeros_like(picture), picture]) for picture in pictures)
        return _row(run(dict(zip(_input_names(inference), batches, strict=True))), 1)

    return served


def _row(outputs: dict[str, Any], row: int) -> Prediction:
    return {name: np.asarray(values)[row] for name, values in outputs.items() if name != "class_names"}


def write_tflite(
    inference: Inference, path: Path, size: tuple[int, int], calibration: list[list[np.ndarray]]
) -> Served:
    """With pictures for `calibration`, the network is int8. Decoding boxes in 8 bits would cost whole pixels."""
    module, names = _module(inference, size), _input_names(inference)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.serve.get_concrete_function()], module)

    def feed(pictures: list[np.ndarray]) -> dict[str, np.ndarray]:
        return {name: picture[None] for name, picture in zip(names, pictures, strict=True)}

    with warnings.catch_warnings(), native_logs_held_back(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            content = converter.convert()
        except Exception as error:  # an op of a user's model that TFLite lacks
            raise _cannot_express("TFLite", error) from None
        if calibration:
            content = _quantised(content, converter, list(map(feed, calibration)))
        path.write_bytes(content)
        runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
        black = {name: np.zeros(spec["shape"], np.uint8) for name, spec in runner.get_input_details().items()}
        runner(**black)  # the first call logs, so it is made here
    return lambda pictures: _row(runner(**feed(pictures)), 0)


def _quantised(content: bytes, converter: Any, feeds: list[dict[str, np.ndarray]]) -> bytes:
    operations = tf.lite.Interpreter(
        model_content=content,
        experimental_op_resolver_type=tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )._get_ops_details()
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: iter(feeds)
    in_float = sorted({operation["op_name"] for operation in operations} - set(_QUANTISED_OPS))
    options = tf.lite.experimental.QuantizationDebugOptions(denylisted_ops=in_float)
    debugger = tf.lite.experimental.QuantizationDebugger(
        converter=converter, debug_dataset=converter.representative_dataset, debug_options=options
    )
    return bytes(debugger.get_nondebug_quantized_model())
