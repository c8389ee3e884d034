"""Telling what a folder, key or array is for, from its name and its values."""

import re
from collections.abc import Iterable

import numpy as np

from framework.core.errors import DataError
from framework.core.shell import override

MAX_MASK_VALUES = 64
_ANSWERS = {"y", "label", "mask", "target", "gt", "groundtruth", "truth", "annotation", "seg", "segmentation"}
_ANSWERS |= {"class", "classe", "hr", "clean", "output", "out", "digit", "category", "fine"}
_ANSWERS |= {"annot", "anno", "ann", "lbl", "manual", "trimap", "matte", "segmentationclas", "cleaned", "denoised"}
_INPUT_ORDER = ("before", "pre", "a", "after", "post", "b")


def words_of(name: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())}


def is_answer(name: str) -> bool:
    return bool(words_of(name) & _ANSWERS)


def in_input_order(names: Iterable[str]) -> tuple[str, ...]:
    """Alphabetical, except that `before` comes before `after`."""

    def rank(name: str) -> tuple[int, str]:
        return next((place for place, word in enumerate(_INPUT_ORDER) if word in words_of(name)), 0), name

    return tuple(sorted(names, key=rank))


def only(candidates: list[str], found: Iterable[str], what: str, setting: str) -> str:
    """The one candidate. With none or several the choice is the user's."""
    if len(candidates) == 1:
        return candidates[0]
    found = list(found)
    raise DataError(
        f"cannot tell which of these holds the {what}: {', '.join(candidates or found) or 'there are none'}.",
        f"Choose it, as in {override(f'data.{setting}', (candidates or found or ['NAME'])[-1])}",
    )


def looks_like_mask(samples: Iterable[np.ndarray]) -> bool:
    """A few whole values are classes; anything richer is a picture."""
    values = np.unique(np.concatenate([np.unique(sample) for sample in samples] or [np.zeros(1)]))
    values = values[np.isfinite(values)]
    return len(values) <= MAX_MASK_VALUES and bool((values == np.rint(values)).all())
