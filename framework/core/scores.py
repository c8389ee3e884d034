"""A score in words: never without its interval, and what it was measured on."""

from collections.abc import Mapping
from typing import Any

from framework.core.console import count, score_text

Scores = Mapping[str, Any]


def scored_text(scores: Scores, name: str) -> str:
    return f"{name} {score_text(scores[name])} ({interval_text(scores, name)})"


def interval_text(scores: Scores, name: str) -> str:
    bounds = scores.get("intervals", {}).get(name)
    if not bounds:
        return "no interval"
    low, high = (f"{bound:.2e}" if 0 < abs(bound) < 1e-3 else f"{bound:.3f}" for bound in bounds)
    return f"95%: {low} to {high}"


def basis_text(scores: Scores) -> str:
    records, seen = count(scores["records"], "record"), scores.get("seen")
    if scores.get("model_labelled"):
        records += ", all model-labelled, so this is agreement with a model and no true score"
    if drafts := scores.get("drafts_left_out"):
        records += f", leaving out {drafts:,} model-labelled"
    if not seen:
        return records
    if scores.get("split") == "train":
        return f"{records}, of which the weights trained on {seen:,}, so this says nothing of new data"
    return f"{records}, leaving out {seen:,} seen"
