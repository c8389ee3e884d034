"""Tiny checkpoints with random weights, under the names and layouts that timm and transformers give them."""

import json
import re
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}
CONVNEXT = {"architecture": "convnext_atto", "model_args": {"depths": [1, 1, 1, 1], "dims": [4, 6, 8, 10]}}
VIT = {
    "architecture": "vit_small_patch14_reg4_dinov2",
    "model_args": {"embed_dim": 8, "depth": 1, "num_heads": 2, "img_size": 42},
}
DINOV2 = {
    "model_type": "dinov2",
    "hidden_size": 8,
    "mlp_ratio": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "patch_size": 14,
    "image_size": 42,
    "layer_norm_eps": 1e-6,
}


def saved(tensors, config=None, folder="w"):
    Path(folder).mkdir()
    save_file({name: np.ascontiguousarray(values) for name, values in tensors.items()}, f"{folder}/model.safetensors")
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def randomised(shapes):
    rng = np.random.RandomState(0)
    tensors = {name: rng.randn(*shape) / np.prod(shape[1:]) ** 0.5 for name, shape in shapes.items()}
    return {
        name: np.float32(abs(values) + 0.5 if name.endswith("_var") else values) for name, values in tensors.items()
    }


def layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def convnext():
    shapes = layer("stem.0", 4, 3, 4, 4) | layer("stem.1", 4) | layer("head.norm", 10) | layer("head.fc", 7, 10)
    for stage, channels in enumerate((4, 6, 8, 10)):
        block = f"stages.{stage}.blocks.0"
        shapes |= layer(f"{block}.conv_dw", channels, 1, 7, 7) | layer(f"{block}.norm", channels)
        shapes |= layer(f"{block}.mlp.fc1", 4 * channels, channels, 1, 1)
        shapes |= layer(f"{block}.mlp.fc2", channels, 4 * channels, 1, 1) | {f"{block}.gamma": (channels,)}
        if stage:
            shapes |= layer(f"stages.{stage}.downsample.0", channels - 2)
            shapes |= layer(f"stages.{stage}.downsample.1", channels, channels - 2, 2, 2)
    return randomised(shapes)


def vit():
    shapes = {"cls_token": (1, 1, 8), "reg_token": (1, 4, 8), "pos_embed": (1, 9, 8)}
    shapes |= layer("patch_embed.proj", 8, 3, 14, 14) | layer("norm", 8)
    block = layer("norm1", 8) | layer("attn.qkv", 24, 8) | layer("attn.proj", 8, 8) | {"ls1.gamma": (8,)}
    block |= layer("norm2", 8) | layer("mlp.fc1", 32, 8) | layer("mlp.fc2", 8, 32) | {"ls2.gamma": (8,)}
    return randomised(shapes | {f"blocks.0.{name}": shape for name, shape in block.items()})


def dinov2():
    """`vit()` without its registers, and with a position for the class token."""
    renames = {
        r"^(cls_token)": r"embeddings.\1",
        r"^patch_embed.proj": "embeddings.patch_embeddings.projection",
        r"^norm": "layernorm",
        r"^blocks": "encoder.layer",
        r"attn.proj": "attention.output.dense",
        r"ls(\d).gamma": r"layer_scale\1.lambda1",
    }
    timms = vit()
    tensors = {
        "embeddings.position_embeddings": np.concatenate([timms.pop("reg_token")[:, :1], timms.pop("pos_embed")], 1)
    }
    for name, values in timms.items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        if "qkv" not in name:
            tensors[name] = values
            continue
        for part, share in zip(("query", "key", "value"), np.split(values, 3), strict=True):
            tensors[name.replace("attn.qkv", f"attention.attention.{part}")] = share
    return tensors


def resnet18():
    """With ResNet-18's names, but 4 channels throughout."""
    units = {"conv1": ("bn1", 3, 7)}
    for block in (f"layer{stage}.{repeat}" for stage in range(1, 5) for repeat in range(2)):
        units |= {f"{block}.conv{place}": (f"{block}.bn{place}", 4, 3) for place in (1, 2)}
        if block in ("layer2.0", "layer3.0", "layer4.0"):
            units[f"{block}.downsample.0"] = (f"{block}.downsample.1", 4, 1)
    shapes = layer("fc", 7, 4)
    for conv, (norm, inputs, kernel) in units.items():
        shapes[f"{conv}.weight"] = (4, inputs, kernel, kernel)
        shapes |= {f"{norm}.{role}": (4,) for role in ("weight", "bias", "running_mean", "running_var")}
    return randomised(shapes)
