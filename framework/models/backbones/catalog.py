"""Finding a backbone: by its name, from the config's mapping, or for a checkpoint."""

from collections.abc import Mapping
from typing import Any

from framework.core.errors import ConfigError, first_line, nearest
from framework.core.schema import build, build_target, dump, dump_target
from framework.models.backbones import convnext, efficientnet, keras_mobilenet, mobilenet, plain, resnet, vit
from framework.models.backbones.base import Backbone
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint
from framework.models.backbones.keras_backbone import KerasBackbone

# Those that take checkpoints from the hub.
FAMILIES = (mobilenet.MobileNet, efficientnet.EfficientNet, resnet.ResNet, convnext.ConvNeXt, vit.ViT)
NAMED: dict[str, Backbone] = {
    name: backbone
    for family in (plain, keras_mobilenet, mobilenet, efficientnet, resnet, convnext, vit)
    for name, backbone in family.NAMED.items()
}
# What a file without its config may be taken for. Its tensors' names tell these apart.
_RECOGNISED = ("resnet18", "efficientnet_b0", "mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv3_large_100")
_WHAT_WE_BUILD = (
    "It builds timm's MobileNet v2 and v3 and EfficientNet, and ResNet, ConvNeXt, ViT and DINOv2 from timm and "
    "transformers, as in model.weights=timm/resnet18.a1_in1k. docs/models.md lists them, and says how to add one."
)


def named(name: str) -> Backbone:
    if name not in NAMED:
        match = nearest(name, NAMED)
        raise ConfigError(
            f"model.backbone cannot be {name!r}.",
            f"Did you mean {match}?" if match else "",
            "Choose convnet, mobilenet_fused, mobilenet_v1, mobilenet_v2, or one of timm's names, such as resnet50.",
        )
    return NAMED[name]


def name_of(backbone: Backbone) -> str | None:
    return next((name for name, known in NAMED.items() if known == backbone), None)


def parse_setting(value: Any) -> str | Backbone | None:
    """`model.backbone` from a config. A name stays a name."""
    if value is None or value == "auto" or isinstance(value, Backbone):
        return value
    if not isinstance(value, Mapping):
        named(str(value))
        return str(value)
    if "_target_" in value:
        return build_target(Backbone, value, "model.backbone")
    return build(KerasBackbone, value, "model.backbone")


def dump_setting(value: str | Backbone | None) -> Any:
    """The inverse of `parse_setting`."""
    if isinstance(value, Backbone) and type(value) is not KerasBackbone:
        return dump_target(value)
    return dump(value)


def backbone_of(checkpoint: HubCheckpoint, stated: Backbone | None) -> Backbone:
    """The architecture that a checkpoint was made for. The class of a `stated` backbone is asked first."""
    if not (stated or checkpoint.is_local) and checkpoint.name.startswith("timm/"):
        architecture = checkpoint.name.removeprefix("timm/").partition(".")[0]
        if architecture not in NAMED:  # timm names its repositories so, and this needs no download
            raise _unknown(checkpoint, architecture)
    if not (checkpoint.architecture or checkpoint.model_type):
        return stated or _recognised(checkpoint)
    for family in (type(stated), *FAMILIES) if stated else FAMILIES:
        try:
            if backbone := family.from_checkpoint(checkpoint):
                return build(type(backbone), dump(backbone), f"{checkpoint.name}: backbone")  # checks every value
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise ConfigError(
                f"the config.json of model.weights={checkpoint.name} does not describe a {family.__name__}: "
                f"{type(error).__name__}: {first_line(error)}",
                "Download it again.",
            ) from None
    raise _unknown(checkpoint, checkpoint.architecture or checkpoint.model_type)


def _unknown(checkpoint: HubCheckpoint, family: str) -> ConfigError:
    return ConfigError(
        f"model.weights={checkpoint.name} is for {family}, which is not a backbone that Interlock builds.",
        _WHAT_WE_BUILD,
    )


def _recognised(checkpoint: HubCheckpoint) -> Backbone:
    tensors = checkpoint.tensors(values=False)
    trials = {name: Conversion(tensors) for name in _RECOGNISED}
    for name, trial in trials.items():
        NAMED[name].convert_weights(trial)
    best = min(trials, key=lambda name: len(trials[name].left_over) + len(trials[name].missing))
    if differences := trials[best].differences(allow_missing=True):
        raise ConfigError(
            f"model.weights={checkpoint.name} has no config.json, and is not timm's {best}: it has {differences}.",
            "Put its config.json beside it, or name its architecture, as in model.backbone=resnet50",
        )
    return NAMED[best]
