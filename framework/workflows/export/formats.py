"""Writing each format, and loading it back as its users would."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.lazy import Tensor, native_logs_held_back, tf
from framework.engine.inference import Inference
from framework.tasks.predictions import Prediction

Served = Callable[[list[np.ndarray]], Prediction]
_QUANTISED_OPS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _input_names(inference: Inference) -> list[str]:
    names = [re.sub(r"\W", "_", field.name, flags=re.ASCII).lower() for field in inference.inputs]
    return ["image"] if len(names) == 1 else [name if name[0].isalpha() else f"image_{name}" for name in names]


def _module(inference: Inference, size: tuple[int | None, int | None]) -> Any:
    def serve(*pictures: Tensor) -> dict[str, Tensor]:
        found = inference.from_bytes([picture[0] for picture in pictures])
        names = {"class_names": tf.constant(inference.problem.class_names)} if inference.problem.class_names else {}
        return {name: values[None] for name, values in found.items()} | names

    specs = [
        tf.TensorSpec([1, *size, 3 if field.channels == 1 else field.channels], tf.uint8, name)
        for name, field in zip(_input_names(inference), inference.inputs, strict=True)
    ]
    module = tf.Module()
    module.serve = tf.function(serve, specs, autograph=False)
    return module


def write_saved_model(inference: Inference, path: Path) -> Served:
    module = _module(inference, (None, None))
    tf.saved_model.save(module, str(path), module.serve.get_concrete_function())
    loaded = tf.saved_model.load(str(path))

    def served(pictures: list[np.ndarray]) -> Prediction:
        inputs = {
            name: tf.constant(picture[None]) for name, picture in zip(_input_names(inference), pictures, strict=True)
        }
        return {name: values.numpy()[0] for name, values in loaded.signatures["serving_default"](**inputs).items()}

    return served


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
        content = converter.convert()
        if calibration:
            content = _quantised(content, converter, list(map(feed, calibration)))
        path.write_bytes(content)
        runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
        runner(
            **{name: np.zeros(spec["shape"], np.uint8) for name, spec in runner.get_input_details().items()}
        )  # logs once
    return lambda pictures: {name: values[0] for name, values in runner(**feed(pictures)).items()}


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
