"""Which images to label next: those that the model is unsure of, and that are unlike each other."""

from typing import NamedTuple

import numpy as np

from framework.tasks.predictions import Prediction

_CELLS, _SAMPLES = 8, 8  # of a thumbnail each way, and of the pixels that a cell averages
NOISE = 0.1  # a detector has many boxes under this score, in any image
_LEAST_WORTH = 0.05  # of the mean uncertainty, so that sure images are still ordered by their looks
_MOST_PICKS = 500  # the rest are held only against these, which keeps the cost linear


class Ranked(NamedTuple):
    place: int  # among the images, as they were added
    uncertainty: float
    novelty: float  # 0 for a copy of an image that ranks higher, and 1 for one as unlike those as any two are


class Ranking:
    def __init__(self) -> None:
        self._uncertainties: list[float] = []
        self._thumbnails: list[np.ndarray] = []

    def add(self, pixels: np.ndarray, prediction: Prediction) -> None:
        self._uncertainties.append(uncertainty(prediction))
        self._thumbnails.append(_thumbnail(pixels))

    def ranked(self) -> list[Ranked]:
        """Each pick has the most uncertainty times novelty, and then makes its look-alikes less novel."""
        looks, doubts = np.stack(self._thumbnails), np.array(self._uncertainties)
        looks -= looks.mean(0)
        norms = np.square(looks).sum(1)
        usual_distance = np.sqrt(2 * norms.mean()) or 1.0
        worth = doubts + (_LEAST_WORTH * doubts.mean() or 1.0)
        novelty, is_open, order = np.ones(len(looks)), np.ones(len(looks), bool), list[int]()
        for _ in range(min(len(looks), _MOST_PICKS)):
            pick = int(np.where(is_open, worth * novelty, -1).argmax())
            order.append(pick)
            is_open[pick] = False
            distances = np.sqrt((norms + norms[pick] - 2 * (looks @ looks[pick])).clip(0))
            np.minimum(novelty, distances / usual_distance, out=novelty, where=is_open)
        rest = np.flatnonzero(is_open)
        order += rest[np.argsort(-(worth * novelty)[rest], kind="stable")].tolist()
        return [Ranked(place, round(float(doubts[place]), 4), round(float(novelty[place]), 2)) for place in order]


def uncertainty(prediction: Prediction) -> float:
    """How many of its objects, tags or classes the model expects to get wrong. It is 0 without any scores."""
    chances = prediction.get("scores", prediction.get("probabilities", np.zeros(0)))
    if "scores" in prediction:
        chances = chances[chances >= NOISE]
    return float(np.minimum(chances, 1 - chances).sum())


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(0.5, _CELLS * _SAMPLES) * side // (_CELLS * _SAMPLES) for side in pixels.shape[:2])
    samples = pixels[np.ix_(rows.astype(int), columns.astype(int))].astype(np.float32)
    return np.asarray(samples.reshape(_CELLS, _SAMPLES, _CELLS, _SAMPLES, -1).mean((1, 3)).ravel())
