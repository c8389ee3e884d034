"""ConvNeXt and ConvNeXt V2, from timm and from transformers."""

import dataclasses
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from framework.core.lazy import Tensor, keras
from framework.core.schema import Count, Positive, SettingError
from framework.models.backbones.base import Backbone, Features
from framework.models.backbones.blocks import Blocks, add, scaled
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint

_PATCH, _KERNEL, _EXPANSION = 4, 7, 4
_MODEL_TYPES = ("convnext", "convnextv2")


class Names(NamedTuple):
    """What a library calls each part."""

    stem: str
    stem_norm: str
    downsample: str
    block: str
    top_norm: str
    depthwise: str
    norm: str
    expand: str
    response: str
    project: str
    scale: str


_TIMM = Names(
    stem="stem.0",
    stem_norm="stem.1",
    downsample="stages.{stage}.downsample",
    block="stages.{stage}.blocks.{number}.",
    top_norm="head.norm",
    depthwise="conv_dw",
    norm="norm",
    expand="mlp.fc1",
    response="mlp.grn",
    project="mlp.fc2",
    scale="gamma",
)
_TRANSFORMERS = Names(
    stem="embeddings.patch_embeddings",
    stem_norm="embeddings.layernorm",
    downsample="encoder.stages.{stage}.downsampling_layer",
    block="encoder.stages.{stage}.layers.{number}.",
    top_norm="layernorm",
    depthwise="dwconv",
    norm="layernorm",
    expand="pwconv1",
    response="grn",
    project="pwconv2",
    scale="layer_scale_parameter",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvNeXt(Backbone):
    """The defaults are ConvNeXt-T's. A side that a stride does not divide is padded, where PyTorch drops the rest."""

    depths: Annotated[tuple[Count, ...], Field(min_length=1)] = (3, 3, 9, 3)
    """The blocks of each stage."""
    channels: tuple[Count, ...] = (96, 192, 384, 768)
    """Of each stage."""
    layer_scale: bool = True
    """Each block ends with a learnt factor for each channel."""
    response_norm: bool = False
    """V2's global response normalisation."""
    epsilon: Positive = 1e-6
    """Of the layer norms."""
    top_epsilon: Positive = 1e-6
    """Of the one after pooling."""

    large_receptive_field = True
    takes_muon = False

    def __post_init__(self) -> None:
        if len(self.depths) != len(self.channels):
            raise SettingError("depths and channels must each have one number for every stage")

    @classmethod
    def from_checkpoint(cls, checkpoint: HubCheckpoint) -> Self | None:
        if checkpoint.model_type in _MODEL_TYPES:
            config, is_v2 = checkpoint.config, checkpoint.model_type == "convnextv2"
            checkpoint.require(config, hidden_act="gelu", patch_size=_PATCH)
            return cls(
                depths=tuple(config["depths"]),
                channels=tuple(config["hidden_sizes"]),
                layer_scale=not is_v2 and config.get("layer_scale_init_value", 1) > 0,
                response_norm=is_v2,
                top_epsilon=config.get("layer_norm_eps", 1e-12),
            )
        named = NAMED.get(checkpoint.architecture)
        return cls(**vars(named) | checkpoint.model_args(depths="depths", dims="channels")) if named else None

    @property
    def early_layers(self) -> tuple[str, ...]:
        return "stem", "stage0"

    def rate_groups(self, pretrained: bool) -> dict[str, float]:
        """No batch norm makes up for a large step."""
        return {"backbone": 0.1} if pretrained else {}

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        x, features = image, {}
        for stage, (depth, channels) in enumerate(zip(self.depths, self.channels, strict=True)):
            channels = channels if width == 1 else scaled(channels, width)
            if stage == 0:
                x = self._norm(keras.layers.Conv2D(channels, _PATCH, _PATCH, "same", name="stem")(x), "stem")
            else:
                name = f"stage{stage}_down"
                x = keras.layers.Conv2D(channels, 2, 2, "same", name=name)(self._norm(x, name))
            for number in range(depth):
                x = self._block(x, f"stage{stage}_{number}")
            features[_PATCH << stage] = x
        return features

    def pooled(self, image: Tensor, blocks: Blocks, width: float) -> Tensor:
        """Always of the last stage, which the norm after pooling was trained on."""
        features = self.features(image, blocks, width)
        x = keras.layers.GlobalAveragePooling2D(name="average")(features[max(features)])
        return keras.layers.LayerNormalization(epsilon=self.top_epsilon, name="top_norm")(x)

    def convert_weights(self, weights: Conversion) -> None:
        weights.skip("head.fc.", "classifier.")
        for model_type in _MODEL_TYPES:
            if f"{model_type}.{_TRANSFORMERS.stem}.weight" in weights:
                weights = weights.under(f"{model_type}.")
        names = _TRANSFORMERS if f"{_TRANSFORMERS.stem}.weight" in weights else _TIMM
        weights.conv("stem", names.stem)
        weights.layer_norm("stem_norm", names.stem_norm)
        for stage, depth in enumerate(self.depths):
            if stage:
                downsample = names.downsample.format(stage=stage)
                weights.layer_norm(f"stage{stage}_down_norm", f"{downsample}.0")
                weights.conv(f"stage{stage}_down", f"{downsample}.1")
            for number in range(depth):
                tensors = weights.under(names.block.format(stage=stage, number=number))
                self._convert_block(tensors, f"stage{stage}_{number}", names)
        weights.layer_norm("top_norm", names.top_norm)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return keras.layers.LayerNormalization(epsilon=self.epsilon, name=f"{name}_norm")(x)

    def _block(self, x: Tensor, name: str) -> Tensor:
        from framework.models.backbones.token_layers import Gelu, LayerScale, Linear, ResponseNorm

        channels = x.shape[-1]
        y = self._norm(keras.layers.DepthwiseConv2D(_KERNEL, padding="same", name=f"{name}_dw")(x), name)
        y = Gelu(name=f"{name}_gelu")(Linear(_EXPANSION * channels, name=f"{name}_expand")(y))
        if self.response_norm:
            y = ResponseNorm(name=f"{name}_response")(y)
        y = Linear(channels, name=f"{name}_project")(y)
        if self.layer_scale:
            y = LayerScale(1e-6, name=f"{name}_scale")(y)
        return add(f"{name}_add", x, y)

    def _convert_block(self, weights: Conversion, name: str, names: Names) -> None:
        weights.depthwise(f"{name}_dw", names.depthwise)
        weights.layer_norm(f"{name}_norm", names.norm)
        weights.dense(f"{name}_expand", names.expand)
        weights.dense(f"{name}_project", names.project)
        if self.response_norm:
            weights.move(f"{name}_response/gamma", f"{names.response}.weight", change=np.ravel)
            weights.move(f"{name}_response/beta", f"{names.response}.bias", change=np.ravel)
        if self.layer_scale:
            weights.move(f"{name}_scale/gamma", names.scale)


def _sized(depths: tuple[int, ...], channels: int, **changes: Any) -> ConvNeXt:
    return ConvNeXt(depths=depths, channels=tuple(channels << stage for stage in range(4)), **changes)


_SIZES = {
    "atto": _sized((2, 2, 6, 2), 40),
    "femto": _sized((2, 2, 6, 2), 48),
    "pico": _sized((2, 2, 6, 2), 64),
    "nano": _sized((2, 2, 8, 2), 80),
    "tiny": _sized((3, 3, 9, 3), 96),
    "small": _sized((3, 3, 27, 3), 96),
    "base": _sized((3, 3, 27, 3), 128),
    "large": _sized((3, 3, 27, 3), 192),
    "xlarge": _sized((3, 3, 27, 3), 256),
    "huge": _sized((3, 3, 27, 3), 352),
    "xxlarge": _sized((3, 4, 30, 3), 384, epsilon=1e-5, top_epsilon=1e-5),
}
NAMED = {
    **{f"convnext_{size}": network for size, network in _SIZES.items()},
    **{
        f"convnextv2_{size}": dataclasses.replace(network, layer_scale=False, response_norm=True)
        for size, network in _SIZES.items()
    },
}
