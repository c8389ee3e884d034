"""Whether weights from timm are those of one of our backbones: by every tensor, and by their `config.json`.

Shapes alone cannot tell. timm's `tf_` variants have the same ones, but pad otherwise and have another epsilon.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.console import count
from framework.core.errors import ConfigError, first_line, join_truncated, missing_extra
from framework.core.shell import override
from framework.io.storage import read_json
from framework.models.backbones.builders import BACKBONES
from framework.models.backbones.mobile import MobileNetwork
from framework.models.base import IMAGENET, Backboned

Shapes = dict[str, tuple[int, ...]]
TIMM_BACKBONES = ("resnet18", "efficientnet_b0", "mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv3_large_100")
SNAPSHOT_FILE = "model.safetensors"
CHOOSE_OURS = f"Our own models take timm's {', '.join(TIMM_BACKBONES)}, as in model.weights=timm/resnet18.a1_in1k"
_STEMS = ("conv1.weight", "conv_stem.weight")
_NAMES_OF_VARIANTS = re.compile(r"tf_(efficientnet|mobilenet)|resnetblur|\.(ra4|miil)_")
_HARMLESS_ARGUMENTS = re.compile(r"num_classes|in_chans|global_pool|drop_\w*rate|bn_momentum")


def local_file(weights: str) -> Path | None:
    """None for a name on the hub."""
    if weights.endswith(".safetensors"):
        return Path(weights)
    path = Path(weights) / SNAPSHOT_FILE
    return path if path.is_file() else None


def shapes_in(path: Path) -> Shapes:
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError:
        raise missing_extra("loading timm's weights", "pretrained") from None
    try:
        with safe_open(path, "numpy") as file:
            return {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118 (it is no dict)
    except (OSError, SafetensorError) as error:
        raise ConfigError(
            f"cannot read {path}: {first_line(error)}", "Correct model.weights, or set model.weights=null"
        ) from None


def nearest_backbone(shapes: Shapes) -> str:
    return min(TIMM_BACKBONES, key=lambda backbone: len(shapes.items() ^ timm_shapes(backbone).items()))


def refuse_other_tensors(weights: str, shapes: Shapes, backbone: str, allow_missing: bool) -> None:
    """The whole backbone is compared, also where the model uses only its first stages. Any head will do."""
    wanted = timm_shapes(backbone)
    head = ("fc.", "classifier.", "conv_head.") if backbone.startswith("mobilenetv3") else ("fc.", "classifier.")
    found = {name: shape for name, shape in shapes.items() if not name.startswith(head)}
    found = {name: shape for name, shape in found.items() if not name.endswith("num_batches_tracked")}
    for stem in _STEMS:  # it may be for any number of channels
        if stem in wanted and len(found.get(stem, ())) == 4:
            found[stem] = (found[stem][0], 3, *found[stem][2:])
    top = _top_of(BACKBONES[backbone], backbone)  # type: ignore[index]
    differences = {
        "left over": [name for name in found if name not in wanted],
        "of another shape": [name for name in found if found[name] != wanted.get(name, found[name])],
        "missing": [name for name in wanted if name not in found and name not in top and not allow_missing],
    }
    told = [
        f"{count(len(names), 'tensor')} {how} ({join_truncated(names, 2)})"
        for how, names in differences.items()
        if names
    ]
    if not told:
        return
    nearest = nearest_backbone(shapes)
    advice = CHOOSE_OURS if nearest == backbone else f"It is more like {nearest}: set model.backbone=auto"
    raise ConfigError(f"model.weights={weights} is not timm's {backbone}: it has {', and '.join(told)}.", advice)


def config_beside(path: Path) -> Mapping[str, Any]:
    """Empty if there is none of timm's."""
    file = path.with_name("config.json")
    config = read_config(file) if file.exists() else {}
    if {"architecture", "pretrained_cfg"} & config.keys():
        return config
    if variant := _NAMES_OF_VARIANTS.search("/".join(path.absolute().parts[-4:])):  # as deep as the hub's cache
        raise ConfigError(
            f"{path} is named like a variant ({variant[0]}) that pads or normalises otherwise.",
            f"Put timm's config.json for it in {path.parent}",
        )
    return {}


def read_config(path: Path) -> Mapping[str, Any]:
    try:
        config = read_json(path)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot read {path}, which says how the weights were trained: {first_line(error)}", "Download it again."
        ) from None
    return config if isinstance(config, dict) else {}


