"""What pretrained weights decide about the model that takes them."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

from framework.core.errors import ConfigError
from framework.models.base import Model
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run

_INHERITED = ("input_range", "normalize", "width", "channels", "separable")


def kind_of_weights(weights: str | None) -> Literal["keras", "timm", "run"] | None:
    if not weights:
        return None
    if weights == "imagenet" or weights.endswith((".h5", ".keras")):
        return "keras"
    return "timm" if weights.startswith("timm/") or weights.endswith(".safetensors") else "run"


def checkpoint_at(weights: str) -> Checkpoint:
    return Checkpoint.load(Path(weights)) if weights.endswith(".npz") else Run.open(weights).best()


def refuse_misfit_weights(model: Model) -> None:
    kind, backbone = kind_of_weights(model.weights), getattr(model, "backbone", None)
    if kind == "timm" and (backbone != "resnet18" or getattr(model, "width", 1) not in (1, "auto")):
        raise ConfigError(
            f"model.weights={model.weights} is taken to be a ResNet-18.", "Set model.backbone=resnet18 model.width=1"
        )
    if kind == "keras" and backbone not in ("mobilenet_v1", "mobilenet_v2"):
        raise ConfigError(
            f"model.weights={model.weights} is taken to be one of Keras's MobileNets.",
            "Set model.backbone=mobilenet_v1 or mobilenet_v2",
        )
    if kind == "keras" and model.input_range not in ("auto", (-1, 1)):
        raise ConfigError("Keras's MobileNets take pixels in [-1, 1].", "Set model.input_range=auto")


def inherited(model: Model) -> Model:
    """Fill in `auto` settings. A saved config has none left, so opening a run never looks for its first weights."""
    kind, undecided = (
        kind_of_weights(model.weights),
        [name for name in _INHERITED if getattr(model, name, None) == "auto"],
    )
    theirs: dict[str, Any] = {"normalize": False}
    if kind in ("timm", "keras"):
        theirs = {"normalize": kind == "timm", "input_range": (-1.0, 1.0)} | ({"width": 1.0} if kind == "timm" else {})
    elif kind == "run" and undecided:
        path = Path(str(model.weights))
        home = Run(path.parent.parent if path.suffix == ".npz" else path)
        theirs |= Run.open(home.folder).config["model"] if home.exists or path.suffix != ".npz" else {}
    chosen: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in theirs.items() if name in undecided
    }
    return dataclasses.replace(model, **chosen)
