"""An export, loaded in its format's own runtime."""

import dataclasses
import json
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, InterlockError, first_line, missing_extra
from framework.core.lazy import native_logs_held_back, tf
from framework.core.schema import Size
from framework.tasks.predictions import Prediction
from framework.workflows.export.card import Card
from framework.workflows.export.formats import CARD
from framework.workflows.export.samples import Pictures


@dataclasses.dataclass(frozen=True)
class Export:
    kind: str
    card: Card | None  # early releases wrote none
    run: Callable[..., dict[str, Any]]  # takes a batch for each input, by name
    size: Size | None = None  # the only one that it takes

    def last_of(self, names: list[str], *examples: Pictures) -> Prediction:
        """The examples go in as one batch. `names` are the inputs'."""
        batches = map(np.stack, zip(*examples, strict=True))
        outputs = self.run(**dict(zip(names, batches, strict=True)))
        return {
            name: np.asarray(rows) if name == "class_names" else np.asarray(rows)[-1] for name, rows in outputs.items()
        }


def open_export(path: Path) -> Export:
    """The content tells the format, whatever the file is named."""
    advice = "Give the file or folder that `interlock export` wrote."
    if not path.exists():
        raise ConfigError(f"{path} does not exist.", advice)
    try:
        with warnings.catch_warnings(), native_logs_held_back():
            warnings.simplefilter("ignore")
            if path.is_dir():
                return _saved_model(path)
            with path.open("rb") as file:
                is_tflite = file.read(8).endswith(b"TFL3")
            return _tflite(path) if is_tflite else _onnx(path)
    except InterlockError:
        raise
    except Exception as error:  # each runtime has its own
        raise UnloadableError(path, first_line(error), advice) from None


class UnloadableError(ConfigError):
    def __init__(self, path: Path, reason: str, advice: str) -> None:
        super().__init__(f"{path} does not load as a SavedModel, an ONNX file or a TFLite file: {reason}", advice)
        self.reason = reason


def _saved_model(path: Path) -> Export:
    model, card = tf.saved_model.load(str(path)), path / "assets.extra" / CARD

    def run(**batches: np.ndarray) -> dict[str, Any]:
        return dict(model.signatures["serving_default"](**batches))

    return Export("saved_model", json.loads(card.read_bytes()) if card.exists() else None, run)


def _onnx(path: Path) -> Export:
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("ONNX", "onnx") from None
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(**batches: np.ndarray) -> dict[str, Any]:
        return dict(zip(names, session.run(names, batches), strict=True))

    return Export("onnx", json.loads(session.get_modelmeta().custom_metadata_map.get(CARD, "null")), run)


def _tflite(path: Path) -> Export:
    runner, card = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner(), None
    if zipfile.is_zipfile(path):
        card = json.loads(zipfile.Path(path, CARD).read_bytes())
    black = {name: np.zeros(spec["shape"], np.uint8) for name, spec in runner.get_input_details().items()}
    runner(**black)  # the first call logs, so it is made here
    _, height, width, _ = next(iter(black.values())).shape
    return Export("tflite", card, runner, (height, width))
