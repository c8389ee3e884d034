"""The same work in PyTorch, with Albumentations. It needs the `bench` extra."""

import json
import os
from pathlib import Path

import numpy as np

from benchmarks.inputs import BATCH, CROP, FRAMES, PASSES, read_frames

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def pipeline(folder: Path):
    import albumentations
    import cv2
    import torch

    paths, boxes, classes = read_frames(folder / "frames")
    stages = [
        albumentations.AtLeastOneBBoxRandomCrop(CROP, CROP),
        albumentations.HorizontalFlip(),
        albumentations.ColorJitter(0.1, (0.75, 1.3), (0.7, 1.4), 0.015, p=1),
        albumentations.Normalize(0.5, 0.5),
    ]
    augment = albumentations.Compose(stages, albumentations.BboxParams("pascal_voc", ["classes"]))

    class Frames(torch.utils.data.Dataset):
        def __len__(self):
            return PASSES * FRAMES

        def __getitem__(self, index):
            index %= FRAMES
            done = augment(
                image=cv2.imread(paths[index], cv2.IMREAD_COLOR_RGB), bboxes=boxes[index], classes=classes[index]
            )
            padded = np.zeros((4, 5), np.float32)
            padded[: len(done["bboxes"])] = np.column_stack([np.reshape(done["bboxes"], (-1, 4)), done["classes"]])
            return done["image"], padded

    loader = torch.utils.data.DataLoader(
        Frames(), BATCH, shuffle=True, num_workers=os.cpu_count(), persistent_workers=True
    )
    return lambda: sum(len(images) for images, _ in loader)


def _module(layer: dict):
    from torch import nn

    kind, config, channels = layer["kind"], layer["config"], layer["channels"]
    if kind in ("Conv2D", "Pointwise", "DepthwiseConv2D"):
        size, groups = config["kernel_size"][0], channels if kind == "DepthwiseConv2D" else 1
        return nn.Conv2d(
            channels, config.get("filters", channels), size, config["strides"], size // 2, 1, groups, config["use_bias"]
        )
    if kind == "Activation":
        return {"relu": nn.ReLU, "relu6": nn.ReLU6}[config["activation"]](inplace=True)
    return nn.BatchNorm2d(channels) if kind == "BatchNorm" else nn.Identity()


def train_step(folder: Path):
    """Our network layer for layer in channels-last, our loss, and AdamW with clipping and a weight average."""
    import torch
    from torch.nn import functional

    layers, arrays = json.loads((folder / "network.json").read_text()), np.load(folder / "batch.npz")
    image, classes, truth, anchors = (torch.tensor(arrays[name]) for name in ("image", "classes", "boxes", "anchors"))
    modules = torch.nn.ModuleList(map(_module, layers)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(modules.parameters(), 1e-3, weight_decay=0.05, fused=True)
    average = [parameter.detach().clone() for parameter in modules.parameters()]
    joins = {
        "Add": lambda inputs, _: sum(inputs[1:], inputs[0]),
        "Upsample": lambda inputs, _: functional.interpolate(inputs[0], scale_factor=2),
        "Reshape": lambda inputs, config: inputs[0].permute(0, 2, 3, 1).reshape(len(image), *config["target_shape"]),
        "Concatenate": lambda inputs, _: torch.cat(inputs, 1),
    }

    def forward():
        values = {"image": image.permute(0, 3, 1, 2)}
        for layer, module in zip(layers, modules, strict=True):
            inputs = [values[name] for name in layer["inputs"]]
            values[layer["name"]] = (
                joins[layer["kind"]](inputs, layer["config"]) if layer["kind"] in joins else module(inputs[0])
            )
        return values[layers[-1]["name"]]

    def loss_of(outputs):
        positive, size = classes >= 0, anchors[:, 2:] - anchors[:, :2]
        centre = (anchors[:, :2] + anchors[:, 2:]) / 2 + outputs[..., :2] * size / 4
        half = (outputs[..., 2:4] / 2).clamp(max=5).exp() * size / 2
        overlap = torch.minimum(centre + half, truth[..., 2:]) - torch.maximum(centre - half, truth[..., :2])
        sides, shared = truth[..., 2:] - truth[..., :2], overlap.relu().prod(-1)
        union, hull = (2 * half).prod(-1) + sides.prod(-1) - shared, (2 * half + sides - overlap).prod(-1)
        logits = outputs[..., 4:]
        quality = (
            functional.one_hot(classes.clamp(0).long(), logits.shape[-1])
            * (positive * shared / union).detach()[..., None]
        )
        score = (quality - logits.sigmoid()).square() * functional.binary_cross_entropy_with_logits(
            logits, quality, reduction="none"
        )
        return (score.sum() + ((2 - shared / union - union / hull) * positive).sum()) / positive.sum().clamp(1)

    def step():
        optimizer.zero_grad()
        loss_of(forward()).backward()
        torch.nn.utils.clip_grad_norm_(modules.parameters(), 10)
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(average, list(modules.parameters()), 0.002)
        return len(image)

    return lambda: sum(step() for _ in range(8))
