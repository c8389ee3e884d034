"""The API's augmentation options as stages. Its pixels are 0..255 throughout, whatever its comments say."""

from collections.abc import Callable
from typing import Any

from framework.workflows.od_import.node import Node

Stages = dict[str, dict[str, Any]]
_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


def _stage(kind: str, **settings: Any) -> dict[str, Any]:
    return {"_target_": f"framework.transforms.{kind}", **settings}


def _pixels(kind: str, **settings: Any) -> dict[str, Any]:
    return _stage(kind, input_range=[0, 255], **settings)


def _between(node: Node, stem: str, low: Any, high: Any) -> list[Any]:
    return [node.get(f"min_{stem}", low), node.get(f"max_{stem}", high)]


def _chance(node: Node, skipped: float = 0.0) -> float:
    return round(1 - node.get("random_coef", skipped), 6)


def _rule(node: Node, aspect: tuple[float, float] = (0.75, 1.33)) -> dict[str, Any]:
    rule = {"min_covered": node.get("min_object_covered", 1.0), "min_visible": node.get("overlap_thresh", 0.3)}
    return rule | {"aspect": _between(node, "aspect_ratio", *aspect), "area": _between(node, "area", 0.1, 1.0)}


def _ssd_crop(node: Node, aspect: list[float] | None = None) -> Stages:
    operations = node.messages("operations")
    rules = [_rule(operation, (0.5, 2.0)) for operation in operations]
    rules = rules or [{"min_covered": overlap, "min_visible": overlap} for overlap in _OVERLAPS]
    chance = sum(map(_chance, operations)) / len(operations) if operations else 0.85
    rules = [rule | {"aspect": list(aspect)} if aspect else rule for rule in rules]
    return {
        "ssd_crop": _stage(
            "SsdCrop", probability=round(chance, 6), **({"rules": rules} if operations or aspect else {})
        )
    }


def _distort_colour(node: Node) -> Stages:
    stages = {
        "brightness": _pixels("Brightness", max_delta=round(32 / 255, 6)),
        "saturation": _pixels("Saturation", factor=[0.5, 1.5]),
        "hue": _pixels("Hue", max_delta=0.2),
        "contrast": _pixels("Contrast", factor=[0.5, 1.5]),
    }
    order = ("brightness", "contrast", "saturation", "hue") if node.get("color_ordering", 0) else tuple(stages)
    return {name: stages[name] for name in order}


OPTIONS: dict[str, Callable[[Node], Stages]] = {
    "random_horizontal_flip": lambda o: {"flip": _stage("Flip", probability=o.get("probability", 0.5))},
    "random_vertical_flip": lambda o: {"vertical_flip": _stage("VerticalFlip", probability=o.get("probability", 0.5))},
    "ssd_random_crop": _ssd_crop,
    "ssd_random_crop_fixed_aspect_ratio": lambda o: _ssd_crop(o, [o.get("aspect_ratio", 1.0)] * 2),
    "random_crop_image": lambda o: {"crop": _stage("RandomCrop", probability=_chance(o), **_rule(o))},
    "random_adjust_brightness": lambda o: {"brightness": _pixels("Brightness", max_delta=o.get("max_delta", 0.2))},
    "random_adjust_contrast": lambda o: {"contrast": _pixels("Contrast", factor=_between(o, "delta", 0.8, 1.25))},
    "random_adjust_saturation": lambda o: {"saturation": _pixels("Saturation", factor=_between(o, "delta", 0.8, 1.25))},
    "random_adjust_hue": lambda o: {"hue": _pixels("Hue", max_delta=o.get("max_delta", 0.02))},
    "random_distort_color": _distort_colour,
    "random_rgb_to_gray": lambda o: {"grayscale": _pixels("Grayscale", probability=o.get("probability", 0.1))},
    "random_black_patches": lambda o: {
        "black_patches": _pixels(
            "BlackPatches",
            count=o.get("max_black_patches", 10),
            chance=o.get("probability", 0.5),
            side=o.get("size_to_image_ratio", 0.1),
        )
    },
    "random_patch_gaussian": lambda o: {
        "noise_patch": _pixels(
            "NoisePatch",
            probability=_chance(o),
            side=_between(o, "patch_size", 1, 250),
            deviation=_between(o, "gaussian_stddev", 0.0, 1.0),
        )
    },
    "random_jpeg_quality": lambda o: {
        "jpeg": _pixels("JpegQuality", probability=_chance(o), quality=_between(o, "jpeg_quality", 0, 100))
    },
    "random_image_scale": lambda o: {"scale": _stage("RandomScale", ratio=_between(o, "scale_ratio", 0.5, 2.0))},
    "random_scale_crop_and_pad_to_square": lambda o: {
        "scale_jitter": _stage(
            "ScaleJitter",
            size=[o.get("output_size", 512)] * 2,
            scale=[o.get("scale_min", 0.1), o.get("scale_max", 2.0)],
        )
    },
    "random_square_crop_by_scale": lambda o: {
        "square_crop": _stage(
            "SquareCrop",
            scale=[o.get("scale_min", 0.6), o.get("scale_max", 1.3)],
            steps=o.get("num_scales", 8),
            border=o.get("max_border", 128),
        )
    },
    "random_absolute_pad_image": lambda o: {
        "pad": _stage("RandomPad", max_padding=[o.get("max_height_padding", 0), o.get("max_width_padding", 0)])
    },
}
_APPROXIMATE = {
    "random_adjust_hue": "hue turns about the grey axis, not in HSV",
    "random_adjust_saturation": "saturation blends with grey, and does not go through HSV",
    "random_distort_color": "hue and saturation are linear maps, and do not go through HSV",
    "random_absolute_pad_image": "the padding is the mean level, not the mean colour",
    "ssd_random_crop_fixed_aspect_ratio": "the crop is drawn at that ratio, and not cut to it afterwards",
}


def import_augmentation(train: Node, notes: list[str]) -> Stages:
    stages = {"rescale": _stage("Rescale", input_range="${data.range}", output_range=[0, 255])}
    for option in train.messages("data_augmentation_options"):
        name, settings = option.choice()
        if name not in OPTIONS:
            notes.append(f"{name} has no counterpart, and is left out")
            continue
        notes += [f"{name}: {_APPROXIMATE[name]}"] if name in _APPROXIMATE else []
        for key, stage in OPTIONS[name](settings).items():
            stages[f"{key}_{len(stages)}" if key in stages else key] = stage
    return stages
