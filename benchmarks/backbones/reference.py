"""python reference.py OUT [WORD ...]: what timm and transformers make of two images. It imports nothing of ours.

Each case gets a folder in OUT with `expected.npz`, and with its checkpoint if the weights are random.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

PUBLISHED = {  # each with the images' size
    "timm/mobilenetv2_100.ra_in1k": (161, 200),
    "timm/mobilenetv3_small_100.lamb_in1k": (161, 200),
    "timm/mobilenetv3_large_100.ra_in1k": (161, 200),
    "timm/efficientnet_b0.ra_in1k": (161, 200),
    "timm/resnet18.a1_in1k": (161, 200),
    "timm/resnet50.a1_in1k": (161, 200),
    "microsoft/resnet-50": (161, 200),
    "timm/convnext_atto.d2_in1k": (160, 224),
    "facebook/dinov2-small": (168, 224),
    "google/vit-base-patch16-224": (160, 240),
}
_SMALL_VIT = {"embed_dim": 48, "depth": 2, "num_heads": 3}
RANDOM_TIMM = {  # each with the images' size, and timm's further arguments
    "mobilenetv2_050": ((97, 112), {}),
    "mobilenetv2_110d": ((97, 112), {}),
    "mobilenetv3_small_050": ((97, 112), {}),
    "tf_mobilenetv3_large_minimal_100": ((97, 112), {}),
    "tf_efficientnet_b2": ((97, 112), {}),
    "tf_efficientnet_lite1": ((97, 112), {}),
    "tf_efficientnetv2_b3": ((97, 112), {}),
    "resnet14t": ((97, 112), {}),
    "resnet34d": ((97, 112), {}),
    "convnextv2_atto": ((96, 128), {}),
    "vit_tiny_patch16_224": ((224, 224), {}),
    "deit3_small_patch16_224": ((96, 320), _SMALL_VIT),
    "vit_giant_patch14_reg4_dinov2": ((98, 126), _SMALL_VIT),
}
_STAGES = {"depths": [1, 2, 1, 1], "hidden_sizes": [12, 20, 40, 60]}
_BLOCKS = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 70}
RANDOM_TRANSFORMERS = {  # each with the images' size, the model type, and its config
    "resnet_basic": ((97, 112), "resnet", _STAGES | {"layer_type": "basic", "embedding_size": 10}),
    "resnet_v1": ((97, 112), "resnet", _STAGES | {"downsample_in_bottleneck": True}),
    "convnext": ((96, 128), "convnext", _STAGES),
    "convnextv2": ((96, 128), "convnextv2", _STAGES),
    "dinov2_swiglu": ((56, 126), "dinov2", _BLOCKS | {"patch_size": 14, "use_swiglu_ffn": True}),
    "dinov2_with_registers": ((56, 126), "dinov2_with_registers", _BLOCKS | {"patch_size": 14}),
}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def images(size: tuple[int, int]) -> torch.Tensor:
    """Smooth blobs with some noise, in [0, 1]."""
    blobs = torch.nn.functional.interpolate(torch.rand(2, 3, 9, 9), size, mode="bilinear")
    return 0.9 * blobs + 0.1 * torch.rand_like(blobs)


def enliven(network: torch.nn.Module, pixels: torch.Tensor) -> None:
    """A fresh network has zero biases and silent branches, which would hide a mistake."""
    for values in network.parameters():
        if sum(side > 1 for side in values.shape) == 1:
            values += 0.2 * torch.randn_like(values)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network.train()(torch.cat([pixels, images(pixels.shape[2:])]))


def normalised(pixels: torch.Tensor, mean: list[float], std: list[float]) -> torch.Tensor:
    return (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


def from_timm(name: str, pixels: torch.Tensor, folder: Path) -> tuple[torch.Tensor, torch.Tensor | None]:
    arguments = RANDOM_TIMM[name][1] if name in RANDOM_TIMM else {}
    any_size = {"dynamic_img_size": True} if "_patch" in name else {}
    network = timm.create_model(name.removeprefix("timm/"), pretrained=name in PUBLISHED, **arguments, **any_size)
    pixels = normalised(pixels, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    if name not in PUBLISHED:
        enliven(network, pixels)
        timm.models.save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    features = network.eval().forward_features(pixels)
    has_further_head = "mobilenetv3" in name
    return features, None if has_further_head else network.forward_head(features, pre_logits=True)


def from_transformers(name: str, pixels: torch.Tensor, folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    if name in PUBLISHED:
        whole = transformers.AutoModel.from_pretrained(name)
        settings = json.loads(Path(hf_hub_download(name, "preprocessor_config.json")).read_text())
    else:
        _, model_type, config = RANDOM_TRANSFORMERS[name]
        whole = transformers.AutoModelForImageClassification.from_config(
            transformers.AutoConfig.for_model(model_type, **config)
        )
        settings = IMAGENET
        enliven(whole, pixels)
        whole.save_pretrained(folder)
    network, pixels = whole.eval().base_model, normalised(pixels, settings["image_mean"], settings["image_std"])
    if network.config.model_type == "vit":  # its pooler is a further layer
        tokens = network(pixels, interpolate_pos_encoding=True).last_hidden_state
        return tokens, tokens[:, 0]
    outputs = network(pixels)
    return outputs.last_hidden_state, outputs.pooler_output.flatten(1)


@torch.no_grad()
def main(out: str, *words: str) -> None:
    sizes = PUBLISHED | {name: case[0] for name, case in (RANDOM_TIMM | RANDOM_TRANSFORMERS).items()}
    for number, (name, size) in enumerate(sizes.items()):
        if words and not any(word in name for word in words):
            continue
        torch.manual_seed(0)
        folder, pixels = Path(out, f"{number:02}"), images(size)
        folder.mkdir(parents=True, exist_ok=True)
        run = from_timm if name in RANDOM_TIMM or name.startswith("timm/") else from_transformers
        features, pooled = run(name, pixels, folder)
        arrays = {"pixels": pixels.permute(0, 2, 3, 1), "features": features}
        if features.ndim == 4:
            arrays["features"] = features.permute(0, 2, 3, 1)
        if pooled is not None:
            arrays["pooled"] = pooled
        np.savez(folder / "expected.npz", name=name, **{key: values.numpy() for key, values in arrays.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
