"""`curves.npz`: the score of each prediction that the best checkpoint made on val, and whether it was right.

With it, a threshold can be chosen where the data is not.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from framework.core.console import warn
from framework.io.storage import write_arrays
from framework.tasks.curves import Curve

CURVES = "curves.npz"


def write_curves(folder: Path, step: int, curves: Sequence[Curve]) -> None:
    arrays = {
        "step": step,
        "scores": np.concatenate([curve.scores for curve in curves]),
        "hits": np.concatenate([curve.hits for curve in curves]),
        "lengths": [len(curve.scores) for curve in curves],
        "counts": [curve.count for curve in curves],
    }
    write_arrays(folder / CURVES, arrays)


def read_curves(folder: Path, step: int) -> list[Curve]:
    """One for each class. There are none if the run is older than this file, or it is not of that step's weights."""
    if not (folder / CURVES).exists():
        return []
    try:
        with (folder / CURVES).open("rb") as file, np.load(file, allow_pickle=False) as stored:
            if stored["step"] != step:
                return []
            scores, hits = (np.split(stored[name], stored["lengths"].cumsum()[:-1]) for name in ("scores", "hits"))
            return list(map(Curve, scores, hits, stored["counts"].tolist()))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        warn(f"{folder / CURVES} is damaged, so it is not used. Restore it from a copy of the run, or delete it.")
        return []
