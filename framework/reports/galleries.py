"""Records as pictures, the truth beside the prediction."""

import dataclasses
from typing import NamedTuple

from framework.index.dataset import DatasetIndex
from framework.reports.drawing import draw, inline
from framework.tasks.predictions import Mistake

SAMPLES, HIGHEST_LOSSES = "Truth and prediction", "Highest losses"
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

    def drawn(self, index: DatasetIndex) -> dict[str, list[Pair]]:
        titles = sorted(self.galleries, key=lambda title: (title != SAMPLES, title == HIGHEST_LOSSES, title))
        return {title: [_pair(index, *one) for one in items] for title in titles if (items := self.galleries[title])}


def _pair(index: DatasetIndex, record: int, shown: Mistake) -> Pair:
    longest = max(next(iter(shown.truth.images.values())).shape[:2])
    side = _SMALLEST if longest < 128 else min(max(longest, 520), _LARGEST)
    pictures = (inline(draw(example, side)) for example in (shown.truth, shown.predicted))
    caption = f"{index.split_of(record)} {index.names[record]}"
    return Pair(shown.text, caption, dict(zip(shown.labels, pictures, strict=True)), side > _SMALLEST)
