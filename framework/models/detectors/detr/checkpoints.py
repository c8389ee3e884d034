"""A DETR checkpoint from transformers: its settings, its classes, and its tensors under our names."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.core.console import say
from framework.core.errors import join_truncated
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint

BACKBONE_PREFIX = "model.backbone.conv_encoder.model."
_SETTINGS = {  # ours, with transformers' name and default
    "queries": ("num_queries", 100),
    "channels": ("d_model", 256),
    "heads": ("encoder_attention_heads", 8),
    "encoder_layers": ("encoder_layers", 6),
    "decoder_layers": ("decoder_layers", 6),
    "feedforward": ("encoder_ffn_dim", 2048),
}
_UNLABELLED_IN_COCO = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}  # such as hat and door: named, but never annotated
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}


def settings_in(checkpoint: HubCheckpoint) -> dict[str, Any]:
    config = checkpoint.config
    settings = {ours: config.get(theirs, default) for ours, (theirs, default) in _SETTINGS.items()}
    checkpoint.require(config, dilation=False, activation_function="relu", position_embedding_type="sine")
    checkpoint.require(config, decoder_attention_heads=settings["heads"], decoder_ffn_dim=settings["feedforward"])
    return settings


def classes_in(checkpoint: HubCheckpoint) -> dict[int, str]:
    """Those that it was taught, by their rows in its head, which for COCO are the category ids."""
    names = {int(row): str(name) for row, name in checkpoint.config.get("id2label", {}).items()}
    is_coco = len(names) == 91 and (names.get(1), names.get(90)) == ("person", "toothbrush")
    unlabelled = _UNLABELLED_IN_COCO if is_coco else set()
    return {row: name for row, name in sorted(names.items()) if name != "N/A" and row not in unlabelled}


def convert_transformer(weights: Conversion, encoder_layers: int, decoder_layers: int, queries: int) -> None:
    weights.conv("encoder_input", "model.input_projection")
    resized = functools.partial(_queries, count=queries)
    weights.move("queries/embeddings", "model.query_position_embeddings.weight", change=resized)
    for stack, layers in (("encoder", encoder_layers), ("decoder", decoder_layers)):
        for number in range(layers):
            ours, theirs = f"{stack}{number}", f"model.{stack}.layers.{number}"
            _convert_attention(weights, f"{ours}_self", f"{theirs}.self_attn")
            if stack == "decoder":
                _convert_attention(weights, f"{ours}_cross", f"{theirs}.encoder_attn")
            weights.dense(f"{ours}_expand", f"{theirs}.fc1")
            weights.dense(f"{ours}_project", f"{theirs}.fc2")
            weights.layer_norm(f"{ours}_final_norm", f"{theirs}.final_layer_norm")
    weights.layer_norm("decoder_norm", "model.decoder.layernorm")
    for number in range(3):
        weights.dense(f"predict_boxes{number}", f"bbox_predictor.layers.{number}")


def _convert_attention(weights: Conversion, ours: str, theirs: str) -> None:
    for role, projection in _PROJECTIONS.items():
        weights.dense(f"{ours}_{role}", f"{theirs}.{projection}")
    weights.layer_norm(f"{ours}_norm", f"{theirs}_layer_norm")


def _queries(known: np.ndarray, count: int) -> np.ndarray:
    """Further queries start as the known ones with some noise, or each pair would always predict alike."""
    queries = known[np.arange(count) % len(known)]
    further = queries[len(known) :]
    further += np.random.RandomState(0).normal(0, 0.1 * known.std(), further.shape)
    return queries


def convert_classes(weights: Conversion, checkpoint: HubCheckpoint, names: Sequence[str]) -> None:
    """A class that the checkpoint knows by name keeps its row. A new one starts as the mean of all known classes."""
    known = {_plain(name): row for row, name in classes_in(checkpoint).items()}
    rows = [known.get(_plain(name)) for name in names]

    def head(theirs: np.ndarray) -> np.ndarray:
        any_object = theirs[list(known.values()) or slice(-1)].mean(0)
        # "No object" is their last output, and our first.
        return np.stack([theirs[-1], *(any_object if row is None else theirs[row] for row in rows)], -1)

    weights.move("predict_classes/kernel", "class_labels_classifier.weight", change=head)
    weights.move("predict_classes/bias", "class_labels_classifier.bias", change=head)
    if new := [name for name, row in zip(names, rows, strict=True) if row is None]:
        kept = len(names) - len(new)
        say(f"weights: the checkpoint knew {kept:,} of {len(names):,} classes; new: {join_truncated(new)}.")


def _plain(name: str) -> str:
    """`Traffic_Light` is COCO's `traffic light`."""
    return re.sub(r"[\s_-]", "", name).casefold()