def refuse_other_config(config: Mapping[str, Any], model: Backboned) -> None:
    architecture = str(config.get("architecture", model.backbone)).partition(".")[0]
    if architecture != model.backbone:
        advice = "Set model.backbone=auto" if architecture in TIMM_BACKBONES else CHOOSE_OURS
        raise ConfigError(f"model.weights={model.weights} is for {architecture}, not {model.backbone}.", advice)
    if changed := [name for name in config.get("model_args") or () if not _HARMLESS_ARGUMENTS.fullmatch(name)]:
        raise ConfigError(
            f"model.weights={model.weights} is for {architecture} with another {join_truncated(changed)}.", CHOOSE_OURS
        )
    _refuse_other_normalization(config.get("pretrained_cfg") or config, model)


def _refuse_other_normalization(settings: Mapping[str, Any], model: Backboned) -> None:
    mean, deviation = np.ravel(settings.get("mean", IMAGENET[0])), np.ravel(settings.get("std", IMAGENET[1]))
    if len(mean) == len(deviation) == 3 and np.allclose([mean, deviation], IMAGENET):
        return
    advice = "Standardise with those in a stage of `augment`, and set model.normalize=false"
    fits = model.normalize is not True
    if not np.ptp(mean) and not np.ptp(deviation):
        bounds = [round(float((level - mean[0]) / deviation[0]), 4) for level in (0, 1)]
        advice = f"Set model.normalize=false {override('model.input_range', bounds)}"
        fits = fits and np.allclose(model.input_range, bounds, atol=0.01)
    if not fits:
        raise ConfigError(
            f"model.weights={model.weights} was trained on pixels with the mean {mean.tolist()} and deviation "
            f"{deviation.tolist()}, not ImageNet's.",
            advice,
        )


def timm_shapes(backbone: str) -> Shapes:
    """Under timm's names, without the head."""
    network = BACKBONES[backbone]  # type: ignore[index]
    if isinstance(network, MobileNetwork):
        return _mobile_shapes(network) | _top_of(network, backbone)
    shapes, arriving = _unit("conv1", "bn1", 64, 3, 7), 64
    for stage in range(1, 5):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            channels = 32 << stage
            shapes |= _unit(f"{block}.conv1", f"{block}.bn1", channels, arriving, 3)
            shapes |= _unit(f"{block}.conv2", f"{block}.bn2", channels, channels, 3)
            if arriving != channels:
                shapes |= _unit(f"{block}.downsample.0", f"{block}.downsample.1", channels, arriving, 1)
            arriving = channels
    return shapes


def _mobile_shapes(network: MobileNetwork) -> Shapes:
    shapes, arriving = _unit("conv_stem", "bn1", network.stem, 3, 3), network.stem
    for stage, (_, layout) in enumerate(network.stages):
        for number, block in enumerate(layout):
            name, inner = f"blocks.{stage}.{number}", block.expanded or arriving
            convs = [("conv_pw", inner, arriving, 1)] if block.expanded else []
            convs.append(("conv_dw", inner, 1, block.kernel))
            convs.append(("conv_pwl" if block.expanded else "conv_pw", block.channels, inner, 1))
            for place, (conv, *sizes) in enumerate(convs, 1):
                shapes |= _unit(f"{name}.{conv}", f"{name}.bn{place}", *sizes)
            if block.squeezed:
                for conv, outputs, inputs in (("reduce", block.squeezed, inner), ("expand", inner, block.squeezed)):
                    shapes[f"{name}.se.conv_{conv}.weight"] = (outputs, inputs, 1, 1)
                    shapes[f"{name}.se.conv_{conv}.bias"] = (outputs,)
            arriving = block.channels
    return shapes


def _top_of(network: Any, backbone: str) -> Shapes:
    """The last layer before pooling, which the file of a feature extractor lacks."""
    if not isinstance(network, MobileNetwork):
        return {}
    last = f"blocks.{len(network.stages)}.0"
    conv, norm = (f"{last}.conv", f"{last}.bn1") if backbone.startswith("mobilenetv3") else ("conv_head", "bn2")
    return _unit(conv, norm, network.top, network.stages[-1][1][-1].channels, 1)


def _unit(conv: str, norm: str, outputs: int, inputs: int, kernel: int) -> Shapes:
    statistics: Shapes = {f"{norm}.{role}": (outputs,) for role in ("weight", "bias", "running_mean", "running_var")}
    return {f"{conv}.weight": (outputs, inputs, kernel, kernel), **statistics}
