"""Each class's precision, recall and F1 against the threshold, as the points of a small plot.

The template draws them: Matplotlib would take many seconds over 80 classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.core.console import count
from framework.tasks.curves import Curve

_WIDTH, _HEIGHT = 200, 140  # of the axes in `score_plot.svg`
_THRESHOLDS = np.linspace(0, 1, _WIDTH + 1)
_MOST_CLASSES = 200


class ScorePlot(NamedTuple):
    name: str
    caption: str
    lines: dict[str, str]  # the points of each, as SVG takes them
    threshold: float


def score_plots(curves: Sequence[Curve], per_class: Mapping[str, Any], default: float) -> list[ScorePlot]:
    """For the classes that the split shows, or the commonest of very many. `default` is the usual threshold."""
    shown = [number for number, curve in enumerate(curves) if curve.count]
    shown = sorted(sorted(shown, key=lambda number: -curves[number].count)[:_MOST_CLASSES])
    classes = list(per_class.items())
    return [_plot(classes[n][0], curves[n], classes[n][1].get("threshold") or default) for n in shown]


def _plot(name: str, curve: Curve, threshold: float) -> ScorePlot:
    right, kept = curve.counts(_THRESHOLDS)
    lines = {
        "precision": _points(right[kept > 0] / kept[kept > 0]),
        "recall": _points(right / curve.count),
        "F1": _points(2 * right / (kept + curve.count)),
    }
    precision, recall = curve.at(threshold)
    found = "nothing is found" if precision is None else f"precision {precision:.2f}, recall {recall:.2f}"
    return ScorePlot(name, f"{count(curve.count, 'label')}. At {threshold:.3g}, {found}.", lines, threshold)


def _points(values: np.ndarray) -> str:
    """Without those in the middle of a level stretch."""
    padded = np.pad(values, 1, constant_values=np.nan)
    is_corner = (values != padded[:-2]) | (values != padded[2:])
    places = np.flatnonzero(is_corner)
    return " ".join(f"{_WIDTH * _THRESHOLDS[place]:.0f},{_HEIGHT * (1 - values[place]):.1f}" for place in places)
