"""Weights that were trained by timm or by Keras, under our layers' names."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from framework.core.errors import missing_extra
from framework.core.lazy import keras
from framework.models.base import Backboned
from framework.plan import timm_files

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
_KERAS_TOP = ("Conv_1", "Conv_1_bn")  # MobileNet v2's last layer before pooling, which ours does without


class Offer(NamedTuple):
    arrays: dict[str, np.ndarray]  # by our variables' names
    spare: set[str]  # layers that a model may do without, such as a head


def from_keras(model: Backboned, source: str) -> Offer:
    if source.endswith(".keras"):
        donor = keras.saving.load_model(source, compile=False, safe_mode=True)
    else:
        application = (
            keras.applications.MobileNet if model.backbone == "mobilenet_v1" else keras.applications.MobileNetV2
        )
        donor = application((224, 224, 3), alpha=float(model.width), include_top=False, weights=source)
    offer, is_head = Offer({}, set()), False
    for layer in donor.layers:
        name = _renamed(layer.name, _KERAS_NAMES)
        is_head = is_head or isinstance(layer, keras.layers.Flatten) or type(layer).__name__.startswith("Global")
        offer.arrays.update({f"{name}/{weight.name}": weight.numpy() for weight in layer.weights})
        if is_head or layer.name in _KERAS_TOP:
            offer.spare.add(name)
    if source.endswith(".weights.h5"):
        _add_unread(offer, source, donor)
    return offer


def _add_unread(offer: Offer, source: str, donor: Any) -> None:
    """Keras reads the layers that it has, by their class and number, and passes over any further ones."""
    import h5py
    from keras.src.utils.naming import to_snake_case

    read = Counter(to_snake_case(type(layer).__name__) for layer in donor.layers)
    known = {f"{kind}_{number}" if number else kind for kind, total in read.items() for number in range(total)}
    with h5py.File(source, "r") as file:
        for name, layer in file.get("layers", {}).items():
            if name in known:
                continue
            arrays = {f"{name}/{key}": values[()] for key, values in layer.get("vars", {}).items()}
            offer.arrays.update(arrays)
            if all(values.ndim < 4 or values.shape[:2] == (1, 1) for values in arrays.values()):
                offer.spare.add(name)  # it looks at no neighbouring pixels


def from_timm(model: Backboned, source: str) -> Offer:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
    except ImportError:
        raise missing_extra("loading timm's weights", "pretrained") from None
    path = timm_files.local_file(source)
    if path:
        config = timm_files.config_beside(path)
    else:
        config = timm_files.read_config(Path(hf_hub_download(source, "config.json")))
    timm_files.refuse_other_config(config, model)
    path = path or Path(hf_hub_download(source, timm_files.SNAPSHOT_FILE))
    timm_files.refuse_other_tensors(source, timm_files.shapes_in(path), str(model.backbone), model.allow_missing)
    arrays = dict(_under_our_names(load_file(path)))
    return Offer(arrays, {name.rpartition("/")[0] for name in arrays})  # all of it is accounted for


def _under_our_names(arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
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
