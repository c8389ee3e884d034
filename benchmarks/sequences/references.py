"""Scores worked out from `predict`'s entries, without Interlock's scorers."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.sequences.cases import Case, Item
from benchmarks.sequences.layouts import coco_document

Entry = dict[str, Any]


def score_of(case: Case, classes: Sequence[str], items: Sequence[Item], entries: Sequence[Entry]) -> tuple[str, float]:
    """The name of one of the task's scores, and its value. `classes` has the name of each label."""
    pairs = list(zip(items, entries, strict=True))
    match case.task:
        case "classes":
            return "accuracy", float(np.mean([entry["class"] == classes[item.label] for item, entry in pairs]))
        case "tags":
            sets = [({classes[tag] for tag in item.tags}, set(entry["labels"])) for item, entry in pairs]
            return "micro_f1", 2 * sum(len(a & b) for a, b in sets) / sum(len(a) + len(b) for a, b in sets)
        case "numbers":
            return "mae", float(np.mean([abs(sum(entry["numbers"].values()) - item.number) for item, entry in pairs]))
        case "masks":
            hits = [(np.asarray(Image.open(entry["mask"])) > 0) == item.plane for item, entry in pairs]
            return "pixel_accuracy", float(np.mean(hits))
        case "pictures":
            errors = [abs(np.load(entry["values"]).squeeze() - item.plane) for item, entry in pairs]
            return "mae", float(np.mean(errors))
    return "map50", _map50(case, items, entries)


def _map50(case: Case, items: Sequence[Item], entries: Sequence[Entry]) -> float:
    found = [
        {
            "image_id": n,
            "category_id": 3 * case.classes.index(name) + 1,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "score": score,
        }
        for n, entry in enumerate(entries)
        for (x0, y0, x1, y1), score, name in zip(entry["boxes"], entry["scores"], entry["classes"], strict=True)
    ]
    if not found:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = coco_document(case, items, [item.name for item in items])
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(found), "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return float(scorer.stats[1])
