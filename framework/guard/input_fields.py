"""Which fields of an element are its inputs, and not their labels. Their dtypes say nothing about that."""

import math
import re
from collections.abc import Mapping

from framework.core.lazy import Tensor

_LABEL_WORDS = re.compile(
    r"(y|label|target|mask|seg|segmentation|annotation|gt|truth|class|classe|b?box|b?boxe|keypoint|weight|id)s?"
)
_IMAGE_WORDS = re.compile(r"(image|img|pixel|photo|picture|frame|rgb)s?")
_MOST_COLUMNS = 4  # a last axis up to this length holds coordinates, not a grey image's width


def input_fields(fields: Mapping[str, Tensor], is_tuple: bool) -> list[str]:
    """Of a tuple's first item, or of a whole dict: the images, or else the fields with most axes."""
    names = _first_item(fields) if is_tuple else list(fields)
    names = [name for name in names if not _has_word(name, _LABEL_WORDS)] or names
    most = max((_rank(fields[name]) for name in names), default=0)

    def is_input(name: str) -> bool:
        rank = _rank(fields[name])
        if rank == most or (rank >= 2 and _has_word(name, _IMAGE_WORDS)):
            return True
        if rank >= 2 and rank == most - 1:  # a grey image without an axis for its channel
            width = fields[name].shape[-1]
            return width is None or width > _MOST_COLUMNS
        return rank >= 3 and most == math.inf

    return [name for name in names if is_input(name)]


def _first_item(fields: Mapping[str, Tensor]) -> list[str]:
    """An id or a class that comes before the image, as `enumerate` puts one, is passed over."""
    names = list(fields)
    if any(_rank(values) >= 3 for values in fields.values()):
        names = [name for name in names if _rank(fields[name]) > 1 or fields[name].dtype.is_floating]
    return [name for name in names if name.split(".")[0] == names[0].split(".")[0]]


def _rank(values: Tensor) -> float:
    return math.inf if values.shape.rank is None else values.shape.rank


def _has_word(name: str, words: re.Pattern[str]) -> bool:
    return any(words.fullmatch(word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))
