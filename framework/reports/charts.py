"""Charts, each as a URL that holds its SVG. Matplotlib is imported only when one is drawn."""

import base64
import contextlib
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_COLOURS = ["#2563eb", "#ea580c", "#16a34a", "#c026d3", "#ca8a04", "#0891b2", "#dc2626", "#7c3aed", "#64748b"]
_NAMED = {"red": "#dc2626", "green": "#16a34a", "yellow": "#eab308"}  # classes
_MOST_POINTS = 400
_STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "interlock",
    "text.parse_math": False,  # a class may be called $x$
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "legend.frameon": False,
}
Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def _chart(title: str, x_label: str, plot: Callable[[Any], None], size: tuple[float, float] = (5.2, 3.0)) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # of missing glyphs, which the browser draws with its own fonts
        figure = Figure(size, layout="tight")
        axes = figure.subplots()
        axes.set_prop_cycle(color=_COLOURS)
        axes.set(title=title, xlabel=x_label)
        plot(axes)
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def _label(text: str) -> str:
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= 44 else f"...{text[-41:]}"


def _thinned(values: Sequence[float]) -> np.ndarray:
    groups = np.array_split(np.asarray(values, float), min(len(values), _MOST_POINTS) or 1)
    return np.array([group.mean() for group in groups if len(group)])


def lines(title: str, x_label: str, series: Series, log: bool = False) -> str:
    def plot(axes: Any) -> None:
        drawn = [
            axes.plot(
                _thinned(xs),
                _thinned(ys),
                marker="o" if len(xs) < 15 else "",
                ms=3,
                lw=1.3,
                color=_NAMED.get(name.lower()),
            )[0]
            for name, (xs, ys) in series.items()
        ]
        axes.grid(color="#e2e8f0", lw=0.6)
        if log:
            with contextlib.suppress(ValueError):  # nothing is positive
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
        if 1 < len(series) <= len(_COLOURS):
            axes.legend(drawn, map(_label, series), fontsize=8)

    return _chart(title, x_label, plot)


def histogram(title: str, x_label: str, values: np.ndarray, mark: float | None = None) -> str:
    def plot(axes: Any) -> None:
        axes.hist(values, 30)
        if mark is not None:
            axes.axvline(mark, color="#dc2626", ls="--", lw=1)

    return _chart(title, x_label, plot)


def scatter(title: str, labels: tuple[str, str], points: np.ndarray, marks: np.ndarray) -> str:
    def plot(axes: Any) -> None:
        axes.scatter(*points[:: len(points) // 1000 + 1].T, s=6, alpha=0.35, linewidths=0)
        axes.scatter(*marks.T, marker="x", color="#dc2626")
        axes.set(ylabel=labels[1], xlim=(0, None), ylim=(0, None))

    return _chart(title, labels[0], plot)


def strips(title: str, groups: Mapping[str, Sequence[float]]) -> str:
    """A row per group: a dot for each value, and a bar at their mean."""

    def plot(axes: Any) -> None:
        for row, values in enumerate(groups.values()):
            axes.plot(values, [row] * len(values), "o", color=_COLOURS[0], alpha=0.55)
            axes.plot([np.mean(values)], [row], "|", color="#0f172a", ms=16, mew=2)
        axes.set_yticks(range(len(groups)), list(map(_label, groups)))
        axes.set_ylim(len(groups) - 0.5, -0.5)

    return _chart(title, "", plot, (5.2, max(3.0, 0.3 * len(groups))))
