"""What pretrained weights decide about the model that takes them."""

import dataclasses
import typing
from pathlib import Path
from typing import Any, Literal, TypeVar

from framework.core.errors import ConfigError
from framework.core.schema import Config, convert, dump, public_name
from framework.models.backbones.catalog import FAMILIES
from framework.models.backbones.hub import HubCheckpoint, is_hub_checkpoint
from framework.models.backbones.keras_mobilenet import KerasMobileNet
from framework.models.base import Backboned, Model, filled, unset_settings
from framework.pipeline.framing import Framing
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run

T = TypeVar("T", Model, Framing)
_FIRST_DECIDED = ("input_range", "normalize", "backbone", "width", "freeze", "rate_groups")
_OF_TRAINING = ("weights", "allow_missing", "freeze", "dropout", "fuse_layers")
_NOT_ARCHITECTURE = (*_OF_TRAINING, "matcher", "criterion", "postprocessor")


def kind_of_weights(weights: str | None) -> Literal["keras", "hub", "run"] | None:
    if not weights:
        return None
    if weights == "imagenet" or weights.endswith((".h5", ".keras")):
        return "keras"
    return "hub" if is_hub_checkpoint(weights) else "run"


def brings_architecture(weights: str | None) -> bool:
    """Keras's files and a checkpoint outside its run do not say what they were made for."""
    return kind_of_weights(weights) == "hub" or _run_of(weights) is not None


def checkpoint_at(weights: str) -> Checkpoint:
    return Checkpoint.load(Path(weights)) if weights.endswith(".npz") else Run.open(weights).best()


def refuse_misfit_weights(model: Model) -> None:
    kind = kind_of_weights(model.weights)
    if kind == "hub" and _is_undecided(model):
        model.with_checkpoint(_hub_checkpoint(model))
    if kind != "keras":
        return
    if not (isinstance(model, Backboned) and (model.backbone == "auto" or isinstance(model.extractor, KerasMobileNet))):
        raise ConfigError(
            f"model.weights={model.weights} is taken to be one of Keras's MobileNets.",
            "Set model.backbone=mobilenet_v1 or mobilenet_v2",
        )
    if model.input_range not in ("auto", (-1, 1)):
        raise ConfigError("Keras's MobileNets take pixels in [-1, 1].", "Set model.input_range=auto")


def inherited(model: Model, framing: Framing) -> Model:
    """Fill in `auto` settings."""
    if not _is_undecided(model):
        return model
    kind = kind_of_weights(model.weights)
    if kind == "keras":
        model = filled(model, input_range=(-1.0, 1.0), backbone="mobilenet_v1")
    elif kind == "hub":
        model = model.with_checkpoint(_hub_checkpoint(model))
    elif _run_of(model.weights):
        model = _with_saved(model, settings_from_run(model, framing), "model")
    elif kind == "run":
        _refuse_unknown_normalization(model)
    model = filled(model, normalize=False, freeze=(), backbone=getattr(model, "usual_backbone", None))
    return filled(model, rate_groups=model.usual_rate_groups())


def settings_from_run(model: Model, framing: Framing) -> dict[str, Any]:
    """What the model would take from the run that it starts from. These are plain values: nothing is imported yet."""
    earlier = _config_of(model.weights) if _is_undecided(model) else None
    if not earlier:
        return {}
    unset = unset_settings(model)
    return {name: value for name, value in _architecture(earlier, model, framing).items() if name in unset}


def _is_undecided(model: Model) -> bool:
    """A saved config has no `auto` left, so opening a run never looks for its first weights."""
    return any(getattr(model, name, None) == "auto" for name in _FIRST_DECIDED)


def _hub_checkpoint(model: Model) -> HubCheckpoint:
    return HubCheckpoint(str(model.weights), planning=True)


def _refuse_unknown_normalization(model: Model) -> None:
    if isinstance(model, Backboned) and isinstance(model.extractor, FAMILIES) and model.normalize == "auto":
        raise ConfigError(
            f"model.weights={model.weights} lies outside its run, and does not say how its pixels were normalised.",
            "Give the run's folder, or set model.normalize as that run had it: true after most of timm's weights.",
        )


def _architecture(earlier: Config, model: Model, framing: Framing) -> dict[str, Any]:
    settings = earlier["model"]
    names = (settings.keys() if _is_same_kind(earlier, model) else {*_FIRST_DECIDED}) - {*_NOT_ARCHITECTURE}
    asked = {"size": framing.size, "strides": getattr(model, "strides", "auto")}
    if any(dump(value) not in ("auto", (earlier["input"] | settings).get(name)) for name, value in asked.items()):
        names -= {"anchors", "strides"}  # they were fitted at another size, or on other levels
    return {name: settings[name] for name in names if settings.get(name) is not None}


def inherited_framing(framing: Framing, model: Model) -> Framing:
    """The size that the weights know, where that says much."""
    if framing.size != "auto" or not model.weights:
        return framing
    if kind_of_weights(model.weights) == "hub":
        return dataclasses.replace(framing, size=model.input_size(_hub_checkpoint(model)) or "auto")
    earlier = _config_of(model.weights)
    if not (earlier and _is_same_kind(earlier, model) and framing.fit in ("auto", earlier["input"]["fit"])):
        return framing
    theirs = {name: earlier["input"][name] for name in ("fit", "size", "scale", "ignore_cut")}
    return _with_saved(framing, theirs, "input")


def earlier_classes(model: Model) -> tuple[str, ...]:
    earlier = _config_of(model.weights)
    return tuple(earlier["data"].get("classes", ())) if earlier and _is_same_kind(earlier, model) else ()


def _with_saved(settings: T, saved: dict[str, Any], where: str) -> T:
    """`filled`, from a config's plain values."""
    hints = typing.get_type_hints(type(settings), include_extras=True)
    return filled(settings, **{name: convert(hints[name], value, f"{where}.{name}") for name, value in saved.items()})


def _is_same_kind(earlier: Config, model: Model) -> bool:
    return bool(earlier["model"]["_target_"] == public_name(type(model)))


def _run_of(weights: str | None) -> Path | None:
    if kind_of_weights(weights) != "run":
        return None
    run = Run.holding(str(weights))
    is_loose_checkpoint = str(weights).endswith(".npz") and not run.exists
    return None if is_loose_checkpoint else run.folder


def _config_of(weights: str | None) -> Config | None:
    folder = _run_of(weights)
    return Run.open(folder).config if folder else None
