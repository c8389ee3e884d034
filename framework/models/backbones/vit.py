"""The vision transformer, with DeiT and DINOv2, from timm and from transformers."""

import dataclasses
import itertools
import math
from typing import Any, Self

import numpy as np

from framework.core.lazy import Tensor, keras
from framework.core.schema import Count, Positive, SettingError, Size, Whole
from framework.models.backbones.base import Backbone, Features
from framework.models.backbones.blocks import Blocks, add, upsample
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import IMAGENET, HubCheckpoint, Normalization

_PREFIXES = {"vit": "vit.", "dinov2": "dinov2.", "dinov2_with_registers": "dinov2_with_registers."}  # by model type
_PROJECTIONS = ("query", "key", "value")
_DINOV2_PATCH, _DINOV2_SIZE = 14, (224, 224)
_POOLED_SCALE = 0.25  # tokens are long and large, and a head on them would overshoot at the recipes' rates
_NECK_CHANNELS = 8  # times a level's stride
_FINEST, _COARSEST = 4, 32  # strides of the neck


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViT(Backbone):
    """It takes any input size: the image is resized to whole patches, and the table of positions to their grid."""

    patch: Count = 16
    """Its side in pixels."""
    channels: Count = 768
    """Of a token."""
    depth: Count = 12
    """How many blocks there are."""
    heads: Count = 12
    """Of attention."""
    hidden: Count = 3072
    """The channels inside a block's MLP."""
    grid: Size = (14, 14)
    """The rows and columns of the table of positions."""
    antialias: bool = True
    """Resize that table as timm does. Most of transformers' models do not."""
    registers: Whole = 0
    """Learnt tokens besides the class token."""
    layer_scale: bool = False
    """Each branch ends with a learnt factor for each channel, as in DINOv2."""
    gated: bool = False
    """The MLP is a SwiGLU."""
    qkv_bias: bool = True
    """Queries, keys and values have a bias."""
    epsilon: Positive = 1e-6
    """Of the layer norms."""

    large_receptive_field = True
    global_attention = True
    takes_muon = False

    def __post_init__(self) -> None:
        if self.channels % self.heads:
            raise SettingError(f"{self.channels} channels cannot be divided over {self.heads} heads")

    @classmethod
    def from_checkpoint(cls, checkpoint: HubCheckpoint) -> Self | None:
        if checkpoint.model_type in _PREFIXES:
            return cls._from_transformers(checkpoint)
        named = NAMED.get(checkpoint.architecture)
        if not named:
            return None
        changes = checkpoint.model_args(
            patch_size="patch",
            embed_dim="channels",
            depth="depth",
            num_heads="heads",
            reg_tokens="registers",
            qkv_bias="qkv_bias",
            mlp_ratio="ratio",
            img_size="size",
        )
        ratio = changes.pop("ratio", named.hidden / named.channels)
        size = changes.pop("size", None) or checkpoint.size or [side * named.patch for side in named.grid]
        values = vars(named) | changes
        values.update(hidden=round(values["channels"] * ratio), grid=_grid(size, values["patch"]))
        return cls(**values)

    @classmethod
    def _from_transformers(cls, checkpoint: HubCheckpoint) -> Self:
        config, is_dinov2 = checkpoint.config, checkpoint.model_type != "vit"
        checkpoint.require(config, hidden_act="gelu")
        channels, gated = config["hidden_size"], config.get("use_swiglu_ffn", False)
        hidden = int(channels * config["mlp_ratio"]) if is_dinov2 else config["intermediate_size"]
        return cls(
            patch=config["patch_size"],
            channels=channels,
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            hidden=(int(hidden * 2 / 3) + 7) // 8 * 8 if gated else hidden,
            grid=_grid(config["image_size"], config["patch_size"]),
            antialias=checkpoint.model_type == "dinov2_with_registers",
            registers=config.get("num_register_tokens", 0),
            layer_scale=is_dinov2,
            gated=gated,
            qkv_bias=config.get("qkv_bias", True),
            epsilon=config["layer_norm_eps"],
        )

    @property
    def stride(self) -> int:
        """Of its map in a pyramid: the power of two that is nearest to the patch."""
        return 1 << round(math.log2(self.patch))

    @property
    def normalization(self) -> Normalization:
        return IMAGENET if self.layer_scale else Normalization((0.5,) * 3, (0.5,) * 3)

    def input_size(self, checkpoint: HubCheckpoint) -> Size:
        """DINOv2 states 518 pixels, but was trained at 224 until its last few steps."""
        if self.layer_scale and self.patch == _DINOV2_PATCH:
            return _DINOV2_SIZE
        return self.grid[0] * self.patch, self.grid[1] * self.patch

    @property
    def early_layers(self) -> tuple[str, ...]:
        return "stem", "tokens", *(f"block{number}_" for number in range(self.depth // 3))

    def rate_groups(self, pretrained: bool) -> dict[str, float]:
        """A pretrained transformer loses its features at much over 0.00003."""
        return {"backbone": 0.005 if pretrained else 0.2}

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        """A neck makes the other strides. The finer ones also look at the pixels, since a patch has lost the detail."""
        features = {self.stride: self._encoded(image, width, self.stride)[1]}
        detail, stride = {1: image}, 2
        while stride < self.stride:
            detail[stride] = blocks.conv(detail[stride // 2], f"head_neck{stride}", _NECK_CHANNELS * stride, 3, 2)
            stride *= 2
        while (stride := min(features) // 2) >= _FINEST:
            name, fine = f"head_neck{stride}", detail[stride]
            coarse = blocks.conv(features[2 * stride], f"{name}_above", fine.shape[-1], 1)
            features[stride] = add(f"{name}_add", fine, upsample(f"{name}_up", coarse, fine))
        while (stride := 2 * max(features)) <= _COARSEST:
            features[stride] = blocks.separable(features[stride // 2], f"head_neck{stride}", _NECK_CHANNELS * stride, 2)
        return features

    def pooled(self, image: Tensor, blocks: Blocks, width: float) -> Tensor:
        """The class token, and beside it the mean of the patches."""
        from framework.models.backbones.token_layers import ClassToken

        tokens, patches = self._encoded(image, width, self.patch)
        parts = [ClassToken(name="class_token")(tokens), keras.layers.GlobalAveragePooling2D(name="average")(patches)]
        return keras.layers.Rescaling(_POOLED_SCALE, name="pooled")(keras.layers.Concatenate(name="joined")(parts))

    def _encoded(self, image: Tensor, width: float, stride: int) -> tuple[Tensor, Tensor]:
        """All the tokens, and the patches' as a map with a cell for each `stride` pixels."""
        from framework.models.backbones.token_layers import PatchMap, Tokens, WholePatches

        heads, leading = max(round(self.heads * width), 1), 1 + self.registers
        image = WholePatches(self.patch, stride, name="whole_patches")(image)
        patches = keras.layers.Conv2D(self.channels // self.heads * heads, self.patch, self.patch, name="stem")(image)
        x = Tokens(self.grid, leading, self.antialias, name="tokens")(patches)
        for number in range(self.depth):
            x = self._added(x, self._attention(x, f"block{number}", heads), f"block{number}_attention")
            x = self._added(x, self._mlp(x, f"block{number}", self.hidden * heads // self.heads), f"block{number}_mlp")
        x = self._norm(x, "top")
        return x, PatchMap(leading, name="patch_map")([x, patches])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return keras.layers.LayerNormalization(epsilon=self.epsilon, name=f"{name}_norm")(x)

    def _attention(self, x: Tensor, name: str, heads: int) -> Tensor:
        from framework.models.backbones.token_layers import Attention, Linear

        x, channels = self._norm(x, f"{name}_attention"), x.shape[-1]
        parts = [Linear(channels, use_bias=self.qkv_bias, name=f"{name}_{part}")(x) for part in _PROJECTIONS]
        return Linear(channels, name=f"{name}_output")(Attention(heads, name=f"{name}_attention")(parts))

    def _mlp(self, x: Tensor, name: str, hidden: int) -> Tensor:
        from framework.models.backbones.token_layers import Gelu, Linear

        x = self._norm(x, f"{name}_mlp")
        y = Linear(hidden, name=f"{name}_expand")(x)
        if self.gated:
            gate = Linear(hidden, activation="silu", name=f"{name}_gate")(x)
            y = keras.layers.Multiply(name=f"{name}_gated")([gate, y])
        else:
            y = Gelu(name=f"{name}_gelu")(y)
        return Linear(x.shape[-1], name=f"{name}_project")(y)

    def _added(self, x: Tensor, branch: Tensor, name: str) -> Tensor:
        from framework.models.backbones.token_layers import LayerScale

        if self.layer_scale:
            branch = LayerScale(1.0, name=f"{name}_scale")(branch)
        return add(f"{name}_add", x, branch)

    def convert_weights(self, weights: Conversion) -> None:
        weights.skip("head.", "classifier.")
        for prefix in _PREFIXES.values():
            if f"{prefix}embeddings.cls_token" in weights:
                weights = weights.under(prefix)
        if "embeddings.cls_token" in weights:
            self._convert_transformers(weights)
        else:
            self._convert_timm(weights)

    def _convert_timm(self, weights: Conversion) -> None:
        weights.conv("stem", "patch_embed.proj")
        self._convert_tokens(weights, "pos_embed", "cls_token", "reg_token")
        for number in range(self.depth):
            name, tensors = f"block{number}", weights.under(f"blocks.{number}.")
            tensors.layer_norm(f"{name}_attention_norm", "norm1")
            _convert_packed(tensors, [f"{name}_{part}" for part in _PROJECTIONS], "attn.qkv")
            tensors.dense(f"{name}_output", "attn.proj")
            tensors.layer_norm(f"{name}_mlp_norm", "norm2")
            self._convert_mlp(tensors, name, "mlp.fc1", "mlp.fc2")
            if self.layer_scale:
                tensors.move(f"{name}_attention_scale/gamma", "ls1.gamma")
                tensors.move(f"{name}_mlp_scale/gamma", "ls2.gamma")
        weights.layer_norm("top_norm", "norm")

    def _convert_transformers(self, weights: Conversion) -> None:
        weights.skip("pooler.", "embeddings.mask_token")
        weights.conv("stem", "embeddings.patch_embeddings.projection")
        self._convert_tokens(weights.under("embeddings."), "position_embeddings", "cls_token", "register_tokens")
        for number in range(self.depth):
            name, tensors = f"block{number}", weights.under(f"encoder.layer.{number}.")
            for part in _PROJECTIONS:
                tensors.dense(f"{name}_{part}", f"attention.attention.{part}")
            tensors.dense(f"{name}_output", "attention.output.dense")
            if self.layer_scale:  # DINOv2 has names of its own
                norms = "norm1", "norm2"
                mlp = ("mlp.weights_in", "mlp.weights_out") if self.gated else ("mlp.fc1", "mlp.fc2")
                tensors.move(f"{name}_attention_scale/gamma", "layer_scale1.lambda1")
                tensors.move(f"{name}_mlp_scale/gamma", "layer_scale2.lambda1")
            else:
                norms = "layernorm_before", "layernorm_after"
                mlp = "intermediate.dense", "output.dense"
            tensors.layer_norm(f"{name}_attention_norm", norms[0])
            tensors.layer_norm(f"{name}_mlp_norm", norms[1])
            self._convert_mlp(tensors, name, *mlp)
        weights.layer_norm("top_norm", "layernorm")

    def _convert_tokens(self, weights: Conversion, table: str, class_token: str, registers: str) -> None:
        """Where the table starts with positions of the learnt tokens, those are added to the tokens once."""
        patches = math.prod(self.grid)

        def learnt(positions: np.ndarray, *tokens: np.ndarray) -> np.ndarray:
            joined, their_positions = np.concatenate(tokens, 1)[0], positions[0, :-patches]
            joined[: len(their_positions)] += their_positions
            return np.asarray(joined)

        tokens = [class_token, registers] if self.registers else [class_token]
        weights.move("tokens/learnt", table, *tokens, change=learnt)
        weights.move("tokens/positions", table, change=lambda rows: rows[0, -patches:].reshape(*self.grid, -1))

    def _convert_mlp(self, weights: Conversion, name: str, first: str, second: str) -> None:
        parts = ("gate", "expand") if self.gated else ("expand",)
        _convert_packed(weights, [f"{name}_{part}" for part in parts], first)
        weights.dense(f"{name}_project", second)


def _convert_packed(weights: Conversion, layers: list[str], theirs: str) -> None:
    """Several of our dense layers are one of theirs."""
    for place, layer in enumerate(layers):

        def share(packed: np.ndarray, place: int = place) -> np.ndarray:
            return np.split(packed, len(layers))[place].T

        weights.move(f"{layer}/kernel", f"{theirs}.weight", change=share)
        if f"{theirs}.bias" in weights:
            weights.move(f"{layer}/bias", f"{theirs}.bias", change=share)


def _grid(size: Any, patch: int) -> Size:
    height, width = (size, size) if isinstance(size, int) else size
    return height // patch, width // patch


def _named() -> dict[str, ViT]:
    """timm's names."""
    sizes = {  # channels, blocks and heads
        "tiny": (192, 12, 3),
        "small": (384, 12, 6),
        "medium": (512, 12, 8),
        "base": (768, 12, 12),
        "large": (1024, 24, 16),
        "huge": (1280, 32, 16),
    }
    networks = {
        size: ViT(channels=channels, depth=depth, heads=heads, hidden=4 * channels)
        for size, (channels, depth, heads) in sizes.items()
    }
    named = {}
    for size, patch, side in itertools.product(networks, (8, 14, 16, 32), (224, 384)):
        network = dataclasses.replace(networks[size], patch=patch, grid=_grid(side, patch))
        named[f"vit_{size}_patch{patch}_{side}"] = named[f"deit_{size}_patch{patch}_{side}"] = network
        named[f"deit3_{size}_patch{patch}_{side}"] = dataclasses.replace(network, layer_scale=True)
    networks["giant"] = ViT(channels=1536, depth=40, heads=24, hidden=4096, gated=True)
    for size in ("small", "base", "large", "giant"):
        network = dataclasses.replace(networks[size], patch=_DINOV2_PATCH, grid=(37, 37), layer_scale=True)
        named[f"vit_{size}_patch14_dinov2"] = network
        named[f"vit_{size}_patch14_reg4_dinov2"] = dataclasses.replace(network, registers=4)
    return named


NAMED = _named()
