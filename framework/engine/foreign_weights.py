"""Weights that were trained by timm or by Keras, under our layers' names."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework.core.errors import ConfigError, missing_extra
from framework.core.lazy import keras
from framework.core.storage import read_json
from framework.models.base import IMAGENET, Backboned

_KERAS_NAMES = [
    (r"conv1|Conv1", "stem"),
    (r"conv1_bn|bn_Conv1", "stem_bn"),
    (r"conv_(dw|pw)_(\d+)(_bn)?", r"block\2_\1\3"),
    (r"expanded_conv_(.+)", r"block_0_\1"),
    (r"block_(\d+)_(.+)", r"block\1_\2"),
    (r"(.+)_depthwise(.*)", r"\1_dw\2"),
    (r"(.+)_BN", r"\1_bn"),
]
_RESNET_NAMES = [
    (r"conv1", "stem"),
    (r"bn1", "stem_bn"),
    (r"layer(\d)\.(\d)\.conv(\d)", r"layer\1_\2_conv\3"),
    (r"layer(\d)\.(\d)\.bn(\d)", r"layer\1_\2_conv\3_bn"),
    (r"layer(\d)\.(\d)\.downsample\.0", r"layer\1_\2_downsample"),
    (r"layer(\d)\.(\d)\.downsample\.1", r"layer\1_\2_downsample_bn"),
]
_TIMM_ROLES = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


def from_keras(model: Backboned, source: str) -> Iterator[tuple[str, np.ndarray]]:
    if source.endswith(".keras"):
        donor = keras.saving.load_model(source, compile=False, safe_mode=True)
    else:
        application = (
            keras.applications.MobileNet if model.backbone == "mobilenet_v1" else keras.applications.MobileNetV2
        )
        donor = application((224, 224, 3), alpha=float(model.width), include_top=False, weights=source)
    for layer in donor.layers:
        yield from ((f"{_renamed(layer.name, _KERAS_NAMES)}/{weight.name}", weight.numpy()) for weight in layer.weights)


def from_timm(source: str, is_normalized: bool) -> Iterator[tuple[str, np.ndarray]]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
    except ImportError:
        raise missing_extra("loading timm's weights", "pretrained") from None
    is_file = source.endswith(".safetensors")
    arrays = load_file(source if is_file else hf_hub_download(source, "model.safetensors"))
    if is_normalized and not is_file:
        _refuse_other_normalization(source, Path(hf_hub_download(source, "config.json")))
    rules = _mobile_names(arrays) if "conv_stem.weight" in arrays else _RESNET_NAMES
    for name, values in arrays.items():
        theirs, _, role = name.rpartition(".")
        layer = _renamed(theirs, rules)
        if values.ndim == 4:
            yield f"{layer}/kernel", values.transpose((2, 3, 0, 1) if layer.endswith("_dw") else (2, 3, 1, 0))
        elif layer.endswith(("_squeeze", "_excite")):
            yield f"{layer}/bias", values
        elif role in _TIMM_ROLES:
            yield f"{layer}/{_TIMM_ROLES[role]}", values


def _refuse_other_normalization(source: str, config: Path) -> None:
    theirs = read_json(config).get("pretrained_cfg", {})
    mean, deviation = theirs.get("mean", IMAGENET[0]), theirs.get("std", IMAGENET[1])
    if not np.allclose([mean, deviation], IMAGENET):
        raise ConfigError(
            f"model.weights={source} was trained on pixels with the mean {mean} and deviation {deviation}, "
            "not ImageNet's.",
            "Set model.normalize=false, and model.input_range to the range that those give.",
        )


def _mobile_names(arrays: dict[str, np.ndarray]) -> list[tuple[str, str]]:
    # MobileNet v3's top is its last block, and its `conv_head` belongs to ImageNet's classifier.
    top = (r"conv_head", r"bn2") if "bn2.weight" in arrays else (r"blocks\.\d\.0\.conv", r"blocks\.\d\.0\.bn1")
    rules = [("conv_stem", "stem"), ("bn1", "stem_bn")]
    for stage, number in re.findall(r"blocks\.(\d)\.(\d)\.conv_dw\.weight", " ".join(arrays)):
        theirs, ours = rf"blocks\.{stage}\.{number}\.", f"stage{stage}_{number}_"
        expands = f"blocks.{stage}.{number}.conv_pwl.weight" in arrays
        parts = {"conv_pw": "expand", "conv_dw": "dw", "conv_pwl": "project"}
        parts = parts if expands else {"conv_dw": "dw", "conv_pw": "project"}
        parts |= {f"bn{place}": f"{part}_bn" for place, part in enumerate(parts.values(), 1)}
        parts |= {r"se\.conv_reduce": "squeeze", r"se\.conv_expand": "excite"}
        rules += [(theirs + name, ours + part) for name, part in parts.items()]
    return [*rules, (top[0], "top"), (top[1], "top_bn")]


def _renamed(name: str, rules: list[tuple[str, str]]) -> str:
    for pattern, ours in rules:
        name = match.expand(ours) if (match := re.fullmatch(pattern, name)) else name
    return name
