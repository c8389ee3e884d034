"""`check.html`: what the data holds, and what is wrong with it."""

from pathlib import Path
from typing import Any

import numpy as np

from framework.checks import Fault
from framework.checks.labels import class_counts
from framework.checks.learnability import best_anchor_overlaps, seen_shapes
from framework.core.boxes import to_corners
from framework.core.errors import RecordError
from framework.index.dataset import DatasetIndex
from framework.plan.resolved import ResolvedPlan
from framework.reports import charts
from framework.reports.drawing import draw, inline
from framework.reports.pages import write_page

_PICTURED, _LISTED = 8, 30


def write_check_page(path: Path, resolved: ResolvedPlan) -> None:
    index, findings = resolved.index, resolved.findings
    groups = [
        {"code": code, "action": action, "count": len(faults), "advice": findings.advice(code, action, faults)}
        | {"listed": list(map(findings.describe, faults[:_LISTED])), "pictures": _pictures(index, faults)}
        for (code, action), faults in findings.grouped().items()
    ]
    counts = (
        [class_counts(index, split, crowds=False).tolist() for split in index.split_names]
        if index.classes.names
        else []
    )
    write_page(
        path,
        "check",
        refused=bool(findings.errors()),
        scanned=bool(resolved.plan.validate),
        source=resolved.plan.data.root or resolved.plan.data_name,
        splits=findings.split_counts(),
        classes=list(zip(index.classes.names, *counts, strict=True)) if np.any(counts) else [],
        groups=groups,
        charts=_box_charts(resolved) + _histograms(resolved),
        stages=resolved.stage_rows(),
    )


def _box_charts(resolved: ResolvedPlan) -> list[str]:
    index, view = resolved.index, resolved.view
    shapes, judged = seen_shapes(index, view)
    overlaps = best_anchor_overlaps(index, view) if judged.any() else np.zeros(0)
    if not len(overlaps):
        return []
    covered = f"Anchor coverage: {(overlaps >= view.match_iou).mean():.1%} of training boxes"
    return [
        charts.scatter(
            "Box sizes at the model's input, and anchors (x)", ("width", "height"), shapes[judged], view.anchors
        ),
        charts.histogram(covered, "IoU with the best anchor", overlaps, view.match_iou),
    ]


def _histograms(resolved: ResolvedPlan) -> list[str]:
    named = [pair for field in resolved.view.fields for pair in field.distributions(resolved.index).items()]
    return [charts.histogram(name, "", values) for name, values in named[:_PICTURED] if len(values)]


def _pictures(index: DatasetIndex, faults: list[Fault]) -> list[dict[str, Any]]:
    """Each offender with its box as the file gives it, before any repair."""
    pictures = []
    for fault in [fault for fault in faults if fault.record is not None and index.readable[fault.record]][:_PICTURED]:
        assert fault.record is not None
        try:
            example = index.example(index.read(fault.record))
        except (RecordError, OSError):  # that is the finding
            continue
        if fault.box is not None:
            source, box = index.source, [fault.box]
            corners = to_corners(
                index.catalog.objects.boxes[box], source.box_format, source.box_units, index.sizes[[fault.record], ::-1]
            )
            example = example.replace(boxes=corners, classes=index.box_classes[box])
        pictures.append({"name": index.names[fault.record], "url": inline(draw(example, 260))})
    return pictures
