"""One example after each stage, ready for a page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.core.example import Example
from framework.core.ranges import show
from framework.pipeline.chain import config_path
from framework.pipeline.stage_runner import StageOutput
from framework.reports.drawing import draw, inline


def real_range(examples: Sequence[Example]) -> str:
    images = [image for example in examples for image in example.images.values()]
    return f"[{np.min([image.min() for image in images]):.4g}, {np.max([image.max() for image in images]):.4g}]"


def show_trace(trace: Sequence[StageOutput]) -> list[dict[str, Any]]:
    def view(seen: StageOutput) -> dict[str, Any]:
        height, width, _ = next(iter(seen.example.images.values())).shape
        drawn = ", ".join(
            f"{name} {value:.3g}" for name, value in seen.params.items() if isinstance(value, int | float)
        )
        return {
            "stage": config_path(seen.stage),
            "picture": inline(draw(seen.example, 240)),
            "size": f"{height} x {width}",
            "declared": show(seen.example.range),
            "real": real_range([seen.example]),
            "drawn": drawn if seen.applied else "not applied",
            "fault": seen.fault.message if seen.fault else None,
        }

    return list(map(view, trace))
