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
    return {
        "problem": dataclasses.asdict(plan.task.problem),
        "inputs": [dataclasses.asdict(field) for field in index.fields if field.role == "input"],
        "class_ids": index.classes.output_ids,
        "enlargement": float(enlargement),
        "frame": np.median(index.sizes[members], 0).astype(int),
    }
