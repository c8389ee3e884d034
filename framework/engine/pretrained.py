"""Starting from other weights. Everything that is matched, new or unused is counted, and a surprise is an error."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework.core.console import count, say
from framework.core.errors import ConfigError, first_line, join_truncated, missing_extra
from framework.core.lazy import keras
from framework.models.base import Backboned
from framework.plan.inheritance import checkpoint_at, kind_of_weights
from framework.plan.plan import Plan

Weights = dict[str, np.ndarray]  # by our variables' names
_FROM_SCRATCH = "To train from scratch, set model.weights=null"
_KERAS_NAMES = [
    *((r"conv1|Conv1", "stem"), (r"conv1_bn|bn_Conv1", "stem_bn"), (r"conv_(dw|pw)_(\d+)(_bn)?", r"block\2_\1\3")),
    *(
        (r"expanded_conv_(.+)", r"block_0_\1"),
        (r"block_(\d+)_(.+)", r"block\1_\2"),
        (r"(.+)_depthwise(.*)", r"\1_dw\2"),
        (r"(.+)_BN", r"\1_bn"),
    ),
]
_TIMM_NAMES = [
    *((r"conv1", "stem"), (r"bn1", "stem_bn"), (r"layer(\d)\.(\d)\.conv(\d)", r"layer\1_\2_conv\3")),
    *(
        (r"layer(\d)\.(\d)\.bn(\d)", r"layer\1_\2_conv\3_bn"),
        (r"layer(\d)\.(\d)\.downsample\.0", r"layer\1_\2_downsample"),
    ),
    (r"layer(\d)\.(\d)\.downsample\.1", r"layer\1_\2_downsample_bn"),
]
_TIMM_ROLES = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


def with_pretrained(plan: Plan, fresh: Weights) -> Weights:
    """`fresh` holds the model's arrays as a checkpoint names them."""
    model, offered = plan.model, _offered(plan)
    last_layer = [name for name in fresh if name.endswith("/kernel")][-1].rpartition("/")[0]
    loaded, new, missed = {}, list[str](), list[str]()
    for key, values in fresh.items():
        name, found = key.removeprefix("model/"), offered.get(key.removeprefix("model/"))
        if found is not None and found.ndim == 4 and values.shape[2:3] == (1,) and found.shape[2] == 3:
            found = found.sum(2, keepdims=True)  # a colour stem for grey images
        if values.dtype != np.float32:
            continue
        if found is not None and found.shape == values.shape:
            loaded[key] = found.astype(np.float32)
        else:
            (new if name.startswith(model.head_layers) or key.startswith(f"{last_layer}/") else missed).append(name)
    unused = [name for name in offered if f"model/{name}" not in loaded and name not in new]
    if not loaded or (missed and not model.allow_missing):
        raise ConfigError(
            f"model.weights={model.weights} has nothing that fits {count(len(missed), 'array')} of this model: "
            f"{join_truncated(missed, 3)}. {len(loaded):,} fit, "
            f"and {len(unused):,} of its own are left over: {join_truncated(unused, 3)}.",
            "Give model.backbone and model.width the values that it was made with, or set model.allow_missing=true",
        )
    if bad := [name for name, values in loaded.items() if not np.isfinite(values).all()]:
        raise ConfigError(
            f"model.weights={model.weights} holds values that are not finite, in {join_truncated(bad, 3)}.",
            _FROM_SCRATCH,
        )
    layers = [
        join_truncated(dict.fromkeys(name.rpartition("/")[0] for name in names), 4) or "none"
        for names in (new + missed, unused)
    ]
    say(
        f"weights: loaded {count(len(loaded), 'array')}; {len(new + missed):,} start afresh ({layers[0]}); "
        f"skipped {len(unused):,} ({layers[1]})."
    )
    return fresh | loaded


def _offered(plan: Plan) -> Weights:
    source, kind = str(plan.model.weights), kind_of_weights(plan.model.weights)
    if kind == "run":
        checkpoint = checkpoint_at(source)
        same_classes = (
            tuple(checkpoint.notes.get("problem", {}).get("class_names", ())) == plan.task.problem.class_names
        )
        arrays = {
            name.removeprefix("model/"): values
            for name, values in checkpoint.arrays.items()
            if name.startswith("model/")
        }
        return {
            name: values
            for name, values in arrays.items()
            if values.dtype == np.float32 and (same_classes or not name.startswith("predict"))
        }
    try:
        return dict(_from_timm(source) if kind == "timm" else _from_keras(plan, source))
    except ConfigError:
        raise
    except Exception as error:  # each library has its own ways to fail
        verb = "read" if Path(source).exists() else "download"
        raise ConfigError(
            f"cannot {verb} model.weights={source}: {first_line(error)}",
            f"{_FROM_SCRATCH}, or give a file that you have.",
        ) from None


def _renamed(name: str, rules: list[tuple[str, str]]) -> str:
    for pattern, ours in rules:
        name = match.expand(ours) if (match := re.fullmatch(pattern, name)) else name
    return name


def _from_keras(plan: Plan, source: str) -> Iterator[tuple[str, np.ndarray]]:
    model = plan.model
    assert isinstance(model, Backboned)
    if source.endswith(".keras"):
        donor = keras.saving.load_model(source, compile=False, safe_mode=True)
    else:
        application = (
            keras.applications.MobileNet if model.backbone == "mobilenet_v1" else keras.applications.MobileNetV2
        )
        donor = application((224, 224, 3), alpha=float(model.width), include_top=False, weights=source)
    for layer in donor.layers:
        yield from ((f"{_renamed(layer.name, _KERAS_NAMES)}/{weight.name}", weight.numpy()) for weight in layer.weights)


def _from_timm(source: str) -> Iterator[tuple[str, np.ndarray]]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
    except ImportError:
        raise missing_extra("loading timm's weights", "pretrained") from None
    for name, values in load_file(
        source if source.endswith(".safetensors") else hf_hub_download(source, "model.safetensors")
    ).items():
        layer, _, role = name.rpartition(".")
        if values.ndim == 4:
            yield f"{_renamed(layer, _TIMM_NAMES)}/kernel", values.transpose(2, 3, 1, 0)
        elif role in _TIMM_ROLES:
            yield f"{_renamed(layer, _TIMM_NAMES)}/{_TIMM_ROLES[role]}", values
