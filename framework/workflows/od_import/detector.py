"""The API's `ssd` message as our `model`, `task` and `input`."""

import math
from typing import Any

from framework.core.errors import ConfigError
from framework.workflows.od_import.node import Node

_SSD_STRIDES = (16, 32, 64, 128, 256, 512)


def import_input(ssd: Node, notes: list[str]) -> dict[str, Any]:
    kind, resizer = ssd["image_resizer"].choice()
    if kind == "keep_aspect_ratio_resizer":
        side = resizer.get("max_dimension", 1024)
        if not resizer.get("pad_to_max_dimension", False) or resizer.get("min_dimension", 600) != side:
            notes.append(f"{kind} becomes a letterbox of {side}x{side}")
        return {"fit": "letterbox", "size": [side, side]}
    if kind != "fixed_shape_resizer":
        notes.append(f"{kind or 'no image_resizer'} becomes a resize to 300x300")
    return {"fit": "resize", "size": [resizer.get("height", 300), resizer.get("width", 300)]}


def import_model(ssd: Node, size: list[int], notes: list[str]) -> dict[str, Any]:
    extractor, (predictor_kind, predictor) = ssd["feature_extractor"], ssd["box_predictor"].choice()
    name = extractor.get("type", "")
    same = next((ours for ours in ("mobilenet_v1", "mobilenet_v2") if ours in name), None)
    backbone = same or ("resnet18" if "resnet" in name or "inception" in name else "mobilenet_v2")
    pyramid = "fpn" in name
    notes += [] if same else [f"the backbone {name} becomes {backbone}"]
    notes.append(f"the {'pyramid' if pyramid else 'extra levels'} of {name} become ours, which are lighter")
    if predictor_kind.startswith("weight_shared"):
        notes.append("each level gets a head of its own, where the config shares one")
    return {
        "backbone": backbone,
        "width": extractor.get("depth_multiplier", 1.0),
        "pyramid": pyramid,
        "channels": predictor.get("depth", 0) or 256,
        "head_convs": predictor.get("num_layers_before_predictor", 0),
        "norm_momentum": extractor["conv_hyperparams"]["batch_norm"].get("decay", 0.999),
        "anchors": _anchors(ssd["anchor_generator"], min(size), notes),
        "box_scales": _box_scales(ssd["box_coder"]["faster_rcnn_box_coder"], notes),
        "matcher": _matcher(ssd),
        "criterion": _criterion(ssd, notes),
        "postprocessor": {"nms_iou": _suppression(ssd).get("iou_threshold", 0.6)},
    }


def _anchors(node: Node, side: int, notes: list[str]) -> Any:
    kind, generator = node.choice()
    ratios = generator.values("aspect_ratios", float) or [1.0]
    if min(ratios) <= 0:
        raise ConfigError(f"{generator.path}aspect_ratios must be above 0.", "Correct it in the config.")
    if kind == "multiscale_anchor_generator":
        octave, scale = generator.get("scales_per_octave", 2), generator.get("anchor_scale", 4.0)
        strides = [
            1 << level
            for level in range(max(generator.get("min_level", 3), 2), min(generator.get("max_level", 7), 9) + 1)
        ]
        shapes = [
            (stride, stride * scale * 2 ** (step / octave), ratio)
            for stride in strides
            for step in range(octave)
            for ratio in ratios
        ]
    elif kind == "ssd_anchor_generator":
        shapes = [(stride, scale * side, ratio) for stride, scale, ratio in _ssd_shapes(generator, ratios, notes)]
    else:
        notes.append(f"{kind or 'no anchor_generator'} becomes anchors fitted to the data")
        return "auto"
    return [
        [stride, round(length * math.sqrt(ratio), 1), round(length / math.sqrt(ratio), 1)]
        for stride, length, ratio in shapes
    ]


def _ssd_shapes(generator: Node, ratios: list[float], notes: list[str]) -> list[tuple[int, float, float]]:
    """Stride, scale and aspect ratio."""
    layers = min(generator.get("num_layers", 6), 64)
    low, high = generator.get("min_scale", 0.2), generator.get("max_scale", 0.95)
    scales = generator.values("scales", float) or [
        low + (high - low) * layer / max(layers - 1, 1) for layer in range(layers)
    ]
    notes += [f"only the first {len(_SSD_STRIDES)} anchor layers are kept"] if len(scales) > len(_SSD_STRIDES) else []
    between, shapes = generator.get("interpolated_scale_aspect_ratio", 1.0), []
    for stride, scale, following in zip(_SSD_STRIDES, scales, [*scales[1:], 1.0], strict=False):
        if stride == _SSD_STRIDES[0] and generator.get("reduce_boxes_in_lowest_layer", True):
            shapes += [(stride, 0.1, 1.0), (stride, scale, 2.0), (stride, scale, 0.5)]
        else:
            shapes += [(stride, scale, ratio) for ratio in ratios]
            shapes += [(stride, math.sqrt(abs(scale * following)), between)] if between > 0 else []
    return shapes


def _box_scales(coder: Node, notes: list[str]) -> list[float]:
    scales = [coder.get("x_scale", 10.0), coder.get("width_scale", 5.0)]
    if scales != [coder.get("y_scale", 10.0), coder.get("height_scale", 5.0)]:
        notes.append("the box coder's scales for x are used for y too")
    return scales


def _matcher(ssd: Node) -> dict[str, Any]:
    ssd["similarity_calculator"].messages("iou_similarity")
    matcher = ssd["matcher"]["argmax_matcher"]
    thresholds = [matcher.get("unmatched_threshold", 0.5), matcher.get("matched_threshold", 0.5)]
    return {"rule": "threshold", "thresholds": thresholds}


def _criterion(ssd: Node, notes: list[str]) -> dict[str, Any]:
    loss = ssd["loss"]
    (class_kind, class_loss), box_kind = loss["classification_loss"].choice(), loss["localization_loss"].choice()[0]
    criterion: dict[str, Any]
    if class_kind == "weighted_sigmoid_focal":
        criterion = {
            "class_loss": "focal",
            "focal_alpha": next(iter(class_loss.values("alpha", float)[-1:]), None),
            "focal_gamma": class_loss.get("gamma", 2.0),
        }
    elif "hard_example_miner" in loss:
        criterion = {
            "class_loss": "hard_negative",
            "negatives_per_positive": loss["hard_example_miner"].get("max_negatives_per_positive", 0.0) or 3,
        }
    else:
        criterion = {"class_loss": "focal", "focal_alpha": None, "focal_gamma": 0}
    notes += [] if class_kind.startswith("weighted_sigmoid") else [f"{class_kind} becomes a sigmoid loss"]
    criterion["box_loss"] = "giou" if "iou" in box_kind else "smooth_l1"
    if box_kind not in ("weighted_smooth_l1", "weighted_giou"):
        notes.append(f"{box_kind} becomes {criterion['box_loss']}")
    per_coordinate = 4 if ssd.get("normalize_loc_loss_by_codesize", False) else 1
    criterion["box_weight"] = (
        loss.get("localization_weight", 1.0) / (loss.get("classification_weight", 1.0) or 1) / per_coordinate
    )
    return criterion


def _suppression(ssd: Node) -> Node:
    return ssd["post_processing"]["batch_non_max_suppression"]


def import_task(ssd: Node) -> dict[str, Any]:
    suppression = _suppression(ssd)
    return {
        "min_score": suppression.get("score_threshold", 0.0),
        "max_detections": suppression.get("max_total_detections", 100),
    }
