"""What it takes, besides the config, to use a model without its data."""

import dataclasses

import numpy as np

from framework.index.dataset import DatasetIndex
from framework.pipeline.reader import example_sizes
from framework.plan.plan import Plan
from framework.runs.documents import Notes


def inference_notes(plan: Plan, index: DatasetIndex, members: np.ndarray) -> Notes:
    """`members` are the records that it trains on."""
    enlargement = np.median(example_sizes(index)[members] / np.maximum(index.sizes[members], 1))
    sizes = index.sizes[index.kept & index.readable].astype(float)
    sides, aspects = np.sqrt(sizes.prod(1)), sizes[:, 1] / sizes[:, 0]
    return {
        "problem": dataclasses.asdict(plan.task.problem),
        "inputs": [dataclasses.asdict(field) for field in index.fields if field.role == "input"],
        "class_ids": index.classes.output_ids,
        "enlargement": float(enlargement),
        "frame": np.median(index.sizes[members], 0).astype(int),
        "sides": [float(sides.min()), float(sides.max())],
        "aspects": [float(aspects.min()), float(aspects.max())],
        "reaches": [_reach(plan, index, slot) for slot in index.slots("input")],
    }


def _reach(plan: Plan, index: DatasetIndex, slot: int) -> list[float] | None:
    """Deep pixels often fill a small part of their range. It is not worth a scan that the user has turned off."""
    if index.fields[slot].dtype == "uint8" or not plan.validate or index.sets:
        return None
    low, high = index.pixels.bounds[index.kept, slot].astype(float).T
    reaches = np.maximum(high, 0) - np.minimum(low, 0)
    reaches = reaches[reaches > 0]
    return [float(reaches.min()), float(reaches.max())] if len(reaches) else None
