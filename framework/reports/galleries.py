"""Records as pictures, the truth beside the prediction."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from framework.index.dataset import DatasetIndex
from framework.reports.drawing import draw, inline
from framework.tasks.curves import Curve
from framework.tasks.predictions import Mistake

SAMPLES, HIGHEST_LOSSES = "Truth and prediction", "Highest losses"
KIND_TITLES = {
    "wrong_class": "Wrong class",
    "loose_box": "Loose box",
    "wrong_class_and_loose": "Wrong class and loose",
    "duplicate": "Duplicate",
    "background": "Background",
    "missed": "Missed",
}
_ORDER = SAMPLES, *KIND_TITLES.values(), HIGHEST_LOSSES
_SMALLEST, _LARGEST = 256, 720  # sides


class Exhibit(NamedTuple):
    record: int
    shown: Mistake


class Pair(NamedTuple):
    heading: str
    caption: str
    panels: dict[str, str]  # each picture's URL, by its label
    is_large: bool


@dataclasses.dataclass(frozen=True)
class Review:
    galleries: dict[str, list[Exhibit]] = dataclasses.field(default_factory=dict)
    examined: int = 0
    curves: Sequence[Curve] = ()  # of the latest evaluation

    def drawn(self, index: DatasetIndex) -> dict[str, list[Pair]]:
        return {
            title: [_pair(index, *one) for one in items] for title in _ORDER if (items := self.galleries.get(title))
        }


def _pair(index: DatasetIndex, record: int, shown: Mistake) -> Pair:
    longest = max(next(iter(shown.truth.images.values())).shape[:2])
    side = _SMALLEST if longest < 128 else min(max(longest, 520), _LARGEST)
    pictures = (inline(draw(example, side)) for example in (shown.truth, shown.predicted))
    caption = f"{index.split_of(record)} {index.names[record]}"
    return Pair(shown.text, caption, dict(zip(shown.labels, pictures, strict=True)), side > _SMALLEST)
